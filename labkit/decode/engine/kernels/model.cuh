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
#define SPLITS 16u  // the most blocks that share a head's keys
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
#define LAYER_NORM 0  // these four are a family's traits, as in model/families.py
#define HEAD_NORM 0
#define PARALLEL_RESIDUAL 0
#define GATED_MLP 1
#endif

#include "labkit/gpu/kernels/edge.cuh"
#include "labkit/gpu/kernels/product.cuh"
#include "pass.cuh"

constexpr unsigned HEADS = KV_HEADS * GROUP;

// The rows of a query or key head are ordered so that rows r and r + 8 rotate together.
struct Rotation {
    float2 cos_sin[WIDTH][HEAD_DIM / 2];
};

// The queries that share a key head: one row for each token and head of the group.
struct Queries {
    uint4 row[KV_HEADS][WIDTH * GROUP][TERMS][HEAD_DIM / 8];
};

// The keys and values of 32 positions, each where the lane that feeds it to the tensor cores will load it.
struct Page {
    uint4 key[TERMS][4][HEAD_DIM / 32][32], value[TERMS][HEAD_DIM / 8][32];

    __device__ void set_key(unsigned slot, unsigned i, float x) {
        Short* eight =
            reinterpret_cast<Short*>(&key[0][slot % 8 / 2][i / 32][slot / 8 * 8 + slot % 2 * 4 + i % 32 / 8]);
        store_terms(eight + i % 8, 32 * HEAD_DIM, x);
    }
    // Earlier tokens of the pass multiply this by 0, so NaN would spread to them. Later ones still get it,
    // from the key.
    __device__ void set_value(unsigned slot, unsigned i, float x) {
        x = x == x ? x : 0;
        Short* eight = reinterpret_cast<Short*>(&value[0][i / 8][i % 8 * 4 + slot / 8]);
        store_terms(eight + slot % 8, 32 * HEAD_DIM, x);
    }
};

// A layer's cache is an array of these.
struct Pages {
    Page of[KV_HEADS];
};
