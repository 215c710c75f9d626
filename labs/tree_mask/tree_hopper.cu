// targets: sm_90a
// The same attention on wgmma, which reads its operands from shared memory. A block is two warp groups:
//   the first   scores a tile, takes the softmax, and sums the left 256 columns of the output
//   the second  gets the weights from the first, sums the right 256, and starts the copies
// Two blocks with the same split may form a cluster. Each then fetches half of every tile, for both.
#include "hopper.cuh"
#include "tree_softmax.cuh"

constexpr unsigned TILE = 64;
constexpr unsigned SQUARES = WIDTH / 64;
constexpr unsigned GROUP = 128;
constexpr unsigned PARTS = 3;
constexpr unsigned IN_PART = SQUARES / PARTS;  // scoring begins once a third of a tile has landed

using Half = Accumulators[4];      // of the output
using Weights = uint4[TILE / 16];  // one thread's part of a tile's

struct Maps {
    TensorMap queries, prefix_rows, node_rows;
};

struct Shared {
    Square queries[SQUARES], tile[2][SQUARES];
    uint4 weights[TILE / 16][GROUP];  // from each thread of the first group to its twin in the second
    float2 rescale[GROUP];
    Barrier landed[2][PARTS], used[2];
    // bar.sync would hold up both groups, and racecheck cannot follow bar.arrive.
    Barrier weights_written, weights_read;
};
static_assert(sizeof(Shared) <= 227 * 1024);  // all that a block may have, and what the host asks for

// A copy reads one array, so the nodes have a tile of their own.
__device__ inline unsigned tiles_in(unsigned prefix, unsigned) { return (prefix + TILE - 1) / TILE + 1; }

// A short tile is moved back until it ends where its array does, since a weight of zero times stale bits
// could be NaN.
struct Tile {
    bool of_nodes;
    unsigned first, moved;

    __device__ Tile(const Problem& p, unsigned number)
        : of_nodes(number * TILE >= p.prefix),
          first(of_nodes ? 0 : number * TILE),
          moved(TILE - min(TILE, of_nodes ? p.nodes : p.prefix - first)) {}
};

// What one row sees. `prefetch` comes before a tile's scores and `bits` after, so no load is waited for.
template <class Mask>
struct RowMask {
    unsigned long long nodes;

    __device__ RowMask(const Problem& p, unsigned row) : nodes(Mask::visible(p, row, p.prefix)) {}
    __device__ void prefetch(Tile) {}
    __device__ unsigned long long bits(Tile tile) const { return tile.of_nodes ? nodes : ~0ull; }
};

// Each of a row's four lanes reads 16 of its bytes.
template <>
struct RowMask<Dense> {
    const char* mine;
    unsigned nodes = 0;
    uint4 bytes{};

    __device__ RowMask(const Problem& p, unsigned row) : mine(p.mask_of(row) + threadIdx.x % 4 * 16) {
        for (unsigned i = 0; i < 16; ++i)
            if (threadIdx.x % 4 * 16 + i < p.nodes) nodes |= mine[p.prefix + i] << i;
    }
    __device__ void prefetch(Tile tile) { bytes = *reinterpret_cast<const uint4*>(mine + tile.first); }
    __device__ unsigned long long bits(Tile tile) const {
        const auto four = [](unsigned word) { return word * 0x01020408 >> 24; };
        const unsigned sixteen =
            tile.of_nodes ? nodes
                          : four(bytes.x) | four(bytes.y) << 4 | four(bytes.z) << 8 | four(bytes.w) << 12;
        unsigned long long all = (unsigned long long)sixteen << threadIdx.x % 4 * 16;
        all |= __shfl_xor_sync(~0u, all, 1);
        return all | __shfl_xor_sync(~0u, all, 2);
    }
};

// One block's run of tiles. Step i uses buffer i % 2, for the i / 2-th time.
struct Split {
    Shared& s;
    const Problem& p;
    const Maps& maps;
    unsigned first_tile, steps, blocks;  // in the cluster
    bool evict_first;                    // whether L2 should drop the tiles before anything else

