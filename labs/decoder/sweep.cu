// Reads a buffer over and over: a gauge of bandwidth, or an antagonist.
// `flags` is null, or mapped memory: the kernel sets flags[1] as it starts, and the host flags[0] to stop it.
extern "C" __global__ void sweep(const uint4* zeros, unsigned count, unsigned max_passes,
                                 volatile unsigned* flags, unsigned* block_passes) {
    if (flags && blockIdx.x == 0 && threadIdx.x == 0) flags[1] = 1;
    unsigned seen = 0, passes = 0;
    while (passes < max_passes) {
        const bool stop = flags && threadIdx.x == 0 && flags[0];
#pragma unroll 8
        for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
            uint4 v;
            asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                         : "l"(zeros + i));
            seen |= v.x | v.y | v.z | v.w;
        }
        ++passes;
        if (flags && __syncthreads_or(stop)) break;
    }
    // `seen` is never true, but it keeps the loads.
    if (threadIdx.x == 0 || seen) atomicAdd(block_passes, passes);
}
