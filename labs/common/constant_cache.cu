// Pointer chasing. Each word of a ring holds the byte offset of the next, so a read cannot start until the
// one before it is back, and cycles over reads is the latency of one.
__constant__ unsigned bank[16384];

template <class Read>
__device__ void chase(Read read, const unsigned* starts, unsigned reads, unsigned* ends, unsigned* cycles) {
    unsigned at = starts[threadIdx.x], took = 0;
#pragma unroll 1
    for (int lap = 0; lap < 2; ++lap) {  // the first fills the caches, the instruction cache too
        __syncthreads();
        const long long start = clock64();
#pragma unroll 1
        for (unsigned i = 0; i < reads; i += 32) {
#pragma unroll
            for (int j = 0; j < 32; ++j) at = read(at);
        }
        ends[threadIdx.x] = at;  // cannot issue until the last read is back
        took = clock64() - start;
    }
    if (threadIdx.x == 0) *cycles = took;
}

__device__ unsigned word_at(const unsigned* ring, unsigned offset) {
    return *reinterpret_cast<const unsigned*>(reinterpret_cast<const char*>(ring) + offset);
}

extern "C" __global__ void chase_constant(const unsigned*, const unsigned* starts, unsigned reads,
                                          unsigned* ends, unsigned* cycles) {
    chase([](unsigned at) { return word_at(bank, at); }, starts, reads, ends, cycles);
}

extern "C" __global__ void chase_global(const unsigned* ring, const unsigned* starts, unsigned reads,
                                        unsigned* ends, unsigned* cycles) {
    chase([=](unsigned at) { return word_at(ring, at); }, starts, reads, ends, cycles);
}
