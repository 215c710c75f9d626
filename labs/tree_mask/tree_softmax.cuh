// The online softmax of both attention kernels: a tile's weights, what a split leaves, and the kernel that
// combines the splits. The grid of an attention kernel is (blocks of ROWS query rows, splits, sequences).
#pragma once
#include "labkit/gpu/kernels/edge.cuh"
#include "tree_problem.cuh"

constexpr unsigned ROWS = 64;
// Finite, so that a row which sees nothing in a tile never subtracts infinities.
constexpr float LOWEST = -3e38f;

// Of one row in one split.
struct alignas(8) Statistics {
    float top, total;
};

// Each attention kernel has its own. A short sequence uses no more splits than tiles, so that none is empty.
__device__ inline unsigned tiles_in(unsigned prefix, unsigned nodes);

__device__ inline float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline unsigned to_bf16(float2 v) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(v.x), "f"(v.y));
    return pair;
}

__device__ inline float2 from_bf16(unsigned pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
}

// Four lanes share a row, and each has two adjacent scores of every eight: those of bits 8 n and 8 n + 1 of
// `visible`. A hidden score is replaced, not added to, since it may be anything, even NaN.
template <unsigned N>
__device__ void hide(float2 (&scores)[N], unsigned long long visible) {
    if (visible == ~0ull) return;
    for (unsigned n = 0; n < N; ++n) {
        if (!(visible >> 8 * n & 1)) scores[n].x = __int_as_float(0xFF800000);
        if (!(visible >> 8 * n & 2)) scores[n].y = __int_as_float(0xFF800000);
    }
}

// Scales a tile's scores to powers of two, and gives the factor for the row's output so far.
template <unsigned N>
__device__ float take_top(float2 (&scores)[N], float scale, Statistics& running) {
    // Never fused into the subtraction below: a huge score's rounding would overflow its weight.
    scale *= 1.44269504f;
    float best = LOWEST;
    for (float2& two : scores) {
        two = {__fmul_rn(two.x, scale), __fmul_rn(two.y, scale)};
        best = fmaxf(best, fmaxf(two.x, two.y));
    }
    best = fmaxf(best, __shfl_xor_sync(~0u, best, 1));
    best = fmaxf(best, __shfl_xor_sync(~0u, best, 2));

    // Any number near the maximum serves as well, so `top` stays until a weight would pass 2^8.
    const bool raised = best > running.top + 8;
    const float rescale = raised ? power_of_two(running.top - best) : 1;
    running = {raised ? best : running.top, running.total * rescale};
    return rescale;
}

// Then two scores become two bf16 weights. They are summed as rounded, so that they add up to 1.
__device__ inline unsigned weigh(float2 scores, Statistics& running) {
    const unsigned pair =
        to_bf16({power_of_two(scores.x - running.top), power_of_two(scores.y - running.top)});
    running.total += from_bf16(pair).x + from_bf16(pair).y;
    return pair;
}

// A split's statistics and its sums are both [sequence][row][split], with rows padded to whole blocks.
// The sums leave as bf16, in the lanes' own order: a lane's pairs from 32 columns make 16 bytes.
__device__ inline size_t slot(unsigned row) {
    return ((size_t(blockIdx.z) * gridDim.x + blockIdx.x) * ROWS + row) * gridDim.y + blockIdx.y;
}

__device__ inline void leave(Statistics running, Statistics* statistics, unsigned row) {
    running.total += __shfl_xor_sync(~0u, running.total, 1);
    running.total += __shfl_xor_sync(~0u, running.total, 2);
    if (threadIdx.x % 4 == 0) statistics[slot(row)] = running;
}

// The grid is (rows, sequences), of 512 threads: eight teams share a row's splits.
// Rows past the last node become zeros.
extern "C" __global__ void __launch_bounds__(LATENT)
    combine(const uint4* partial, const Statistics* statistics, const uint2* lengths, unsigned heads,
            unsigned splits, float* out) {
    constexpr unsigned TEAMS = 8;
    constexpr unsigned PIECES = LATENT / 8;
    constexpr unsigned AT_ONCE = 9;
    __shared__ float2 sums[TEAMS][LATENT / 2];
    __shared__ Statistics teams[TEAMS];
    const uint2 length = lengths[blockIdx.y];
    const unsigned team = threadIdx.x / PIECES;
    const unsigned piece = threadIdx.x % PIECES;
    const unsigned used = min(tiles_in(length.x, length.y), splits);
    const size_t first = (size_t(blockIdx.y) * ((gridDim.x + ROWS - 1) / ROWS * ROWS) + blockIdx.x) * splits;
    float& result = out[(size_t(blockIdx.y) * gridDim.x + blockIdx.x) * LATENT + threadIdx.x];
    wait_for_previous();
    if (blockIdx.x >= length.y * heads) {
        result = 0;
        return;
    }

    float top = LOWEST, total = 0;
    float2 sum[4]{};
    for (unsigned start = team; start < used; start += TEAMS * AT_ONCE) {
        Statistics about[AT_ONCE];
        uint4 v[AT_ONCE];
        float best = top;
        for (unsigned k = 0; k < AT_ONCE; ++k) {
            const unsigned i = start + TEAMS * k;
            about[k] = i < used ? statistics[first + i] : Statistics{LOWEST};
            v[k] = i < used ? partial[(first + i) * PIECES + piece] : uint4{};
        }
        for (const Statistics& a : about) best = fmaxf(best, a.top);
        const float rescale = power_of_two(top - best);
        top = best;
        total *= rescale;
        for (float2& two : sum) {
            two.x *= rescale;
            two.y *= rescale;
        }
        for (unsigned k = 0; k < AT_ONCE; ++k) {
            const float w = power_of_two(about[k].top - top);
            const unsigned pairs[] = {v[k].x, v[k].y, v[k].z, v[k].w};
            total = fmaf(w, about[k].total, total);
            for (unsigned n = 0; n < 4; ++n)
                sum[n] = {fmaf(w, from_bf16(pairs[n]).x, sum[n].x), fmaf(w, from_bf16(pairs[n]).y, sum[n].y)};
        }
    }
    for (unsigned n = 0; n < 4; ++n)
        sums[team][piece / 4 * 16 + 4 * n + piece % 4] = sum[n];  // back in the columns' order
    if (piece == 0) teams[team] = {top, total};
    __syncthreads();
    total = 0;
    float weighted = 0;
    for (const Statistics theirs : teams) top = fmaxf(top, theirs.top);
    for (unsigned t = 0; t < TEAMS; ++t) {
        weighted = fmaf(power_of_two(teams[t].top - top),
                        reinterpret_cast<const float*>(sums[t])[threadIdx.x], weighted);
        total = fmaf(power_of_two(teams[t].top - top), teams[t].total, total);
    }
    result = weighted / total;
}
