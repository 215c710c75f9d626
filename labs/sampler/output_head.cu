// The output head, which turns a hidden state into logits: for every token, or for those that a trie allows.
#include "labkit/gpu/kernels/trie.cuh"

// A warp multiplies one row of bfloat16 weights, 8 * `octets` wide, by the hidden state.
__device__ void logit(unsigned token, const uint4* weights, const float4* hidden, unsigned octets,
                      float* logits) {
    float sum = 0;
#pragma unroll 4
    for (unsigned i = threadIdx.x % 32; i < octets; i += 32) {
        const uint4 w = weights[size_t(token) * octets + i];
        const float4 a = hidden[2 * i], b = hidden[2 * i + 1];
        const auto pair = [](unsigned two, float x, float y) {
            return __uint_as_float(two << 16) * x + __uint_as_float(two & 0xFFFF0000u) * y;
        };
        sum += (pair(w.x, a.x, a.y) + pair(w.y, a.z, a.w)) + (pair(w.z, b.x, b.y) + pair(w.w, b.z, b.w));
    }
    for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) logits[token] = sum;
}

extern "C" __global__ void full_head(const uint4* weights, const float4* hidden, unsigned octets,
                                     float* logits, unsigned vocabulary) {
    const unsigned token = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (token < vocabulary) logit(token, weights, hidden, octets, logits);
}

// The same for the node's tokens alone. The grid has a warp for each choice of the widest node.
extern "C" __global__ void allowed_head(const uint4* weights, const float4* hidden, unsigned octets,
                                        float* logits, const Trie* trie, const int* node) {
    const Choices choices(*trie, *node);
    const unsigned i = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (i < choices.count && choices.token(i) != NO_TOKEN)
        logit(choices.token(i), weights, hidden, octets, logits);
}
