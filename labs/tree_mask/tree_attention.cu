// Streaming attention with an online softmax, on mma.sync. A block takes 64 query rows and one split of the
// positions, a tile at a time; a second kernel combines the splits.
//
// Reading shared memory takes about as long as the arithmetic does. So queries and output both stay in
// registers, and the eight warps share out each phase in the way that reads least:
//   scores    32 rows and a quarter of the width each, to be summed across the quarters
//   softmax   8 rows each
//   output    64 columns each
#include "tree_softmax.cuh"

#ifndef TILE  // the host picks the largest that fits the card's shared memory: 64, 32 or 16
#define TILE 64
#endif
constexpr unsigned WARPS = 8;
constexpr unsigned STEPS = WIDTH / 4 / 16;
constexpr unsigned COLUMNS = LATENT / WARPS;

using Row = uint4[CHUNKS + 1];  // padded against bank conflicts

struct Shared {
    Row tile[2][TILE];
    float2 scores[4][WARPS][TILE / 8][32];  // by quarter, in the order in which the softmax's lanes read them
    unsigned weights[ROWS][TILE / 2 + 4];   // bf16 pairs
    float rescale[ROWS];
};

// The dynamic shared memory to launch with. A small tile's Shared is too small for the queries that pass
// through it.
constexpr unsigned STAGING_BYTES = (TILE + ROWS) * sizeof(Row);
constexpr unsigned SHARED_BYTES = sizeof(Shared) > STAGING_BYTES ? sizeof(Shared) : STAGING_BYTES;

__device__ inline unsigned tiles_in(unsigned prefix, unsigned nodes) {
    return (prefix + nodes + TILE - 1) / TILE;
}

__device__ inline unsigned address(const void* p) { return unsigned(__cvta_generic_to_shared(p)); }

// Eight lanes copy a row, in STEPS pieces, so the block copies 32 rows at a time.
struct RowCopy {
    unsigned to, wanted;
    const uint4* from;

    __device__ RowCopy(const Row* to, const uint4* from, bool wanted)
        : to(address(*to + threadIdx.x % 8)), wanted(wanted), from(from + threadIdx.x % 8) {}
    // With a branch here, the compiler works out both addresses for every piece.
    __device__ void start(unsigned piece) const {
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }"
                     :
                     : "r"(to + 128 * piece), "l"(from + 8 * piece), "r"(wanted));
    }
    __device__ void start() const {
        for (unsigned piece = 0; piece < STEPS; ++piece) start(piece);
    }
};

__device__ inline void finish_loading() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// Given as a lane's own place and a constant, so that the constant ends up in the instruction.
template <bool TRANSPOSED = false>
__device__ uint4 load_matrices(const void* place, unsigned offset) {
    uint4 m;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(address(place) + offset));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(address(place) + offset));
    return m;
}

// A lane holds two adjacent columns of rows lane / 4 and lane / 4 + 8.
using Fragment = float2[2];

__device__ inline void mma(Fragment& c, uint4 a, unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0].x), "+f"(c[0].y), "+f"(c[1].x), "+f"(c[1].y)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// This warp's quarter of the scores for the 16 keys from `key` on. The copy is started piece by piece,
// because all of it at once would keep the tensor cores waiting behind it.
__device__ inline void score(Shared& s, const uint4 (&queries)[STEPS][2], const Row* tile, unsigned key,
                             RowCopy copy) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned quarter = threadIdx.x / 32 % 4;
    const unsigned half = threadIdx.x / 128;
    Fragment sums[2][2]{};
#pragma unroll
    for (unsigned k = 0; k < STEPS; ++k) {
        const uint4 b = load_matrices(&tile[lane / 16 * 8 + lane % 8][2 * STEPS * quarter + lane / 8 % 2],
                                      key * sizeof(Row) + 32 * k);
        for (unsigned m = 0; m < 2; ++m) {
            mma(sums[m][0], queries[k][m], b.x, b.y);
            mma(sums[m][1], queries[k][m], b.z, b.w);
        }
        copy.start(k);
    }
    for (unsigned eight = 0; eight < 4; ++eight)
        for (unsigned n = 0; n < 2; ++n)
            s.scores[quarter][4 * half + eight][key / 8 + n][lane] = sums[eight / 2][n][eight % 2];
}

// Bit 8 n + i is clear if `row` does not see position first + key + 8 n + i.
template <class Mask>
__device__ unsigned long long visible_bits(const Problem& p, unsigned row, unsigned first, unsigned key) {
    return first + TILE <= p.prefix ? ~0ull : Mask::visible(p, row, first) >> key;
}

template <>
__device__ unsigned long long visible_bits<Dense>(const Problem& p, unsigned row, unsigned first,
                                                  unsigned key) {
    unsigned long long hidden = 0;
    for (unsigned n = 0; n < TILE; n += 8) {
        const unsigned two = *(const unsigned short*)(p.mask_of(row) + first + key + n);
        hidden |= (3ull & ~(two | two >> 7)) << n;
    }
    return ~hidden;
}

// Four lanes a row. True if the output so far must be rescaled.
__device__ inline bool softmax(Shared& s, unsigned long long visible, float scale, Statistics& running) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned warp = threadIdx.x / 32;
    const unsigned row = threadIdx.x / 4;
    float2 scores[TILE / 8];
    for (unsigned n = 0; n < TILE / 8; ++n) {
        scores[n] = s.scores[0][warp][n][lane];
        for (unsigned q = 1; q < 4; ++q) {
            scores[n].x += s.scores[q][warp][n][lane].x;
            scores[n].y += s.scores[q][warp][n][lane].y;
        }
    }
    hide(scores, visible);
    const float rescale = take_top(scores, scale, running);
    if (lane % 4 == 0) s.rescale[row] = rescale;
    for (unsigned n = 0; n < TILE / 8; ++n) s.weights[row][4 * n + lane % 4] = weigh(scores[n], running);
    return rescale != 1;
}

