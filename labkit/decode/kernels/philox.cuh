// Counter-based noise: a token's draw depends on (seed, epoch, row, step, token) and on nothing else, so
// every way of scanning the logits picks the same token.
#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
__device__ inline uint4 philox(uint4 c, unsigned long long seed) {
    unsigned low = seed, high = seed >> 32;
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        c = {__umulhi(0xCD9E8D57u, c.z) ^ c.y ^ low, 0xCD9E8D57u * c.z,
             __umulhi(0xD2511F53u, c.x) ^ c.w ^ high, 0xD2511F53u * c.x};
        low += 0x9E3779B9u;
        high += 0xBB67AE85u;
    }
    return c;
}

// The argmax of logit + temperature * gumbel is a draw from softmax(logits / temperature).
// Winners come from u near 0, where a float keeps all 32 bits; log(u) near 1 would keep only 24.
__device__ inline float gumbel(unsigned bits) {
    const float u = fminf((bits + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
    return -logf(-log1pf(-u));
}

struct Noise {
    float temperature;
    unsigned long long seed;
    unsigned row, step, epoch;

    __device__ uint4 bits(unsigned quad) const { return philox({quad, step, row, epoch}, seed); }
    __device__ float added(float logit, unsigned bits) const {
        return fmaf(temperature, gumbel(bits), logit);
    }
    __device__ float on_one(float logit, unsigned token) const {
        const uint4 r = bits(token / 4);
        const unsigned mine = token & 2 ? (token & 1 ? r.w : r.z) : (token & 1 ? r.y : r.x);
        return added(logit, mine);
    }
    __device__ float4 on_four(float4 v, unsigned quad) const {
        const uint4 r = bits(quad);
        return {added(v.x, r.x), added(v.y, r.y), added(v.z, r.z), added(v.w, r.w)};
    }
};
