// A request as the chain holds it, and the pass that comes next.
#pragma once
#include "labkit/decode/kernels/request.cuh"

// `count` tokens from `position` on, with logits from token `scored` of them on. No tokens: the request has ended.
// The first kernel of a pass lets the next start only after its own wait, so all the others may read this early.
struct alignas(16) Pass {
    unsigned position, count, scored;
    unsigned sparse;  // the head should look up which tokens are allowed

    __device__ Pass read() const {
        const uint4 words = __ldcg(reinterpret_cast<const uint4*>(this));
        return {words.x, words.y, words.z, words.w};
    }
};

struct Grammar;

struct alignas(16) Options {
    unsigned long long seed;
    float temperature, top_p;
    unsigned top_k, width;  // width: the most prompt tokens in a pass
    const Grammar* grammar;
    unsigned skip, draft, allowed_rows;  // its three savings
};

struct Posted {
    Request request;  // its first position is the first one that the cache lacks
    Options options;

    // The prompt, and then the reply.
    __device__ unsigned* text() { return reinterpret_cast<unsigned*>(this + 1); }
};

// One block brings the request across the bus, without the part of its prompt that the cache already holds.
__device__ inline void take_in(Posted* from_host, Posted* mine) {
    if (threadIdx.x < sizeof(Posted) / 16) reinterpret_cast<uint4*>(mine)[threadIdx.x] = reinterpret_cast<const uint4*>(from_host)[threadIdx.x];
    __syncthreads();
    for (unsigned i = mine->request.progress.position + threadIdx.x, end = mine->request.prompt_length; i < end; i += blockDim.x)
        mine->text()[i] = from_host->text()[i];
}
