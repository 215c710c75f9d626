// A request and its progress, for every engine. It is all data, so a new prompt or trie needs no new graph.
#pragma once
#include "labkit/gpu/kernels/argmax.cuh"
#include "labkit/gpu/kernels/trie.cuh"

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

// The step after `at`, given its best choice. If `outbox` is not null the host is told, in one word that is
// never zero.
__device__ inline Progress advance(const Request& request, const unsigned* prompt, Progress at, Key best,
                                   bool cancelled, volatile unsigned* outbox) {
    Progress next{at.position + 1, NO_TOKEN, at.node, cancelled ? CANCELLED : RUNNING};
    if (next.position < request.prompt_length) {
        next.token = prompt[next.position];
        if (outbox && cancelled) outbox[0] = CANCELLED << 28;
        return next;
    }
    if (at.position >= request.last_position) next.status = CAPPED;
    const int choice = token_of(best);
    if (choice < 0) {
        next.status = STUCK;
    } else if (request.trie) {
        const Choices choices(*request.trie, at.node);
        next.token = choices.token(choice);
        next.node = choices.next(choice);
        if (next.node == FINISHED) next.status = ENDED;
    } else {
        const unsigned t = choice;
        next.token = t;
        for (const uint4 end : request.end_tokens)
            if ((t == end.x) | (t == end.y) | (t == end.z) | (t == end.w)) next.status = ENDED;
    }
    const auto tell = [&] {
        if (outbox) outbox[next.position - request.prompt_length] = next.status << 28 | (next.token + 1);
    };
    tell();
    // Where a name cannot go on and there is one end token, the model has nothing to decide, so no step runs.
    if (request.trie && next.status == RUNNING && request.trie->end_token[1] == NO_TOKEN &&
        !Choices(*request.trie, next.node).children) {
        next = {next.position + 1, request.trie->end_token[0], FINISHED, ENDED};
        tell();
    }
    return next;
}