// The values are the keys' latent part, so the same tile serves twice.
__device__ inline void add_values(Fragment (&out)[ROWS / 16][COLUMNS / 8], const Shared& s, const Row* tile,
                                  bool rescale) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned first_chunk = threadIdx.x / 32 * COLUMNS / 8;
    if (rescale) {
#pragma unroll
        for (unsigned eight = 0; eight < ROWS / 8; ++eight) {
            const float factor = s.rescale[8 * eight + lane / 4];
            for (Fragment& f : out[eight / 2]) {
                f[eight % 2].x *= factor;
                f[eight % 2].y *= factor;
            }
        }
    }
#pragma unroll
    for (unsigned k = 0; k < TILE; k += 16) {
        uint4 w[ROWS / 16];
        for (unsigned m = 0; m < ROWS / 16; ++m)
            w[m] = load_matrices(&s.weights[lane % 16][lane / 16 * 4], 16 * m * sizeof(s.weights[0]) + 2 * k);
#pragma unroll
        for (unsigned n = 0; n < COLUMNS / 8; n += 2) {
            const uint4 v =
                load_matrices<true>(&tile[lane % 16][first_chunk + lane / 16], k * sizeof(Row) + 16 * n);
            for (unsigned m = 0; m < ROWS / 16; ++m) {
                mma(out[m][n], w[m], v.x, v.y);
                mma(out[m][n + 1], w[m], v.z, v.w);
            }
        }
    }
}

template <class Mask>
__device__ void attend(const Problem p, uint4* partial, Statistics* statistics) {
    extern __shared__ uint4 memory[];
    Shared& s = *reinterpret_cast<Shared*>(memory);
    const unsigned lane = threadIdx.x % 32;
    const unsigned warp = threadIdx.x / 32;
    const unsigned first_row = blockIdx.x * ROWS;
    const unsigned tiles = tiles_in(p.prefix, p.nodes);
    const unsigned used = min(tiles, gridDim.y);
    if (first_row >= p.rows() || blockIdx.y >= used) return;
    const unsigned begin = blockIdx.y * tiles / used * TILE;
    const unsigned end = (blockIdx.y + 1) * tiles / used * TILE;
    __builtin_assume(begin < end);
    // A tile is filled up with copies of the last row, since a weight of zero times stale bits could be NaN.
    const auto keys = [&](Row* tile, unsigned first, unsigned from_row) {
        const unsigned r = from_row + threadIdx.x / 8;
        return RowCopy{tile + (TILE < ROWS ? r % TILE : r), p.cache_row(min(first + r, p.length() - 1)),
                       first < end && from_row < TILE && (TILE >= 32 || r < TILE)};
    };

    // On their way to registers, the queries borrow everything after the first tile.
    Row* const staged = reinterpret_cast<Row*>(memory) + TILE;
    for (unsigned from_row = 0; from_row < ROWS; from_row += 32) {
        const unsigned r = from_row + threadIdx.x / 8;
        RowCopy{staged + r, p.queries + min(first_row + r, p.rows() - 1) * CHUNKS, true}.start();
        keys(s.tile[0], begin, from_row).start();
    }
    finish_loading();
    uint4 queries[STEPS][2];
    for (unsigned k = 0; k < STEPS; ++k)
        for (unsigned m = 0; m < 2; ++m)
            queries[k][m] =
                load_matrices(&staged[warp / 4 * 32 + lane % 16][warp % 4 * 2 * STEPS + lane / 16],
                              16 * m * sizeof(Row) + 32 * k);

    Fragment out[ROWS / 16][COLUMNS / 8]{};
    Statistics running{LOWEST, 0};
    for (unsigned first = begin, buffer = 0; first < end; first += TILE, buffer ^= 1) {
        const unsigned long long visible =
            visible_bits<Mask>(p, first_row + threadIdx.x / 4, first, lane % 4 * 2);
        finish_loading();  // this tile has landed, and everyone has finished with the other
#pragma unroll
        for (unsigned key = 0; key < TILE; key += 16)
            score(s, queries, s.tile[buffer], key, keys(s.tile[buffer ^ 1], first + TILE, 2 * key));
        __syncthreads();
        const bool rescale = __syncthreads_or(softmax(s, visible, p.scale, running));
        add_values(out, s, s.tile[buffer], rescale);
    }

    leave(running, statistics, threadIdx.x / 4);
#pragma unroll
    for (unsigned eight = 0; eight < ROWS / 8; ++eight) {
        const auto pair = [&](unsigned n) { return to_bf16(out[eight / 2][n][eight % 2]); };
        const unsigned row = 8 * eight + lane / 4;
        if (first_row + row < p.rows()) {
            for (unsigned n = 0; n < COLUMNS / 8; n += 4) {
                const uint4 pairs{pair(n), pair(n + 1), pair(n + 2), pair(n + 3)};
                partial[slot(row) * (LATENT / 8) + 8 * warp + n + lane % 4] = pairs;
            }
        }
    }
}

// The grid is (row blocks, splits, sequences).
#define ATTEND(name, Mask)                                                 \
    extern "C" __global__ void __launch_bounds__(32 * WARPS)               \
        name(PROBLEM_PARAMETERS, uint4* partial, Statistics* statistics) { \
        attend<Mask>(PROBLEM(blockIdx.z), partial, statistics);            \
    }
ATTEND(attend_all, NoMask)
ATTEND(attend_chain, Chain)
ATTEND(attend_tree, Tree)
ATTEND(attend_dense, Dense)
