// Streaming attention with an online softmax, on mma.sync. A block takes ROWS query rows and one split of the
// positions, a tile at a time; a second kernel combines the splits.
#include "tree_problem.cuh"

#ifndef ROWS  // the host picks the largest shape that fits the card's shared memory
#define ROWS 64
#define TILE 64
#endif
// For the scores, two warps share 16 rows and take half a tile each. For the output, each takes some columns of every row.
constexpr unsigned WARPS = ROWS / 8, KEYS = TILE / 2, COLUMNS = LATENT / WARPS;
constexpr float LOWEST = -3e38f;  // finite, so that a row which sees nothing in a tile never subtracts infinities

struct Shared {
    uint4 queries[ROWS][CHUNKS], tile[2][TILE][CHUNKS];  // chunk c of row r is at c ^ r % 8, against bank conflicts
    unsigned weights[ROWS][TILE / 2 + 4];                // bf16 pairs
    float top[ROWS][2], rescale[ROWS];
};

struct alignas(16) Statistics { float top, total[2]; };  // of one row in one split

// A short sequence uses fewer splits, so that none is empty.
__device__ inline unsigned tiles_in(unsigned length) { return (length + TILE - 1) / TILE; }

__device__ inline unsigned address(const void* p) { return unsigned(__cvta_generic_to_shared(p)); }

// Rows from `count` on become zeros, since a weight of zero times stale bits could be NaN.
template <unsigned N, class Source>
__device__ void start_loading(uint4 (&rows)[N][CHUNKS], unsigned count, Source source) {
    for (unsigned k = 0; k < N / WARPS; ++k) {
        const unsigned r = k * WARPS + threadIdx.x / 32;
        const uint4* from = source(min(r, count - 1));
        for (unsigned start = 0; start < CHUNKS; start += 32)
            if (const unsigned c = start + threadIdx.x % 32; c < CHUNKS)
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address(&rows[r][c ^ r % 8])), "l"(from + c),
                             "r"(r < count ? 16 : 0));
    }
}

template <bool TRANSPOSED = false>
__device__ uint4 load_matrices(const void* row) {
    uint4 m;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(address(row)));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(address(row)));
    return m;
}

// A lane holds two adjacent columns of rows lane / 4 and lane / 4 + 8.
using Fragment = float[2][2];

