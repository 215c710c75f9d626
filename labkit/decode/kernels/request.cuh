// A request and its progress: which rows of the output head may win, and when to stop.
// All of it is data, so a new prompt or trie needs no new graph.
#pragma once
#include "argmax.cuh"
#include "model.cuh"
#include "trie.cuh"

enum Status : unsigned { RUNNING, ENDED, CAPPED, CANCELLED, STUCK };

struct alignas(16) Progress {
    unsigned position, token;  // the step's input
    int node;
    Status status;
};

struct Request {
    Progress progress;
    const Trie* trie;  // null: any token may follow
    float* logits;     // null, or a row for each scored position
    unsigned prompt_length, first_scored, last_position, unused;
    uint4 end_tokens[END_SLOTS / 4];  // for a request without a trie
};

struct Posted { Request request; unsigned prompt[POSITIONS]; };

// Brings the request across the bus once, and clears the words that the engine needs to be zero.
extern "C" __global__ void begin(const Posted* from_host, Posted* mine, uint4* cleared, unsigned count) {
    const auto copy = [&](unsigned i) { reinterpret_cast<unsigned*>(mine)[i] = reinterpret_cast<const unsigned*>(from_host)[i]; };
    const unsigned length = from_host->request.prompt_length;
    if (threadIdx.x < sizeof(Posted) / 4) copy(threadIdx.x);  // a short prompt does not wait for its length
    for (unsigned i = blockDim.x + threadIdx.x; i < sizeof(Request) / 4 + length; i += blockDim.x) copy(i);
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) cleared[i] = {};
}

// The best of the choices from `from` to `to`, in tiles of 16 a warp and `stride` apart. Reduce the keys afterwards.
// `row_of(choice)` is its row of `head`, or NO_TOKEN.
template <unsigned ROWS, class RowOf>
__device__ Key best_choice(const Matrix<ROWS, HIDDEN>& head, const Vector<HIDDEN>& x, unsigned from, unsigned to,
                           unsigned stride, RowOf row_of, float* logits) {
    Key best = NOTHING;
#pragma unroll 2
    for (unsigned tile = from + threadIdx.x / 32 * 16; tile < to; tile += stride) {
        const unsigned i = tile + threadIdx.x % 32 / 4, j = i + 8;
        const unsigned first = i < to ? row_of(i) : NO_TOKEN, second = j < to ? row_of(j) : NO_TOKEN;
        const float2 y = dot(head, min(first, ROWS - 1), min(second, ROWS - 1), x);
        // Two of the four lanes that hold this pair take one each.
        const bool odd = threadIdx.x % 2;
        if ((odd ? second : first) == NO_TOKEN) continue;
        best = max(best, candidate(odd ? y.y : y.x, odd ? j : i));
        if (logits && threadIdx.x % 4 < 2) logits[odd ? j : i] = odd ? y.y : y.x;
    }
    return best;
}

// Only the rows that the trie allows are read.
__device__ inline Key best_allowed(const Weights& weights, const Vector<HIDDEN>& x, const Choices& choices,
                                   unsigned from, unsigned stride) {
    return best_choice(weights.output, x, from, choices.count, stride, [&](unsigned i) { return choices.token(i); }, nullptr);
}

__device__ inline float* logits_row(const Request& request, unsigned position) {
    return request.logits ? request.logits + size_t(position - request.first_scored) * VOCABULARY : nullptr;
}

// The step after `at`, given its best choice. If `outbox` is not null the host is told, in one word that is never zero.
__device__ inline Progress advance(const Request& request, const unsigned* prompt, Progress at, Key best, bool cancelled,
                                   volatile unsigned* outbox) {
    Progress next{at.position + 1, NO_TOKEN, at.node, cancelled ? CANCELLED : RUNNING};
    if (next.position < request.prompt_length) {
        next.token = prompt[next.position];
        if (outbox && cancelled) outbox[0] = CANCELLED << 28;
        return next;
    }
    if (at.position >= request.last_position) next.status = CAPPED;
    if (const int choice = token_of(best); choice < 0) {
        next.status = STUCK;
    } else if (request.trie) {
        const Choices choices(*request.trie, at.node);
        next.token = choices.token(choice), next.node = choices.next(choice);
        if (next.node == FINISHED) next.status = ENDED;
    } else {
        const unsigned t = next.token = choice;
        for (const uint4 end : request.end_tokens)
            if ((t == end.x) | (t == end.y) | (t == end.z) | (t == end.w)) next.status = ENDED;
    }
    if (outbox) outbox[next.position - request.prompt_length] = next.status << 28 | (next.token + 1);
    return next;
}
