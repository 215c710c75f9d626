// One part of one layer. Both engines run this code, on weights in global or in shared memory.
// At this size a step is a chain of waits, so every load is issued as early as it can be.
#pragma once
#include "attention.cuh"

constexpr unsigned NORM_WARPS = HIDDEN < THREADS ? HIDDEN / 32 : WARPS;

struct Scratch {
    Vector<HIDDEN> normal;
    Vector<HEAD_DIM> attended;
    Vector<SLICE> activated;
    AttentionScratch attention;
    Rotation rotation;
    float2 moments[NORM_WARPS];
    float input[HIDDEN];
};

// Element i of a layer's input. In a fixed order, so that every block and every run gets the same bits.
__device__ inline float add_up(const Share* shares, unsigned i) {
    float sums[2] = {shares[0].x[i], shares[1].x[i]};
#pragma unroll 10
    for (unsigned part = 2; part < PARTS; ++part) sums[part % 2] += shares[part].x[i];
    return sums[0] + sums[1];
}

// Layer normalisation of input(i), by the whole block. `use(i, value)` gets each element.
// The variance is taken in one pass, which would lose digits if the mean were many times the deviation.
template <class Input, class Use>
__device__ void normalise(Input input, const Norm& norm, Scratch& s, Use use) {
    constexpr unsigned EACH = (HIDDEN + THREADS - 1) / THREADS;
    const unsigned me = threadIdx.x ^ (THREADS - 32);  // the last warps first: they have the least else to do
    float x[EACH], gain[EACH], bias[EACH];
    float sum = 0, squares = 0;
    if (me < HIDDEN) {
#pragma unroll
        for (unsigned k = 0, i = me; k < EACH && i < HIDDEN; ++k, i += THREADS) {
            gain[k] = norm.gain[i];
            bias[k] = norm.bias[i];
            x[k] = input(i);
            s.input[i] = x[k];
            sum += x[k];
            squares = fmaf(x[k], x[k], squares);
        }
        for (unsigned lanes = 1; lanes < 32; lanes *= 2) {
            sum += __shfl_xor_sync(~0u, sum, lanes);
            squares += __shfl_xor_sync(~0u, squares, lanes);
        }
        if (me % 32 == 0) s.moments[me / 32] = {sum, squares};
    }
    __syncthreads();
    if (me >= HIDDEN) return;
    sum = s.moments[0].x;
    squares = s.moments[0].y;
    for (unsigned warp = 1; warp < NORM_WARPS; ++warp) {
        sum += s.moments[warp].x;
        squares += s.moments[warp].y;
    }
    const float mean = sum * (1.0f / HIDDEN);
    const float variance = fmaf(-mean, mean, squares * (1.0f / HIDDEN));
    const float scale = rsqrtf(fabsf(variance) + EPSILON);
#pragma unroll
    for (unsigned k = 0, i = me; k < EACH && i < HIDDEN; ++k, i += THREADS)
        use(i, fmaf((x[k] - mean) * gain[k], scale, bias[k]));
}

template <class Input>
__device__ void normalise(Input input, const Norm& norm, Scratch& s) {
    normalise(input, norm, s, [&](unsigned i, float value) { s.normal.set(i, value); });
}

// Once a token, before its first layer.
__device__ inline void take_rotation(const Rotation& rotation, Scratch& s) {
    if (threadIdx.x < HEAD_DIM / 2) s.rotation.cos_sin[threadIdx.x] = rotation.cos_sin[threadIdx.x];
}

// `unread` is for the last layer of a position that is not scored: only its key and value will ever be used.
template <class Input>
__device__ void run_head(const Part& part, Input input, Slot* cache, unsigned position, bool unread,
                         Scratch& s, Share& out) {
    const Batch first = fetch(cache, 0, position);
    float* qkv = s.attention.qkv;
    const auto prepare = [&] { normalise(input, part.norm, s); };
    const auto rotate = [&](unsigned row, float a, float b) {
        const float2 turn =
            row < 2 * HEAD_DIM ? s.rotation.cos_sin[row % HEAD_DIM / 16 * 8 + row % 8] : float2{1, 0};
        qkv[row] = fmaf(a, turn.x, -(b * turn.y));
        qkv[row + 8] = fmaf(b, turn.x, a * turn.y);
    };
    multiply(part.head.in, s.normal, part.in_bias, prepare, rotate);
    __syncthreads();
    if (!unread) attend(cache, position, first, s.attention, s.attended);
    const unsigned i = THREADS - 1 - threadIdx.x;
    if (i < HEAD_DIM / 2) reinterpret_cast<float4*>(cache + position)[i] = s.attention.quad(HEAD_DIM / 4 + i);
    if (unread) return;
    const auto store = [&](unsigned row, float a, float b) {
        out.x[row] = a;
        out.x[row + 8] = b;
    };
    multiply(part.head.out, s.attended, part.out_bias, [] {}, store);
}

__device__ inline float gelu(float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); }

// The last slice also adds the layer's input: the residual connection.
template <class Input>
__device__ void run_slice(const Part& part, Input input, bool last, Scratch& s, Share& out) {
    const auto activate = [&] {
        const auto prepare = [&] { normalise(input, part.norm, s); };
        const auto store = [&](unsigned row, float a, float b) {
            s.activated.set(row, gelu(a));
            s.activated.set(row + 8, gelu(b));
        };
        multiply(part.slice.in, s.normal, part.in_bias, prepare, store);
    };
    multiply(part.slice.out, s.activated, part.out_bias, activate, [&](unsigned row, float a, float b) {
        out.x[row] = last ? a + s.input[row] : a;
        out.x[row + 8] = last ? b + s.input[row + 8] : b;
    });
}
