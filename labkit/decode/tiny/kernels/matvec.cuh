// A float16 matrix times a float32 vector, on the tensor cores.
// An mma has eight columns and one vector needs one, so a second carries what rounding to float16 dropped.
// The vector keeps about 22 bits, and the mma also does the sum across lanes, which would take shuffles.
#pragma once

constexpr unsigned THREADS = 256;
constexpr unsigned WARPS = THREADS / 32;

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
struct Matrix {
    uint4 panel[COLUMNS / 32][ROWS][4];
};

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
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Sixteen rows, for one warp: each group of four lanes names any two. Their first panels are loaded at once,
// which can be before the vector is ready. Matrix and vector are fed in the same shuffled order of columns,
// which a sum does not mind.
template <unsigned ROWS, unsigned COLUMNS>
struct Tile {
    static constexpr unsigned PANELS = COLUMNS / 32;
    static constexpr unsigned EARLY = PANELS < 4 ? PANELS : 4;
    struct Operands {
        uint4 a, b;
    };
    const uint4 *first, *second;
    Operands early[EARLY];

    __device__ Operands panel(unsigned p) const { return {first[p * ROWS * 4], second[p * ROWS * 4]}; }
    __device__ void load(const Matrix<ROWS, COLUMNS>& m, unsigned first_row, unsigned second_row) {
        first = &m.panel[0][first_row][threadIdx.x % 4];
        second = &m.panel[0][second_row][threadIdx.x % 4];
        for (unsigned p = 0; p < EARLY; ++p) early[p] = panel(p);
    }
    // The two rows' products with x, in all four lanes.
    __device__ float2 dot(const Vector<COLUMNS>& x) const {
        float4 even{}, odd{};  // two chains, for latency
        const auto add = [&](Operands w, unsigned p) {
            const uint4 v = reinterpret_cast<const uint4*>(x.panel[p])[threadIdx.x % 8];
            mma(even, {w.a.x, w.b.x, w.a.y, w.b.y}, {v.x, v.y});
            mma(odd, {w.a.z, w.b.z, w.a.w, w.b.w}, {v.z, v.w});
        };
#pragma unroll
        for (unsigned p = 0; p < EARLY; ++p) add(early[p], p);
#pragma unroll 4
        for (int p = EARLY; p < int(PANELS); ++p) add(panel(p), p);
        return {(even.x + odd.x) + (even.y + odd.y), (even.z + odd.z) + (even.w + odd.w)};
    }
};

// m x + bias, by the whole block. `prepare()` writes x while the first weights are on their way, and the
// block then synchronises. `use(row, first, second)` gets the results for `row` and `row + 8`.
template <unsigned ROWS, unsigned COLUMNS, class Prepare, class Use>
__device__ void multiply(const Matrix<ROWS, COLUMNS>& m, const Vector<COLUMNS>& x, const float* bias,
                         Prepare prepare, Use use) {
    for (unsigned start = 0; start < ROWS; start += 16 * WARPS) {
        const unsigned row = start + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
        const bool has_tile = ROWS % (16 * WARPS) == 0 || row < ROWS;
        Tile<ROWS, COLUMNS> tile;
        float2 b;
        if (has_tile) {
            tile.load(m, row, row + 8);
            b = {bias[row], bias[row + 8]};
        }
        if (start == 0) {
            prepare();
            __syncthreads();
        }
        if (!has_tile) break;
        const float2 y = tile.dot(x);
        if (threadIdx.x % 4 == 0) use(row, y.x + b.x, y.y + b.y);
    }
}
