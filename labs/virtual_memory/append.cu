#include "labkit/measure/kernels/clock.cuh"

// One block. It asks the host for granule `step` of the cache, waits until that has memory, and fills it from
// the granule before. If the host takes too long it writes nothing, since touching a bare address is a crash.
extern "C" __global__ void append(unsigned* cache, unsigned step, unsigned words, volatile unsigned* asked,
                                  const volatile unsigned* granted, unsigned patience_ns) {
    bool has_memory = false;
    if (threadIdx.x == 0) {
        asked[step] = 1;
        const unsigned long long start = now_ns();
        while (!has_memory && now_ns() - start < patience_ns) has_memory = *granted > step;
        if (has_memory) asked[step] = 2;
    }
    if (!__syncthreads_or(has_memory)) return;
    unsigned* granule = cache + size_t(step) * words;
    for (unsigned i = threadIdx.x; i < words; i += blockDim.x)
        granule[i] = step ? 3 * (granule - words)[i] + 1 : i;
}
