// The forward pass: embed; then qkv, attend, out, up and down for each layer; then lm_head.
#include "attention.cuh"
#include "stages.cuh"

// Looks up each row's token, and works out its rotation. blockIdx.y is the row of the pass.
// The table is packed like the output head, so that a tied model keeps one copy.
extern "C" __global__ void __launch_bounds__(THREADS)
    embed(const PassTable* next, const LmHead::Fragment* table, const float* frequencies, Rotation* rotation,
          Residual* residual, const float* gain, Vectors<HIDDEN>* scaled, const float* mlp_gain,
          Vectors<HIDDEN>* mlp_scaled, Moments* moments) {
    const unsigned pair = blockIdx.x * THREADS + threadIdx.x;
    const unsigned i = pair / 8 * 16 + pair % 8;  // this thread has the dimensions i and i + 8
    const unsigned token = blockIdx.y;
    const bool wanted = i < HIDDEN;
    const BeforeNorm norm{scaled, mlp_scaled, moments, two_of(gain, i, wanted), two_of(mlp_gain, i, wanted)};
    wait_for_previous();
    let_next_start();  // only now: see PassTable
    const Pass pass = next->read();
    const Row row = next->row(token);
    if (token >= pass.count) return;

    float2 x{};
    if (wanted) {
        const LmHead::Fragment& fragment = table[fragment_at(row.token, i, HIDDEN, LM_HEAD_TILES)];
        x = {EMBEDDING_MULTIPLIER * fragment.get(row.token % 16, i % 32),
             EMBEDDING_MULTIPLIER * fragment.get(row.token % 16, i % 32 + 8)};
    }
    if (pair < HEAD_DIM / 2) rotation->cos_sin[token][pair] = turn_at(row.position, frequencies[pair]);
    norm.write(*residual, token, i, x, wanted);
}

// Puts activations in the order of a matrix's columns, for one whose groups of columns are scattered. A
// thread fills one column, from column `order[column]` or, if there is no such column, with zeros.
extern "C" __global__ void __launch_bounds__(THREADS)
    reorder(const PassTable* next, const unsigned* order, unsigned columns, const Vectors<32>* from,
            Vectors<32>* to) {
    let_next_start();
    const unsigned column = blockIdx.x * THREADS + threadIdx.x;
    const unsigned source = column < columns ? order[column] : columns;
    const unsigned count = next->read().count;
    wait_for_previous();
    Short values[WIDTH];  // all are loaded before any is stored, so the loads overlap
#pragma unroll
    for (unsigned token = 0; token < WIDTH; ++token) {
        const bool wanted = source < columns && token < count;
        values[token] =
            wanted ? __ldcg(reinterpret_cast<const Short*>(from[source / 32].at[0][0][token]) + source % 32)
                   : 0;
    }
#pragma unroll
    for (unsigned token = 0; token < WIDTH; ++token)
        if (column < columns && token < count)
            reinterpret_cast<Short*>(to[column / 32].at[0][0][token])[column % 32] = values[token];
}

// The host reads these: each kernel's shared memory, the bytes of attention's partial sums, and its teams.
// clang-format off
__device__ unsigned needs[] = {
    Qkv::SHARED_BYTES, sizeof(AttentionMemory), Out::SHARED_BYTES, Up::SHARED_BYTES, Down::SHARED_BYTES,
    LmHead::SHARED_BYTES, sizeof(Partials), KV_HEADS * JOBS_A_SPLIT,
};
// clang-format on
