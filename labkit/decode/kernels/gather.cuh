// The best of the tokens that a trie's node allows.
#pragma once
#include "argmax.cuh"
#include "trie.cuh"

// This thread's share of them, by `score(token)`. `after` is where the best of those leads.
template <class Score>
__device__ __forceinline__ Key gather(const Choices& choices, Score score, int& after) {
    Key best = NOTHING;
    for (unsigned i = threadIdx.x; i < choices.count; i += blockDim.x) {
        const unsigned token = choices.token(i);
        if (token == NO_TOKEN) break;  // only unused end slots follow
        if (const Key key = candidate(score(token), token); key > best) best = key, after = choices.next(i);
    }
    return best;
}