    __device__ unsigned row(unsigned half) const {
        return threadIdx.x % GROUP / 32 * 16 + 8 * half + threadIdx.x % 32 / 4;
    }

    // By one thread. The queries come with the first tile.
    __device__ void fetch(unsigned step) const {
        const Tile tile(p, first_tile + step);
        const TensorMap& map = tile.of_nodes ? maps.node_rows : maps.prefix_rows;
        const unsigned plane = tile.of_nodes || !p.shares_prefix ? blockIdx.z : 0;
#pragma unroll
        for (unsigned i = 0; i < SQUARES; ++i) {
            Barrier& landed = s.landed[step % 2][i / IN_PART];
            if (i % IN_PART == 0) landed.expect((step ? 1 : 2) * IN_PART * sizeof(Square));
            if (!step)
                copy(s.queries[i], maps.queries, 64 * i, blockIdx.x * ROWS, blockIdx.z, landed,
                     l2_policy(false));
            if (blocks == 1 || (i + step) % 2 == blockIdx.x % 2)
                copy(s.tile[step % 2][i], map, 64 * i, tile.first - tile.moved, plane, landed,
                     l2_policy(evict_first), blocks > 1);
        }
    }

    __device__ void score(Accumulators& scores, unsigned step) const {
#pragma unroll
        for (unsigned k = 0; k < 4 * SQUARES; ++k) {
            if (k % (4 * IN_PART) == 0) {
                s.landed[step % 2][k / 4 / IN_PART].wait(step / 2);
                wgmma_fence();
            }
            const unsigned offset = k / 4 * sizeof(Square) + k % 4 * 32;
            rows_times_rows(scores, descriptor(s.queries[0], offset), descriptor(s.tile[step % 2][0], offset),
                            k);
        }
        wgmma_commit_and_wait();
        fence_registers(scores);
    }

    __device__ static void rescale(Half& out, float2 by) {
        if (__any_sync(~0u, by.x != 1 || by.y != 1)) {
            for (Accumulators& sums : out) {
                for (unsigned n = 0; n < 8; ++n) {
                    sums[0][n].x *= by.x;
                    sums[0][n].y *= by.x;
                    sums[1][n].x *= by.y;
                    sums[1][n].y *= by.y;
                }
            }
        }
        for (Accumulators& sums : out) fence_registers(sums);
    }

    // The values are the keys' latent part, so the same tile serves twice. Then its buffer is free.
    __device__ void add_values(Half& out, const Weights& weights, unsigned step, unsigned group) const {
        wgmma_fence();
#pragma unroll
        for (unsigned k = 0; k < TILE / 16; ++k) {
            for (unsigned i = 0; i < 4; ++i) {
                const unsigned offset = i * sizeof(Square) + 16 * 128 * k;
                registers_times_columns(out[i], weights[k], descriptor(s.tile[step % 2][4 * group], offset));
            }
        }
        wgmma_commit_and_wait();
        for (Accumulators& sums : out) fence_registers(sums);
        if (step + 2 < steps && threadIdx.x % 32 < blocks) s.used[step % 2].arrive_in(threadIdx.x % 32);
    }

