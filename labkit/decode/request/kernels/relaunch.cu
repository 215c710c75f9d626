// The last kernel of a graph that repeats itself. It is a file apart, because a WHILE body may hold no kernel
// that launches graphs.
#include "labkit/gpu/kernels/edge.cuh"

// The driver supplies this when it loads the cubin.
extern "C" __device__ int cudaGraphLaunch(unsigned long long executable, unsigned long long stream);

// cudaStreamGraphTailLaunch: start once this graph has ended.
constexpr unsigned long long TAIL_LAUNCH = 1ull << 56;

// One thread. The request goes on while `*word` is zero, or while it is not.
extern "C" __global__ void relaunch(const unsigned* word, int while_zero) {
    unsigned long long this_graph;  // cudaGetCurrentGraphExec
    asm("mov.u64 %0, %%current_graph_exec;" : "=l"(this_graph));
    wait_for_previous();
    const bool goes_on = (__ldcg(word) == 0) == bool(while_zero);
    // A launch that failed would leave the host waiting for tokens that never come.
    if (goes_on && cudaGraphLaunch(this_graph, TAIL_LAUNCH)) __trap();
}
