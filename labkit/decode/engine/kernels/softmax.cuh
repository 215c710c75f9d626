// A softmax over part of the keys, and joining such parts. Scores are in powers of two.
#pragma once
#include "labkit/gpu/kernels/argmax.cuh"
#include "model.cuh"

constexpr float LOWEST = -1e30f;  // finite, so that a row with no key yet needs no branch

__device__ inline float score_scale() { return 1.44269504f * SCORE_MULTIPLIER; }

__device__ inline float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Four columns of a softmax-weighted sum over some of the keys.
struct PartialSoftmax {
    float4 sum{};
    float top = LOWEST, weight = 0;

    // Takes in N more parts. One with no keys changes no bit.
    template <unsigned N>
    __device__ void join(const float4 (&sums)[N], const float2 (&tops_and_weights)[N]) {
        float higher = top;
#pragma unroll
        for (const float2& part : tops_and_weights) higher = fmaxf(higher, part.x);
        const float kept = power_of_two(top - higher);
        sum = {__fmul_rn(sum.x, kept), __fmul_rn(sum.y, kept), __fmul_rn(sum.z, kept),
               __fmul_rn(sum.w, kept)};
        weight = __fmul_rn(weight, kept);
        top = higher;
#pragma unroll
        for (unsigned i = 0; i < N; ++i) {
            const float share = power_of_two(tops_and_weights[i].x - higher);
            sum = {fmaf(sums[i].x, share, sum.x), fmaf(sums[i].y, share, sum.y),
                   fmaf(sums[i].z, share, sum.z), fmaf(sums[i].w, share, sum.w)};
            weight = fmaf(tops_and_weights[i].y, share, weight);
        }
    }
};

struct alignas(16) PartialRow {
    float4 sum[HEAD_DIM / 4];
    float2 top_and_weight;
};
