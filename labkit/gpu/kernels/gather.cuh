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
        const Key key = candidate(score(token), token);
        if (key > best) {
            best = key;
            after = choices.next(i);
        }
    }
    return best;
}

// The choices 4 * quad to 4 * quad + 3.
template <class Score>
__device__ Four four_choices(const Choices& choices, Score score, unsigned quad) {
    Four four;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
        four.token[i] = 4 * quad + i < choices.count ? choices.token(4 * quad + i) : NO_TOKEN;
        four.score[i] = four.token[i] == NO_TOKEN ? minus_infinity() : score(four.token[i]);
    }
    return four;
}