__device__ inline void mma(Fragment& c, uint4 a, unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ inline float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline void add_scores(Fragment (&scores)[KEYS / 8], const uint4 (*queries)[CHUNKS], const uint4 (*keys)[CHUNKS]) {
    const unsigned lane = threadIdx.x % 32;
#pragma unroll
    for (unsigned c = 0; c < CHUNKS; c += 4) {
        const uint4 first = load_matrices(&queries[lane % 16][c / 8 * 8 + ((c % 8 + lane / 16) ^ lane % 8)]);
        const uint4 second = load_matrices(&queries[lane % 16][c / 8 * 8 + ((c % 8 + 2 + lane / 16) ^ lane % 8)]);
        uint4 k[KEYS / 8];
        for (unsigned n = 0; n < KEYS / 8; ++n) k[n] = load_matrices(&keys[8 * n + lane % 8][c / 8 * 8 + ((c % 8 + lane / 8) ^ lane % 8)]);
        for (unsigned n = 0; n < KEYS / 8; ++n) mma(scores[n], first, k[n].x, k[n].y);
        for (unsigned n = 0; n < KEYS / 8; ++n) mma(scores[n], second, k[n].z, k[n].w);
    }
}

// The values are the keys' latent part, so the same tile serves twice.
__device__ inline void add_values(Fragment (&out)[ROWS / 16][COLUMNS / 8], const Shared& s, const uint4 (*values)[CHUNKS]) {
    const unsigned lane = threadIdx.x % 32, first_chunk = threadIdx.x / 32 * COLUMNS / 8;
#pragma unroll
    for (unsigned m = 0; m < ROWS / 16; ++m)
#pragma unroll
        for (unsigned h = 0; h < 2; ++h) {
            const float factor = s.rescale[16 * m + 8 * h + lane / 4];
            for (Fragment& f : out[m]) f[h][0] *= factor, f[h][1] *= factor;
        }
#pragma unroll
    for (unsigned k = 0; k < TILE; k += 16) {
        uint4 w[ROWS / 16];
        for (unsigned m = 0; m < ROWS / 16; ++m) w[m] = load_matrices(&s.weights[16 * m + lane % 16][k / 2 + lane / 16 * 4]);
#pragma unroll
        for (unsigned n = 0; n < COLUMNS / 8; n += 2) {
            const uint4 v = load_matrices<true>(&values[k + lane % 16][first_chunk + n / 8 * 8 + ((n % 8 + lane / 16) ^ lane % 8)]);
            for (unsigned m = 0; m < ROWS / 16; ++m) mma(out[m][n], w[m], v.x, v.y), mma(out[m][n + 1], w[m], v.z, v.w);
        }
    }
}

// Bit 8 n + i: whether `row` sees position `key` + 8 n + i, where `key` is this lane's first in the tile.
template <class Mask>
__device__ unsigned visible_bits(const Problem& p, unsigned row, unsigned first, unsigned key) {
    return first + TILE <= p.prefix ? ~0u : unsigned(Mask::visible(p, row, first) >> key);
}

template <>
__device__ unsigned visible_bits<Dense>(const Problem& p, unsigned row, unsigned first, unsigned key) {
    unsigned bits = 0;
    for (unsigned n = 0; n < KEYS; n += 8) {
        const unsigned two = *(const unsigned short*)(p.mask_of(row) + first + key + n);
        bits |= (two | two >> 7) % 4 << n;
    }
    return bits;
}

template <class Mask>
__device__ void attend(const Problem p, float* partial, Statistics* statistics) {
    extern __shared__ uint4 memory[];
    Shared& s = *reinterpret_cast<Shared*>(memory);
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32, half = warp % 2, first_row = blockIdx.x * ROWS;
    const unsigned my_row = warp / 2 * 16 + lane / 4, my_key = half * KEYS + lane % 4 * 2;
    const unsigned tiles = tiles_in(p.length()), used = min(tiles, gridDim.y);
    if (first_row >= p.rows() || blockIdx.y >= used) return;
    const unsigned begin = blockIdx.y * tiles / used * TILE, end = (blockIdx.y + 1) * tiles / used * TILE;

    const auto load_tile = [&](unsigned first) {
        start_loading(s.tile[first / TILE % 2], p.length() - first, [&](unsigned r) { return p.cache_row(first + r); });
    };
    start_loading(s.queries, p.rows() - first_row, [&](unsigned r) { return p.queries + (first_row + r) * CHUNKS; });
    load_tile(begin);
    Fragment out[ROWS / 16][COLUMNS / 8]{};
    float top[2] = {LOWEST, LOWEST}, total[2] = {};
    for (unsigned first = begin; first < end; first += TILE) {
        unsigned visible[2];
        for (unsigned h = 0; h < 2; ++h) visible[h] = visible_bits<Mask>(p, first_row + my_row + 8 * h, first, my_key);
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();  // this tile has landed, and everyone has finished with the other
        if (first + TILE < end) load_tile(first + TILE);
        const auto& tile = s.tile[first / TILE % 2];

        Fragment scores[KEYS / 8]{};
        add_scores(scores, s.queries + warp / 2 * 16, tile + half * KEYS);
#pragma unroll
        for (unsigned h = 0; h < 2; ++h) {
            float best = top[h];
            for (unsigned n = 0; n < KEYS / 8; ++n)
                for (unsigned i = 0; i < 2; ++i) {
                    // Replaced, not added to: a hidden score may be anything, even NaN.
                    float& score = scores[n][h][i];
                    score = visible[h] >> (8 * n + i) & 1 ? score * (p.scale * 1.44269504f) : __int_as_float(0xFF800000);
                    best = fmaxf(best, score);
                }
            best = fmaxf(best, __shfl_xor_sync(~0u, best, 1));
            best = fmaxf(best, __shfl_xor_sync(~0u, best, 2));
            if (lane % 4 == 0) s.top[my_row + 8 * h][half] = best;
        }
        __syncthreads();
#pragma unroll
        for (unsigned h = 0; h < 2; ++h) {
            const unsigned row = my_row + 8 * h;
            const float best = fmaxf(s.top[row][0], s.top[row][1]), rescale = power_of_two(top[h] - best);
            top[h] = best, total[h] *= rescale;
            if (my_key == 0) s.rescale[row] = rescale;
            for (unsigned n = 0; n < KEYS / 8; ++n) {
                unsigned pair;
                asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair)
                    : "f"(power_of_two(scores[n][h][0] - best)), "f"(power_of_two(scores[n][h][1] - best)));
                s.weights[row][my_key / 2 + 4 * n] = pair;
                total[h] += __uint_as_float(pair << 16) + __uint_as_float(pair & 0xFFFF0000);  // as rounded, so that they sum to 1
            }
        }
        __syncthreads();
        add_values(out, s, tile);
    }

    // Both are [sequence][row][split], with rows padded to whole blocks.
    const auto slot = [&](unsigned row) { return ((size_t(blockIdx.z) * gridDim.x + blockIdx.x) * ROWS + row) * gridDim.y + blockIdx.y; };
