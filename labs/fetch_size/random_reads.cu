// What a small read really fetches: asked of DRAM, and asked of the cache.
#include "../common/scramble.cuh"

// 8 × `eighths` aligned reads of 16 << log_lanes bytes, at random places among mask + 1 pieces of 16 bytes.
extern "C" __global__ void read_randomly(const uint4* pieces, unsigned mask, unsigned eighths,
                                         unsigned log_lanes, unsigned* total) {
    unsigned sum = 0;
    EACH(i, eighths << log_lanes) {
        uint4 v[8];  // all in flight at once
        for (unsigned k = 0; k < 8; ++k) {
            const unsigned start = scramble(8 * (i >> log_lanes) + k) << log_lanes;
            const unsigned lane = i % (1u << log_lanes);
            v[k] = __ldcg(pieces + ((start + lane) & mask));
        }
        for (const uint4 pairs : v)
            sum += pairs.y + pairs.w + (pairs.x == pairs.z);  // never equal, but it keeps the loads whole
    }
    sum = __reduce_add_sync(~0u, sum);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

// One thread. Reads a word of a cold line, lets the fetch finish, and times a read `offset` bytes further on.
extern "C" __global__ void time_neighbour(const char* zeros, unsigned stride, unsigned offset,
                                          unsigned trials, unsigned* cycles) {
    __shared__ volatile unsigned sink;
    for (unsigned trial = 0; trial < trials; ++trial) {
        const char* line = zeros + size_t(trial) * stride;
        unsigned word, start, stop;
        asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(line) : "memory");
        sink = word;  // waits for the load
        for (const long long from = clock64(); clock64() - from < 1000;) {}
        asm volatile("mov.u32 %0, %%clock;" : "=r"(start) : : "memory");
        asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(line + offset + word) : "memory");
        sink = word;
        asm volatile("mov.u32 %0, %%clock;" : "=r"(stop) : : "memory");
        cycles[trial] = stop - start;
    }
}
