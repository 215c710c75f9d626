// Kernels that try the documented rules.
#define _CG_LIMIT_INCLUDED_DEPENDENCIES  // leaves libcu++ out, which not every installation has
#include <cooperative_groups.h>

#include "../common/graph_calls.cuh"

// Lets its dependent start, dawdles, and only then writes.
extern "C" __global__ void late_writer(unsigned* words, unsigned value, unsigned spin) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    for (const long long start = clock64(); clock64() - start < spin;) {}
    words[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

// Counts old values, before the wait and after it. The first read also puts the old line into L1.
extern "C" __global__ void early_reader(const unsigned* words, unsigned value, unsigned* stale) {
    const unsigned* mine = words + blockIdx.x * blockDim.x + threadIdx.x;
    unsigned before, after;
    asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(before) : "l"(mine) : "memory");
    if (before != value) atomicAdd(stale, 1);
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(after) : "l"(mine) : "memory");
    if (after != value) atomicAdd(stale + 1, 1);
}

extern "C" __global__ void count_blocks(unsigned* count) {
    if (threadIdx.x == 0) atomicAdd(count, 1);
}

// counts: arrivals, passes, and the times that a block got past the barrier before all had arrived.
extern "C" __global__ void barrier_in_loop(unsigned* counts, unsigned passes,
                                           cudaGraphConditionalHandle loop) {
    const unsigned pass = counts[1] + 1;
    // Arrive at different times.
    for (const long long start = clock64(); clock64() - start < 100 * blockIdx.x;) {}
    if (threadIdx.x == 0) atomicAdd(counts, 1);
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0 && atomicAdd(counts, 0) != pass * gridDim.x) atomicAdd(counts + 2, 1);
    if (threadIdx.x == 0 && blockIdx.x == 0) {
        counts[1] = pass;
        if (pass >= passes) cudaGraphSetConditional(loop, 0);
    }
}
