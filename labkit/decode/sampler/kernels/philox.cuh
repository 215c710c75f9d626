// Counter-based noise: a token's draw depends on (seed, epoch, row, step, token) and on nothing else, so every
// way of scanning the logits picks the same token.
#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
__device__ inline uint4 philox(uint4 c, unsigned long long seed) {
    unsigned low = seed, high = seed >> 32;
#pragma unroll
    for (int round = 0; round < 10; ++round, low += 0x9E3779B9u, high += 0xBB67AE85u)
        c = {__umulhi(0xCD9E8D57u, c.z) ^ c.y ^ low, 0xCD9E8D57u * c.z,
             __umulhi(0xD2511F53u, c.x) ^ c.w ^ high, 0xD2511F53u * c.x};
    return c;
}

// The argmax of logit + temperature * gumbel is a draw from softmax(logits / temperature).
// Winners come from u near 0, where a float keeps all 32 bits; log(u) near 1 would keep only 24.
__device__ inline float gumbel(unsigned bits) {
    const float u = fminf((bits + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
    return -logf(-log1pf(-u));
}