    template <class Mask>
    __device__ void lead(Half& out, Statistics* statistics) const {
        RowMask<Mask> masks[]{{p, blockIdx.x * ROWS + row(0)}, {p, blockIdx.x * ROWS + row(1)}};
        Statistics running[]{{LOWEST, 0}, {LOWEST, 0}};
        for (unsigned step = 0; step < steps; ++step) {
            const Tile tile(p, first_tile + step);
            Accumulators scores;
            for (auto& each : masks) each.prefetch(tile);
            score(scores, step);
            for (unsigned half = 0; half < 2; ++half) {
                const unsigned long long seen = masks[half].bits(tile) << tile.moved;
                if (seen != ~0ull) hide(scores[half], seen >> threadIdx.x % 4 * 2);
            }
            const float2 by{take_top(scores[0], p.scale, running[0]),
                            take_top(scores[1], p.scale, running[1])};
            rescale(out, by);
            if (step) s.weights_read.wait(step - 1);
            s.rescale[threadIdx.x] = by;
            Weights weights;
#pragma unroll
            for (unsigned k = 0; k < TILE / 16; ++k) {
                const auto pair = [&](unsigned half, unsigned n) {
                    return weigh(scores[half][2 * k + n], running[half]);
                };
                weights[k] = {pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)};
                s.weights[k][threadIdx.x] = weights[k];
            }
            s.weights_written.arrive();
            add_values(out, weights, step, 0);
        }
        for (unsigned half = 0; half < 2; ++half) leave(running[half], statistics, row(half));
    }

    __device__ void follow(Half& out) const {
        if (threadIdx.x == GROUP)
            for (unsigned step = 0; step < min(steps, 2); ++step) fetch(step);
        for (unsigned step = 0; step < steps; ++step) {
            __syncwarp();
            s.weights_written.wait(step);
            Weights weights;
            for (unsigned k = 0; k < TILE / 16; ++k) weights[k] = s.weights[k][threadIdx.x - GROUP];
            rescale(out, s.rescale[threadIdx.x - GROUP]);
            add_values(out, weights, step, 1);
            s.weights_read.arrive();
            if (threadIdx.x == GROUP && step + 2 < steps) {
                s.used[step % 2].wait(step / 2);
                fetch(step + 2);
            }
        }
    }
};

template <class Mask>
__device__ void attend(const Problem p, const Maps& maps, bool evict_first, uint4* partial,
                       Statistics* statistics) {
    extern __shared__ Square memory[];
    Shared& s = *reinterpret_cast<Shared*>(memory);
    const unsigned blocks = __clusterSizeInBlocks();
    const unsigned group = __shfl_sync(~0u, threadIdx.x / GROUP, 0);
    let_next_start();
    if (threadIdx.x < 3) asm volatile("prefetch.tensormap [%0];" : : "l"(&maps.queries + threadIdx.x));
    if (threadIdx.x == GROUP) {
        for (unsigned buffer = 0; buffer < 2; ++buffer) {
            for (Barrier& part : s.landed[buffer]) part.init(1);
            s.used[buffer].init(8 * blocks);  // each warp of the cluster
        }
        s.weights_written.init(GROUP);
        s.weights_read.init(GROUP);
        asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
    }
    if (blocks > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    __syncthreads();

    // A block with no rows stays for its partner's sake.
    const unsigned tiles = tiles_in(p.prefix, p.nodes);
    const unsigned used = min(tiles, gridDim.y);
    if ((blockIdx.x - cluster_rank()) * ROWS >= p.rows() || blockIdx.y >= used) return;
    const unsigned begin = blockIdx.y * tiles / used;
    const unsigned end = (blockIdx.y + 1) * tiles / used;
    const Split split{s, p, maps, begin, end - begin, blocks, evict_first};
    Half out{};
    if (group == 0)
        split.lead<Mask>(out, statistics);
    else
        split.follow(out);

#pragma unroll
    for (unsigned half = 0; half < 2; ++half) {
        if (blockIdx.x * ROWS + split.row(half) >= p.rows()) continue;
        uint4* const mine = partial + slot(split.row(half)) * (LATENT / 8) + 32 * group + threadIdx.x % 4;
#pragma unroll
        for (unsigned n = 0; n < 32; n += 4) {
            const float2* sums = out[n / 8][half] + n % 8;
            mine[n] = {to_bf16(sums[0]), to_bf16(sums[1]), to_bf16(sums[2]), to_bf16(sums[3])};
        }
    }
}

#define ATTEND(name, Mask)                                                                                  \
    extern "C" __global__ void __launch_bounds__(2 * GROUP, 1)                                              \
        name(PROBLEM_PARAMETERS, uint4* partial, Statistics* statistics, const __grid_constant__ Maps maps, \
             bool evict_first) {                                                                            \
        attend<Mask>(PROBLEM(blockIdx.z), maps, evict_first, partial, statistics);                          \
    }
ATTEND(attend_all, NoMask)
ATTEND(attend_chain, Chain)
ATTEND(attend_tree, Tree)
ATTEND(attend_dense, Dense)