#pragma unroll
    for (unsigned h = 0; h < 2; ++h) {
        total[h] += __shfl_xor_sync(~0u, total[h], 1);
        total[h] += __shfl_xor_sync(~0u, total[h], 2);
        Statistics& mine = statistics[slot(my_row + 8 * h)];
        if (lane % 4 == 0) mine.total[half] = total[h];
        if (my_key == 0) mine.top = top[h];
#pragma unroll
        for (unsigned m = 0; m < ROWS / 16; ++m)
            if (const unsigned row = 16 * m + 8 * h + lane / 4; first_row + row < p.rows())
                for (unsigned n = 0; n < COLUMNS / 8; ++n)
                    *(float2*)(partial + slot(row) * LATENT + warp * COLUMNS + 8 * n + lane % 4 * 2) = {out[m][n][h][0], out[m][n][h][1]};
    }
}

// The grid is (row blocks, splits, sequences).
#define ATTEND(name, Mask)                                                                                              \
    extern "C" __global__ void __launch_bounds__(32 * WARPS) name(PROBLEM_PARAMETERS, float* partial, Statistics* statistics) { \
        attend<Mask>(PROBLEM(blockIdx.z), partial, statistics);                                                         \
    }
ATTEND(attend_all, NoMask)
ATTEND(attend_chain, Chain)
ATTEND(attend_tree, Tree)
ATTEND(attend_dense, Dense)

// The grid is (rows, sequences), of 512 threads: four teams share a row's splits. Rows past the last node become zeros.
extern "C" __global__ void __launch_bounds__(LATENT)
combine(const float4* partial, const Statistics* statistics, const uint2* lengths, unsigned heads, unsigned splits, float* out) {
    constexpr unsigned TEAMS = 4, QUADS = LATENT / 4, AT_ONCE = 9;
    __shared__ float4 sums[TEAMS][QUADS];
    __shared__ float tops[TEAMS], totals[TEAMS];
    const uint2 length = lengths[blockIdx.y];
    const unsigned team = threadIdx.x / QUADS, quad = threadIdx.x % QUADS, used = min(tiles_in(length.x + length.y), splits);
    const size_t first = (size_t(blockIdx.y) * ((gridDim.x + ROWS - 1) / ROWS * ROWS) + blockIdx.x) * splits;
    float& result = out[(size_t(blockIdx.y) * gridDim.x + blockIdx.x) * LATENT + threadIdx.x];
    if (blockIdx.x >= length.y * heads) return void(result = 0);

    float top = LOWEST, total = 0;
    float4 sum{};
    for (unsigned start = team; start < used; start += TEAMS * AT_ONCE) {
        Statistics about[AT_ONCE];
        float4 v[AT_ONCE];
        float best = top;
        for (unsigned k = 0; k < AT_ONCE; ++k) {
            const unsigned i = start + TEAMS * k;
            about[k] = i < used ? statistics[first + i] : Statistics{LOWEST};
            v[k] = i < used ? partial[(first + i) * QUADS + quad] : float4{};
        }
        for (const Statistics& a : about) best = fmaxf(best, a.top);
        const float rescale = power_of_two(top - best);
        top = best, total *= rescale, sum = {sum.x * rescale, sum.y * rescale, sum.z * rescale, sum.w * rescale};
        for (unsigned k = 0; k < AT_ONCE; ++k) {
            const float w = power_of_two(about[k].top - top);
            total = fmaf(w, about[k].total[0] + about[k].total[1], total);
            sum = {fmaf(w, v[k].x, sum.x), fmaf(w, v[k].y, sum.y), fmaf(w, v[k].z, sum.z), fmaf(w, v[k].w, sum.w)};
        }
    }
    sums[team][quad] = sum;
    if (quad == 0) tops[team] = top, totals[team] = total;
    __syncthreads();
    float weighted = total = 0;
    for (const float theirs : tops) top = fmaxf(top, theirs);
    for (unsigned t = 0; t < TEAMS; ++t) {
        weighted = fmaf(power_of_two(tops[t] - top), reinterpret_cast<const float*>(sums[t])[threadIdx.x], weighted);
        total = fmaf(power_of_two(tops[t] - top), totals[t], total);
    }
    result = weighted / total;
}
