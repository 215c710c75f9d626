// The device side of CUDA graphs. The driver supplies these when it loads the cubin, so nothing is linked.
// They are declared here because cuda_device_runtime_api.h needs headers that PyTorch's CUDA wheels lack.
using cudaGraphConditionalHandle = unsigned long long;
extern "C" __device__ void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value);
extern "C" __device__ int cudaGraphLaunch(unsigned long long executable, unsigned long long stream);

constexpr unsigned long long TAIL_LAUNCH = 1ull << 56;  // cudaStreamGraphTailLaunch

__device__ inline unsigned long long current_graph() {  // cudaGetCurrentGraphExec
    unsigned long long executable;
    asm("mov.u64 %0, %%current_graph_exec;" : "=l"(executable));
    return executable;
}
