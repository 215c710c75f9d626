// The matrix products of a layer, and the output head. Each asks for its weights, and only then waits.
#pragma once
#include "norm.cuh"

using Qkv = Product<QKV_FORMAT, HIDDEN, QKV_TILES>;
using Out = Product<OUT_FORMAT, HEADS * HEAD_DIM, OUT_TILES>;
using Up = Product<UP_FORMAT, HIDDEN, UP_TILES>;
using Down = Product<DOWN_FORMAT, INTERMEDIATE, DOWN_TILES>;
using LmHead = Product<LM_HEAD_FORMAT, HIDDEN, LM_HEAD_TILES>;

template <class P>
__device__ P started(const typename P::Fragment* weights) {
    P product(weights);
    let_next_start();
    product.ring.fill();
    return product;
}

// Qwen3's norm over one head, which is then a whole block's rows.
__device__ inline float2 head_normed(float2 y, float2 gain) {
    __shared__ float squares[THREADS / 8];
    const float mine = tile_sum(fmaf(y.x, y.x, y.y * y.y));
    __syncthreads();
    if (threadIdx.x % 8 == 0) squares[threadIdx.x / 8] = mine;
    __syncthreads();
    float sum = 0;
    for (unsigned tile = 0; tile < QKV_TILES; ++tile) sum += squares[threadIdx.x / 8 - Qkv::tile() + tile];
    const float scale = rsqrtf(sum * (1.0f / TRUE_HEAD_DIM) + EPSILON);
    return {y.x * scale * gain.x, y.y * scale * gain.y};
}

// Norm, queries, keys and values, rotation, and the write to the cache. `rotation` is null in a layer that
// has none.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    qkv(const Qkv::Fragment* weights, const float* bias, const float* shift, float unscale,
        const PassTable* next, const Vectors<HIDDEN>* x, const Moments* moments, const float* head_gains,
        const Rotation* rotation, Queries* queries, Pages* cache, NewRows* new_rows) {
    Qkv product = started<Qkv>(weights);
    const Pass pass = next->read();
    const unsigned head = Qkv::row() / HEAD_DIM;
    const unsigned i = Qkv::row() % HEAD_DIM;
    const bool rotates = head < HEADS + KV_HEADS;
    const float2 gain = two_of(HEAD_NORM ? head_gains : nullptr, head < HEADS ? i : HEAD_DIM + i, rotates);
    const auto turn_of = [&](unsigned token) {
        return rotation && token < pass.count ? __ldcg(&rotation->cos_sin[token][i / 16 * 8 + i % 8])
                                              : float2{};
    };
    float2 turn;
    Row row;
    const auto look_up = [&](unsigned token) {
        turn = turn_of(token);
        row = next->row(token % WIDTH);
    };
    const auto wait = [&] {
        wait_for_previous();
        look_up(Qkv::token(0));
    };
    const auto use = [&](unsigned token, float2 y, bool wanted) {
        if (HEAD_NORM && blockIdx.x < HEADS + KV_HEADS) y = head_normed(y, gain);
        if (rotates && rotation) y = rotated(y, turn);
        const Row own = row;
        if (Qkv::ROUNDS > 1) look_up(token + Qkv::TOKENS_A_ROUND);
        if (!wanted) return;
        const auto store = [&](uint4* terms) {
            store_terms(reinterpret_cast<Short*>(terms) + i, HEAD_DIM, y.x);
            store_terms(reinterpret_cast<Short*>(terms) + i + 8, HEAD_DIM, y.y);
        };
        if (head < HEADS) return store(*queries->row[head / GROUP][token * GROUP + head % GROUP]);
        const unsigned kv_head = (head - HEADS) % KV_HEADS;
        if (!rotates) y = {as_value(y.x), as_value(y.y)};
        NewRow& new_row = new_rows->of[kv_head][token];
        store(rotates ? *new_row.key : *new_row.value);
        if (own.branch()) return;
        Page& page = cache[own.position / 32].of[kv_head];
        const unsigned slot = own.position % 32;
        if (rotates) {
            page.set_key(slot, i, y.x);
            page.set_key(slot, i + 8, y.y);
        } else {
            page.set_value(slot, i, y.x);
            page.set_value(slot, i + 8, y.y);
        }
    };
    normed_stage<QKV_ROWS>(product, bias, shift, unscale, pass.count, *x, *moments, wait, use);
}

