// A GPT-NeoX model as layout.py packs it.
// Attention and the MLP read the same input and their outputs are added, so a layer falls into independent
// parts: each head, and each slice of the MLP. A block computes one part's share of the sum. That is one
// hand-off a layer.
#pragma once
#include "matvec.cuh"

#ifndef HIDDEN  // layout.py defines these from the checkpoint's config; the defaults are pythia-14m's
#define HIDDEN 128u
#define HEADS 4u
#define HEAD_DIM 32u  // a head's size, padded to a multiple of 32
#define SLICES 8u
#define LAYERS 6u
#define VOCABULARY 50304u
#define POSITIONS 2048u
#define EPSILON 1e-5f
#define SCORE_SCALE 0.25503486f  // log2(e) / sqrt(a head's true size)
#endif

constexpr unsigned SLICE = 2 * HEAD_DIM;  // so that a slice has as many weights as a head
constexpr unsigned PARTS = HEADS + SLICES;

struct alignas(16) Norm {
    float gain[HIDDEN], bias[HIDDEN];
};

struct Part {
    union {
        struct {
            Matrix<3 * HEAD_DIM, HIDDEN> in;
            Matrix<HIDDEN, HEAD_DIM> out;
        } head;  // the rows of `in` are q, k and v
        struct {
            Matrix<SLICE, HIDDEN> in;
            Matrix<HIDDEN, SLICE> out;
        } slice;
    };
    Norm norm;
    float in_bias[3 * HEAD_DIM];
    float out_bias[HIDDEN];  // only the first head and the first slice have one
};

// The rows of q and k are ordered so that rows r and r + 8 rotate together. The rest turn by no angle.
struct Rotation {
    float2 cos_sin[HEAD_DIM / 2];
};

struct Weights {
    Part part[LAYERS][PARTS];
    Norm final_norm;
    Matrix<VOCABULARY, HIDDEN> output;
    unsigned short embedding[VOCABULARY][HIDDEN];
    Rotation rotation[POSITIONS];
};

// In float32: Pythia's queries are so large that keys rounded to float16 would change its tokens.
struct Slot {
    float4 key[HEAD_DIM / 4], value[HEAD_DIM / 4];
};
struct Cache {
    Slot slot[LAYERS][HEADS][POSITIONS];
};

// What one part hands on. The host's cancel rides along, so that all blocks learn of it in the same step.
struct alignas(16) Share {
    float x[HIDDEN];
    unsigned cancelled;
};
