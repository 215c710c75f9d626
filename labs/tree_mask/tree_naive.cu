// The oracle: the formula as it is written, in float32, with a block for each row.
// And a gauge of mma.sync's rate.
#include "tree_problem.cuh"

__device__ inline float element(const uint4* row, unsigned i) {
    return __uint_as_float(unsigned(reinterpret_cast<const unsigned short*>(row)[i]) << 16);
}

// The grid is (rows, sequences), of 512 threads. `scores` has `longest` floats for each block.
extern "C" __global__ void attend_naively(PROBLEM_PARAMETERS, float* scores, unsigned longest, float* out) {
    const Problem p = PROBLEM(blockIdx.y);
    const size_t row = size_t(blockIdx.y) * gridDim.x + blockIdx.x;
    float& result = out[row * LATENT + threadIdx.x];
    if (blockIdx.x >= p.rows()) {
        result = 0;
        return;
    }
    const auto sees = [&](unsigned j) {
        return j < p.prefix || p.ancestors(blockIdx.x) >> (j - p.prefix) & 1;
    };

    scores += row * longest;
    for (unsigned j = threadIdx.x; j < p.length(); j += blockDim.x) {
        float sum = 0;
        for (unsigned i = 0; i < WIDTH; ++i)
            sum += element(p.queries + blockIdx.x * CHUNKS, i) * element(p.cache_row(j), i);
        scores[j] = p.scale * sum;
    }
    __syncthreads();
    float top = -3e38f;
    float total = 0;
    float sum = 0;
    for (unsigned j = 0; j < p.length(); ++j)
        if (sees(j)) top = fmaxf(top, scores[j]);
    for (unsigned j = 0; j < p.length(); ++j) {
        if (sees(j)) {
            total += expf(scores[j] - top);
            sum += expf(scores[j] - top) * element(p.cache_row(j), threadIdx.x);
        }
    }
    result = sum / total;
}

// Each warp does 8 × `rounds` products of 4,096 operations, from registers.
extern "C" __global__ void multiply_only(const uint4* operands, unsigned rounds, float* out) {
    const uint4 a = operands[threadIdx.x];
    const uint4 b = operands[blockDim.x + threadIdx.x];
    float4 c[8];
    for (unsigned i = 0; i < 8; ++i)
        c[i] = {float(i), 0, 0, 0};  // distinct, or the compiler could merge them
    for (unsigned round = 0; round < rounds; ++round)
        for (float4& f : c)
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+f"(f.x), "+f"(f.y), "+f"(f.z), "+f"(f.w)
                         : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    float sum = 0;
    for (const float4& f : c) sum += f.x + f.y + f.z + f.w;
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
