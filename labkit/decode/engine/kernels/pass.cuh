// A request as the chain holds it, and the pass that comes next.
#pragma once
#include "labkit/decode/request/kernels/request.cuh"
#include "labkit/gpu/kernels/width.cuh"

static_assert(WIDTH <= 32, "A branch's positions must fit a page, and each branch has a bit of a word");

// With no rows, the request has ended.
struct alignas(16) Pass {
    unsigned cached, count;
    unsigned first_scored;  // the first row that gets logits
    unsigned sparse;        // the output head should look up which tokens are allowed
};

// One token of a pass. The rows are a tree, and a branch is a way from its root to a leaf. A row attends to
// the cache, and to its own branch up to itself. Only branch 0, the main one, writes its keys and values
// to the cache.
struct alignas(16) Row {
    unsigned token, position;
    unsigned branches;  // a bit for each that passes through it. The lowest is its own
    unsigned fork;      // on a side branch: the first position that is not the main branch's

    // Row `index` of a pass whose tokens follow one another.
    __device__ static Row in_line(unsigned token, unsigned cached, unsigned index) {
        return {token, cached + index, 1, 0};
    }
    __device__ unsigned branch() const { return __ffs(branches) - 1; }
};

// The first kernel of a pass lets the next start only after its own wait, so the others may read this early.
struct PassTable {
    Pass pass;
    Row rows[WIDTH];

    __device__ Pass read() const {
        const uint4 words = __ldcg(reinterpret_cast<const uint4*>(&pass));
        return {words.x, words.y, words.z, words.w};
    }
    __device__ Row row(unsigned index) const {
        const uint4 words = __ldcg(reinterpret_cast<const uint4*>(&rows[index]));
        return {words.x, words.y, words.z, words.w};
    }
};

struct Grammar;

struct alignas(16) Options {
    unsigned long long seed;
    float temperature, top_p;
    unsigned top_k;
    unsigned width;  // the most prompt tokens in a pass
    const Grammar* grammar;
    unsigned skip, draft, side_branches, allowed_rows;  // its savings

    __device__ bool truncates() const { return temperature && (top_k || top_p < 1); }
};

struct Posted {
    Request request;  // its first position is the first one that the cache lacks
    Options options;

    // The prompt, and then the reply.
    __device__ unsigned* text() { return reinterpret_cast<unsigned*>(this + 1); }
};

// One block brings the request across the bus, without the part of its prompt that the cache already holds.
__device__ inline void take_in(Posted* from_host, Posted* mine) {
    if (threadIdx.x < sizeof(Posted) / 16)
        reinterpret_cast<uint4*>(mine)[threadIdx.x] = reinterpret_cast<const uint4*>(from_host)[threadIdx.x];
    __syncthreads();
    const unsigned end = mine->request.prompt_length;
    for (unsigned i = mine->request.progress.position + threadIdx.x; i < end; i += blockDim.x)
        mine->text()[i] = from_host->text()[i];
}
