// The model's sizes, and what one kernel of the chain leaves for the next.
// Whatever changes between kernels is loaded from L2: kernels overlap here, so L1 could hold an old copy.
#pragma once

#ifndef HIDDEN        // plan.py defines these from the config. The defaults are the 1b shape's on an H100
#define HIDDEN 2048u  // this, INTERMEDIATE and HEAD_DIM are padded with zeros
#define INTERMEDIATE 8192u
#define HEAD_DIM 64u
#define TRUE_HIDDEN 2048u
#define TRUE_HEAD_DIM 64u
#define KV_HEADS 8u
#define GROUP 4u  // query heads for each of those
#define VOCABULARY 128256u
#define SPLITS 8u  // the most blocks that share a head's keys
#define SM_SHARED_BYTES 233472u
#define QKV_TILES 2u
#define OUT_TILES 1u
#define UP_TILES 2u
#define DOWN_TILES 1u
#define LM_HEAD_TILES 4u
#define QKV_FORMAT Bits16
#define OUT_FORMAT Bits16
#define UP_FORMAT Bits16
#define DOWN_FORMAT Bits16
#define LM_HEAD_FORMAT Bits16
#define EPSILON 1e-5f
#define EMBEDDING_MULTIPLIER 1.0f  // these three are as in model/config.py
#define SCORE_MULTIPLIER 0.125f
#define RESIDUAL_MULTIPLIER 1.0f
#define LAYER_NORM 0  // these four are a family's traits, as in model/families.py
#define HEAD_NORM 0
#define PARALLEL_RESIDUAL 0
#define GATED_MLP 1
#endif

#include "labkit/gpu/kernels/edge.cuh"
#include "labkit/gpu/kernels/narrow_formats.cuh"
#include "labkit/gpu/kernels/product.cuh"
#include "pass.cuh"

constexpr unsigned HEADS = KV_HEADS * GROUP;
constexpr unsigned QKV_ROWS = (HEADS + 2 * KV_HEADS) * HEAD_DIM;
constexpr unsigned UP_ROWS = GATED_MLP ? 2 * INTERMEDIATE : INTERMEDIATE;

// Two rows of a vector that may be absent.
__device__ inline float2 two_of(const float* vector, unsigned row, bool wanted) {
    return vector && wanted ? float2{vector[row], vector[row + 8]} : float2{};
}

__device__ inline float gelu(float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); }
__device__ inline float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

// The cosine and sine of a position's angle. That is rounded to float32, as in transformers. In half-turns it
// needs no slow reduction.
__device__ inline float2 turn_at(unsigned position, float frequency) {
    const double half_turns = __fmul_rn(position, frequency) * 0.3183098861837907;
    float2 turn;
    sincospif(float(half_turns - 2 * rint(half_turns / 2)), &turn.y, &turn.x);
    return turn;
}

__device__ inline float2 rotated(float2 y, float2 turn) {
    return {fmaf(y.x, turn.x, -(y.y * turn.y)), fmaf(y.y, turn.x, y.x * turn.y)};
}

// The rows of a query or key head are ordered so that rows r and r + 8 rotate together.
struct Rotation {
    float2 cos_sin[WIDTH][HEAD_DIM / 2];
};

// The queries that share a key head: one row for each token and head of the group.
struct Queries {
    uint4 row[KV_HEADS][WIDTH * GROUP][TERMS][HEAD_DIM / 8];
};

// Earlier tokens of a pass multiply a value by 0, so NaN would spread to them. Later ones still get it, from
// the key. An overflow stays infinite: that ends the request, where clamping it would give wrong tokens.
__device__ inline float as_value(float x) { return x == x ? x : 0; }

// The keys and values of 32 positions, as the tensor cores take them: a row of `key` is a position, and a row
// of `value` is a dimension.
struct Page {
    Panel<32> key[TERMS][HEAD_DIM / 32];
    Panel<HEAD_DIM> value[TERMS];

    __device__ void set_key(unsigned slot, unsigned i, float x) {
        store_terms(&key[0][i / 32].at(slot, i % 32), 32 * HEAD_DIM, x);
    }
    __device__ void set_value(unsigned slot, unsigned i, float x) {
        store_terms(&value[0].at(i, slot), 32 * HEAD_DIM, as_value(x));
    }
};

// A layer's cache is an array of these.
struct Pages {
    Page of[KV_HEADS];
};

// The key and the value of one row of a pass. Attention takes them from here, since the cache has room for
// only one branch of a tree.
struct NewRow {
    uint4 key[TERMS][HEAD_DIM / 8], value[TERMS][HEAD_DIM / 8];
    uint4 unused;  // so that eight rows start in different banks
};

struct NewRows {
    NewRow of[KV_HEADS][WIDTH];
};
