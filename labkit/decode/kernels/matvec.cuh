// A float16 matrix times a float32 vector, on the tensor cores.
// An mma has eight columns and one vector needs one, so a second carries what rounding to float16 dropped.
// The vector keeps about 22 bits, and the mma also does the sum across lanes, which would take shuffles.
#pragma once

constexpr unsigned THREADS = 256, WARPS = THREADS / 32;

__device__ inline unsigned short to_half(float value) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

__device__ inline float to_float(unsigned short half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

// In panels of 32 columns, so that the eight rows that a warp loads together are adjacent.
template <unsigned ROWS, unsigned COLUMNS>
struct Matrix { uint4 panel[COLUMNS / 32][ROWS][4]; };

template <unsigned LENGTH>
struct alignas(16) Vector {
    unsigned short panel[LENGTH / 32][2][32];  // the rounded values, then their remainders

    __device__ void set(unsigned i, float value) {
        const unsigned short rounded = to_half(value);
        panel[i / 32][0][i % 32] = rounded;
        panel[i / 32][1][i % 32] = to_half(value - to_float(rounded));
    }
};

__device__ inline void mma(float4& sum, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// A whole warp calls this. Each group of four lanes names any two rows, and gets their products with x.
// Matrix and vector are fed in the same shuffled order of columns, which a sum does not mind.
template <unsigned ROWS, unsigned COLUMNS>
__device__ float2 dot(const Matrix<ROWS, COLUMNS>& m, unsigned first, unsigned second, const Vector<COLUMNS>& x) {
    float4 even{}, odd{};  // two chains, for latency
#pragma unroll 4
    for (unsigned p = 0; p < COLUMNS / 32; ++p) {
        const uint4 a = m.panel[p][first][threadIdx.x % 4], b = m.panel[p][second][threadIdx.x % 4];
        const uint4 v = reinterpret_cast<const uint4*>(x.panel[p])[threadIdx.x % 8];
        mma(even, {a.x, b.x, a.y, b.y}, {v.x, v.y});
        mma(odd, {a.z, b.z, a.w, b.w}, {v.z, v.w});
    }
    return {(even.x + odd.x) + (even.y + odd.y), (even.z + odd.z) + (even.w + odd.w)};
}

// m x + bias, by the whole block. `use(row, first, second)` gets the results for `row` and `row + 8`.
template <unsigned ROWS, unsigned COLUMNS, class Use>
__device__ void multiply(const Matrix<ROWS, COLUMNS>& m, const Vector<COLUMNS>& x, const float* bias, Use use) {
    for (unsigned tile = threadIdx.x / 32; tile < ROWS / 16; tile += WARPS) {
        const unsigned row = 16 * tile + threadIdx.x % 32 / 4;
        const float2 b = {bias[row], bias[row + 8]}, y = dot(m, row, row + 8, x);
        if (threadIdx.x % 4 == 0) use(row, y.x + b.x, y.y + b.y);
    }
}
