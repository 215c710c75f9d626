// A toy decode step: a chain of one-warp kernels that stir 32 words of state; the last emits a token.

struct Sequence {
    unsigned lane[32];                     // carried from kernel to kernel and from token to token
    unsigned count, done;                  // progress
    unsigned end_token, cap, spin_cycles;  // the request: in memory, so a new one needs no new graph
};
constexpr unsigned VOCABULARY = 131072, WARP = ~0u;

struct Stirred {
    unsigned word, count, end_token, cap;
    bool skipped;
};

__device__ inline Stirred stir(Sequence* s, unsigned layer, bool overlap) {
#if __CUDA_ARCH__ >= 900
    if (overlap) {  // let the next kernel start launching, then wait for the previous one's writes
        asm volatile("griddepcontrol.launch_dependents;");
        asm volatile("griddepcontrol.wait;" ::: "memory");
    }
#endif
    const Sequence& in = *s;
    Stirred out{in.lane[threadIdx.x], in.count, in.end_token, in.cap, in.done != 0};
    // Stands in for a model's work. A select in place of the mask would make this load wait for `done`.
    const unsigned spin = in.spin_cycles & (in.done - 1);
    if (spin)
        for (const long long start = clock64(); clock64() - start < spin;) {}

    unsigned x = out.word + __shfl_sync(WARP, out.word, (threadIdx.x + 1) % 32) + threadIdx.x + layer;
    x = (x ^ x >> 15) * 0x2C1B3C6Du;
    out.word = x ^ x >> 12;
    if (!out.skipped) s->lane[threadIdx.x] = out.word;  // the guard: past the end, a step changes nothing
    return out;
}

struct Emitted {
    unsigned token, position;
    bool fresh, done;
};

// Only lane 0 should act on the result.
__device__ inline Emitted emit(Sequence* s, unsigned layer, bool overlap, unsigned* tokens,
                               bool cancelled = false) {
    const Stirred in = stir(s, layer, overlap);
    const unsigned token = __reduce_xor_sync(WARP, in.word) % VOCABULARY;
    const bool done = in.skipped || cancelled || token == in.end_token || in.count + 1 >= in.cap;
    __syncwarp();  // every lane has read the progress before lane 0 changes it
    if (threadIdx.x == 0 && !in.skipped) {
        tokens[in.count] = token;
        s->count = in.count + 1;
        s->done = done;
    }
    return {token, in.count, !in.skipped, done};
}

extern "C" __global__ void layer(Sequence* s, unsigned index, int overlap) { stir(s, index, overlap); }
