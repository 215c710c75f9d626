// One chain of stages, with each way of joining them that needs no cluster.
#define _CG_LIMIT_INCLUDED_DEPENDENCIES  // leaves libcu++ out, which not every installation has
#include <cooperative_groups.h>

#include "labkit/gpu/kernels/tagged_word.cuh"
#include "stage.cuh"

// One launch a stage. On an ordinary edge, griddepcontrol does nothing.
extern "C" __global__ void one_stage(const unsigned* in, unsigned* out, unsigned index, unsigned spin) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    const unsigned word = stage(reads() ? in[threadIdx.x] : 0, index, spin);
    if (threadIdx.x == 0) out[blockIdx.x] = word;
}

// Two, so that a fast block cannot overwrite what a slow one has yet to read.
using Words = unsigned[2][THREADS];

CHAIN(grid_barrier) {
    Words& words = *static_cast<Words*>(zeroed);
    chain(start, out, stages, spin, [&](unsigned word, unsigned index) {
        if (threadIdx.x == 0) words[index % 2][blockIdx.x] = word;
        cooperative_groups::this_grid().sync();
        return reads() ? words[index % 2][threadIdx.x] : 0;
    });
}

// The counter only rises, so it needs no reset between stages.
CHAIN(atomic_barrier) {
    Words& words = *static_cast<Words*>(zeroed);
    unsigned* arrived = words[1] + THREADS;
    chain(start, out, stages, spin, [&](unsigned word, unsigned index) {
        if (threadIdx.x == 0) {
            words[index % 2][blockIdx.x] = word;
            asm volatile("red.release.gpu.add.u32 [%0], 1;" : : "l"(arrived) : "memory");
            for (unsigned seen = 0, polls = 0; seen < (index + 1) * gridDim.x; ++polls) {
                if (polls == MAX_POLLS) __trap();
                asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(arrived) : "memory");
            }
        }
        __syncthreads();
        return reads() ? words[index % 2][threadIdx.x] : 0;
    });
}

CHAIN(tagged_words) {
    auto& words = *static_cast<TaggedWord(*)[2][THREADS]>(zeroed);
    chain(start, out, stages, spin, [&](unsigned word, unsigned index) {
        if (threadIdx.x == 0) words[index % 2][blockIdx.x].post(word, index + 1);
        return reads() ? words[index % 2][threadIdx.x].await(index + 1).value : 0;
    });
}

// The floor: each block feeds itself, so this computes something else.
CHAIN(no_handoff) {
    chain(start, out, stages, spin, [&](unsigned word, unsigned) { return threadIdx.x == 0 ? word : 0; });
}
