// One part of one layer. Both engines run this code, on weights in global or in shared memory.
#pragma once
#include "attention.cuh"

struct Scratch {
    float4 input[HIDDEN / 4];
    Vector<HIDDEN> normal;
    Rotation rotation;
    AttentionScratch attention;
    Vector<HEAD> attended;
    Vector<SLICE> activated;
};

// A layer's input in the registers of one warp, which can then normalise it with no barrier.
struct Input {
    float4 quad[(HIDDEN + 127) / 128]{};

    template <class Visit>
    __device__ void each(Visit visit) {
#pragma unroll
        for (unsigned i = 0; i < (HIDDEN + 127) / 128; ++i)
            if (const unsigned at = 32 * i + threadIdx.x % 32; HIDDEN % 128 == 0 || at < HIDDEN / 4) visit(quad[i], at);
    }
};

__device__ inline Input embed(const Weights& weights, unsigned token) {
    Input x;
    x.each([&](float4& v, unsigned at) {
        const ushort4 h = weights.embedding[token][at];
        v = {to_float(h.x), to_float(h.y), to_float(h.z), to_float(h.w)};
    });
    return x;
}

// In a fixed order, so that every block and every run gets the same bits.
__device__ inline Input add_up(const Share* shares) {
    Input x;
    x.each([&](float4& v, unsigned at) {
#pragma unroll 12
        for (unsigned part = 0; part < PARTS; ++part) {
            const float4 s = reinterpret_cast<const float4*>(shares[part].x)[at];
            v = {v.x + s.x, v.y + s.y, v.z + s.z, v.w + s.w};
        }
    });
    return x;
}

__device__ inline float warp_mean(float sum) {
    for (unsigned lanes = 1; lanes < 32; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    return sum * (1.0f / HIDDEN);
}

// Layer normalisation, by one warp. `use(i, value)` gets each element.
template <class Use>
__device__ void normalise(Input x, const Norm& norm, Use use) {
    Input gain, bias;  // loaded first, behind the shuffles
    gain.each([&](float4& v, unsigned at) { v = norm.gain[at]; });
    bias.each([&](float4& v, unsigned at) { v = norm.bias[at]; });
    float sum = 0, squares = 0;
    x.each([&](float4& v, unsigned) { sum += (v.x + v.y) + (v.z + v.w); });
    const float mean = warp_mean(sum);
    x.each([&](float4& v, unsigned) {
        v = {v.x - mean, v.y - mean, v.z - mean, v.w - mean};
        squares += fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w);
    });
    const float scale = rsqrtf(warp_mean(squares) + EPSILON);
    unsigned i = 0;
    x.each([&](float4& v, unsigned at) {
        const float4 g = gain.quad[i], b = bias.quad[i++];
        use(4 * at, fmaf(v.x * g.x, scale, b.x));
        use(4 * at + 1, fmaf(v.y * g.y, scale, b.y));
        use(4 * at + 2, fmaf(v.z * g.z, scale, b.z));
        use(4 * at + 3, fmaf(v.w * g.w, scale, b.w));
    });
}

// The first warp calls this, and the block then synchronises.
__device__ inline void take_input(Input x, const Norm& norm, Scratch& s) {
    x.each([&](float4& v, unsigned at) { s.input[at] = v; });
    normalise(x, norm, [&](unsigned i, float value) { s.normal.set(i, value); });
}

// The second warp does this meanwhile, once a token.
__device__ inline void take_rotation(const Rotation& rotation, Scratch& s) {
    for (unsigned i = threadIdx.x % 32; i < HEAD / 2; i += 32) s.rotation.cos_sin[i] = rotation.cos_sin[i];
}

__device__ inline void run_head(const Part& part, Slot* cache, unsigned position, Batch first, Scratch& s, Share& out) {
    float* qkv = reinterpret_cast<float*>(&s.attention);  // its query, then its newest slot
    multiply(part.head.in, s.normal, part.in_bias, [&](unsigned row, float a, float b) {
        const float2 turn = row < 2 * HEAD ? s.rotation.cos_sin[row % HEAD / 16 * 8 + row % 8] : float2{1, 0};
        qkv[row] = fmaf(a, turn.x, -(b * turn.y));
        qkv[row + 8] = fmaf(b, turn.x, a * turn.y);
    });
    __syncthreads();
    attend(cache, position, first, s.attention, s.attended);
    if (const unsigned i = THREADS - 1 - threadIdx.x; i < HEAD / 2)  // the last warps are idle now
        reinterpret_cast<float4*>(cache + position)[i] = reinterpret_cast<const float4*>(&s.attention.newest)[i];
    __syncthreads();
    multiply(part.head.out, s.attended, part.out_bias, [&](unsigned row, float a, float b) {
        out.x[row] = a, out.x[row + 8] = b;
    });
}

__device__ inline float gelu(float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); }

// The last slice also adds the layer's input: the residual connection.
__device__ inline void run_slice(const Part& part, bool last, Scratch& s, Share& out) {
    multiply(part.slice.in, s.normal, part.in_bias, [&](unsigned row, float a, float b) {
        s.activated.set(row, gelu(a));
        s.activated.set(row + 8, gelu(b));
    });
    __syncthreads();
    const float* input = reinterpret_cast<const float*>(s.input);
    multiply(part.slice.out, s.activated, part.out_bias, [&](unsigned row, float a, float b) {
        out.x[row] = last ? a + input[row] : a;
        out.x[row + 8] = last ? b + input[row + 8] : b;
    });
}
