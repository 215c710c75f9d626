// Greedy sampling that looks only at the tokens a node allows. One block a row.
#include "labkit/gpu/kernels/gather.cuh"

__constant__ Trie bank;

// Reads the row's node, picks the best allowed token and advances. `next` may be `nodes` itself.
__device__ __forceinline__ void step(const Trie& trie, const float* logits, unsigned width, const int* nodes,
                                     int* next, int* tokens) {
    const unsigned row = blockIdx.x;
    const int node = nodes[row];
    int after = node < 0 ? node : DEAD_END;
    const auto score = [&](unsigned t) { return logits[size_t(row) * width + t]; };
    const Key mine = gather(Choices(trie, node), score, after);
    const Key best = block_best(mine);
    const bool writes = best == NOTHING ? threadIdx.x == 0 : mine == best;
    if (writes) {
        tokens[row] = token_of(best);
        next[row] = after;
    }
}

extern "C" __global__ void list_in_constant(const Trie*, const float* logits, unsigned width,
                                            const int* nodes, int* next, int* tokens) {
    step(bank, logits, width, nodes, next, tokens);
}

extern "C" __global__ void list_in_global(const Trie* trie, const float* logits, unsigned width,
                                          const int* nodes, int* next, int* tokens) {
    step(*trie, logits, width, nodes, next, tokens);
}
