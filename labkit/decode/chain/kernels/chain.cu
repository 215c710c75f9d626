// The model's kernels. One pass is: embed; then qkv, attend, out, up and down for each layer; then head.
#include "attention.cuh"
#include "stages.cuh"

// blockIdx.y is the token. The table is packed like the output head, so that a tied model keeps one copy.
extern "C" __global__ void __launch_bounds__(THREADS)
embed(const Pass* next, Posted* posted, const Short* table, const float* frequencies, Rotation* rotation, Residual* residual,
      const float* gain, Vectors<HIDDEN>* gained, const float* gain_too, Vectors<HIDDEN>* gained_too, Moments* moments) {
    const unsigned pair = blockIdx.x * THREADS + threadIdx.x, row = pair / 8 * 16 + pair % 8, token = blockIdx.y;
    const bool has_row = row < HIDDEN;
    const BeforeNorm norm{gained, gained_too, moments, two_of(gain, row, has_row), two_of(gain_too, row, has_row)};
    wait_for_previous(), let_next_start();  // in this order: see Pass
    const Pass pass = next->read();
    if (token >= pass.count) return;
    const unsigned id = __ldcg(&posted->text()[pass.position + token]);
    const auto element = [&](unsigned i) { return has_row ? widened(table[packed_at(id, i, HIDDEN, HEAD_TILES)]) : 0; };
    const float2 x{element(row), element(row + 8)};
    if (pair < HEAD / 2) {
        // The angle is rounded to float32, as in transformers. In half-turns it needs no slow reduction.
        const double half_turns = __fmul_rn(pass.position + token, frequencies[pair]) * 0.3183098861837907;
        float2& turn = rotation->cos_sin[token][pair];
        sincospif(float(half_turns - 2 * rint(half_turns / 2)), &turn.y, &turn.x);
    }
    norm.write(*residual, token, row, x, has_row);
}

// The host reads these: each kernel's shared memory, and the size of one buffer.
__device__ unsigned needs[] = {Qkv::SHARED_BYTES, ATTENTION_BYTES, Out::SHARED_BYTES, Up::SHARED_BYTES, Down::SHARED_BYTES, Head::SHARED_BYTES,
                               sizeof(Partials)};
