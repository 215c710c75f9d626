// targets: sm_90a
// A gauge of wgmma's rate. Each warp group does 16 × `rounds` products of 131,072 operations, with no copies
// and no softmax.
#include "hopper.cuh"

extern "C" __global__ void __launch_bounds__(256, 1)
    multiply_only(const uint4* operands, unsigned rounds, float* out) {
    __shared__ Square b;
    for (unsigned i = threadIdx.x; i < 512; i += blockDim.x) b.pieces[i / 8][i % 8] = operands[i];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const uint4 a = operands[512 + threadIdx.x];
    Accumulators all[4]{};
    for (unsigned round = 0; round < rounds; ++round) {
        wgmma_fence();
#pragma unroll
        for (unsigned k = 0; k < 16; ++k)
            registers_times_columns(all[k % 4], a, descriptor(b, 16 * 128 * (k / 4)));
        wgmma_commit_and_wait();
    }
    float sum = 0;
    for (Accumulators& sums : all) {
        fence_registers(sums);
        sum += sums[0][0].x;
    }
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
