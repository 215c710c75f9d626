// A stage that needs a word from every block of the stage before it, as a layer needs its whole input.
#pragma once

constexpr unsigned THREADS = 256;  // also the most blocks: thread t reads block t's word

// Sums the threads' words, spends `spin` cycles, and stirs. Every thread gets the block's new word.
__device__ inline unsigned stage(unsigned word, unsigned index, unsigned spin) {
    __shared__ unsigned of_warp[2][THREADS / 32];  // two, so that one barrier a stage is enough
    word = __reduce_add_sync(~0u, word);
    if (threadIdx.x % 32 == 0) of_warp[index % 2][threadIdx.x / 32] = word;
    __syncthreads();
    unsigned x = blockIdx.x + index;
    for (const unsigned part : of_warp[index % 2]) x += part;
    if (spin)
        for (const long long start = clock64(); clock64() - start < spin;) {}
    x = (x ^ x >> 15) * 0x2C1B3C6Du;
    return x ^ x >> 12;
}

__device__ inline bool reads() { return threadIdx.x < gridDim.x; }

// The whole chain in one launch. `hand_on(word, index)` gives thread t the word of block t.
template <class HandOn>
__device__ void chain(const unsigned* start, unsigned* out, unsigned stages, unsigned spin, HandOn hand_on) {
    unsigned word = stage(reads() ? start[threadIdx.x] : 0, 0, spin);
    for (unsigned index = 1; index < stages; ++index) word = stage(hand_on(word, index - 1), index, spin);
    if (threadIdx.x == 0) out[blockIdx.x] = word;
}

#define CHAIN(name)                                                                                       \
    extern "C" __global__ void name(const unsigned* start, unsigned* out, unsigned stages, unsigned spin, \
                                    void* zeroed)