// Norm, and the first half of the MLP. With a gate, a tile is eight rows of the gate and their partners. They
// come in the `shuffled` order, which the prompt pass writes.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    up(const Up::Fragment* weights, const float* bias, const float* shift, float unscale,
       const PassTable* next, const Vectors<HIDDEN>* x, const Moments* moments,
       Vectors<INTERMEDIATE>* activated) {
    Up product = started<Up>(weights);
    const unsigned row = Up::row();
    const auto wait = [] { wait_for_previous(); };
    const auto use = [&](unsigned token, float2 y, bool wanted) {
        if (!wanted) return;
        if (GATED_MLP) {
            activated->set(token, shuffled(row / 16 * 8 + row % 8), silu(y.x) * y.y);
        } else {
            activated->set(token, row, gelu(y.x));
            activated->set(token, row + 8, gelu(y.y));
        }
    };
    normed_stage<UP_ROWS>(product, bias, shift, unscale, next->read().count, *x, *moments, wait, use);
}

// Adds a product to the residual, and readies that for the next norm.
template <class P, class X>
__device__ void adding_stage(const typename P::Fragment* weights, const float* bias, const PassTable* next,
                             const X& x, Residual& residual, const float* gain, const float* mlp_gain,
                             BeforeNorm norm) {
    P product = started<P>(weights);
    const unsigned count = next->read().count;
    const unsigned row = P::row();
    const bool has_row = P::has_row(HIDDEN);
    const float2 b = two_of(bias, row, has_row);
    norm.gain = two_of(gain, row, has_row);
    norm.mlp_gain = two_of(PARALLEL_RESIDUAL ? mlp_gain : nullptr, row, has_row);
    const auto before = [&](unsigned token) {
        if (has_row && token < count)
            return float2{__ldcg(&residual.x[token][row]), __ldcg(&residual.x[token][row + 8])};
        return float2{};
    };
    wait_for_previous();
    float2 old = before(P::token(0));
    product.multiply(x, count);
    __syncthreads();
#pragma unroll 1
    for (unsigned round = 0; round * P::TOKENS_A_ROUND < count; ++round) {
        const unsigned token = P::token(round);
        const bool wanted = has_row && token < count;
        const float2 y = wanted ? product.result(token) : float2{};
        norm.write(residual, token, row,
                   {fmaf(RESIDUAL_MULTIPLIER, y.x + b.x, old.x), fmaf(RESIDUAL_MULTIPLIER, y.y + b.y, old.y)},
                   wanted);
        if (P::ROUNDS > 1) old = before(token + P::TOKENS_A_ROUND);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    out(const Out::Fragment* weights, const float* bias, const PassTable* next,
        const Vectors<HEADS * HEAD_DIM>* x, Residual* residual, const float* gain, Vectors<HIDDEN>* scaled,
        Moments* moments) {
    adding_stage<Out>(weights, bias, next, *x, *residual, gain, nullptr, {scaled, nullptr, moments});
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    down(const Down::Fragment* weights, const float* bias, const PassTable* next,
         const Vectors<INTERMEDIATE>* x, Residual* residual, const float* gain, Vectors<HIDDEN>* scaled,
         const float* mlp_gain, Vectors<HIDDEN>* mlp_scaled, Moments* moments) {
    adding_stage<Down>(weights, bias, next, *x, *residual, gain, mlp_gain, {scaled, mlp_scaled, moments});
}

constexpr unsigned LOGIT_ROW = (VOCABULARY + 15) / 16 * 16;
struct alignas(16) Logits {
    float of[WIDTH][LOGIT_ROW];
};

// The final norm and the logits. A pass in the middle of a prompt needs none, and reads none of these
// weights. Nor does a block of a sparse pass that has no token in `allowed`, a bitmask. With `allowed`, the
// kernel before is make_masks, which lets this one start only once the last layer has ended.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    lm_head(const LmHead::Fragment* weights, const float* bias, const float* shift, float unscale,
            const PassTable* next, const Vectors<HIDDEN>* x, const Moments* moments, Logits* logits,
            const unsigned short* allowed) {
    const Pass pass = next->read();
    if (pass.first_scored >= pass.count) {
        if (blockIdx.x == 0) {  // this kernel's end must imply the last one's
            let_next_start();
            wait_for_previous();
        }
        return;
    }
    if (pass.sparse) {
        let_next_start();
        wait_for_previous();
        unsigned any = 0;
        for (unsigned tile = 0; tile < LM_HEAD_TILES; ++tile)
            any |= __ldcg(allowed + blockIdx.x * LM_HEAD_TILES + tile);
        if (!any) return;
    }
    LmHead product = started<LmHead>(weights);
    const auto wait = [&] {
        if (!allowed) wait_for_previous();
    };
    const auto use = [&](unsigned token, float2 y, bool wanted) {
        if (!wanted || token < pass.first_scored) return;
        logits->of[token][LmHead::row()] = y.x;
        logits->of[token][LmHead::row() + 8] = y.y;
    };
    normed_stage<LOGIT_ROW>(product, bias, shift, unscale, pass.count, *x, *moments, wait, use);
    if (blockIdx.x == gridDim.x - 1) wait_for_previous();  // this kernel's end must imply the masks'
}
