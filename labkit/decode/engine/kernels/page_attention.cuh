// One warp's 16 queries against a page at a time, all from shared memory. A query gets the same bits on any
// branch of a tree, because each branch sees its keys in the slots that they would have in a line.
#pragma once
#include "labkit/gpu/kernels/cluster.cuh"
#include "softmax.cuh"

struct QueryTile {
    uint4 piece[TERMS][HEAD_DIM / 32][16][4];
};

// A pass's own rows, for one key head.
struct Tree {
    Row rows[WIDTH];
    unsigned char row_at[WIDTH][WIDTH];  // by branch and depth. Past a leaf it is 0
    NewRow new_rows[WIDTH];

    // The whole block notes the tree's shape.
    __device__ void note(const PassTable& table, Pass pass) {
        const unsigned lane = threadIdx.x % 32;
        const Row row = lane < pass.count ? table.row(lane) : Row{};
        if (threadIdx.x < WIDTH) rows[lane] = row;
        for (unsigned branch = threadIdx.x / 32; branch < WIDTH; branch += WARPS) {
            if (lane < WIDTH) row_at[branch][lane] = 0;
            __syncwarp();
            if (row.branches >> branch & 1) row_at[branch][row.position - pass.cached] = lane;
        }
    }
};

// The halves of a word, for the positions `first` and the next, that come before `end`.
__device__ inline unsigned halves_before(unsigned end, unsigned first) {
    if (first + 1 < end) return ~0u;
    return first < end ? 0xFFFFu : 0;
}

// The slot of row `row` of the `j`th eight keys. In this order a lane scores eight slots that adjoin.
__device__ inline unsigned slot_of(unsigned row, unsigned j) { return row / 2 * 8 + 2 * j + row % 2; }

// A page that lies wholly in the cache, so that every query sees all of it.
struct CachedPage {
    const Page& page;

    __device__ const uint4& keys(unsigned term, unsigned panel, unsigned slot) const {
        return page.key[term][panel].piece(slot, threadIdx.x % 4);
    }
    // A lane's eight positions of one dimension.
    __device__ uint4 values(unsigned term, unsigned eight) const {
        const unsigned lane = threadIdx.x % 32;
        return (&page.value[term].piece(lane / 4, lane % 4))[32 * eight];
    }
    __device__ bool visible(unsigned half, unsigned slot) const { return true; }
};

// A page as one branch sees it: the cache's slots, and then the branch's own rows.
struct BranchPage {
    const Page& page;
    const Tree& tree;
    unsigned branch;
    int root;          // the slot of the pass's first row, which is negative if that is on the page before
    unsigned ends[2];  // the slots that each of the lane's two queries sees
    unsigned end;      // the most that any query sees

    __device__ const NewRow& row_in(int slot) const {
        return tree.new_rows[tree.row_at[branch][min(max(slot - root, 0), int(WIDTH) - 1)]];
    }
    __device__ const uint4& keys(unsigned term, unsigned panel, int slot) const {
        const uint4& own = row_in(slot).key[term][4 * panel + threadIdx.x % 4];
        return slot < root ? CachedPage{page}.keys(term, panel, slot) : own;
    }
    __device__ uint4 values(unsigned term, unsigned eight) const {
        const unsigned lane = threadIdx.x % 32;
        const uint4 cached = CachedPage{page}.values(term, eight);
        uint4 own;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(own.x), "=r"(own.y), "=r"(own.z), "=r"(own.w)
                     : "r"(shared_address(&row_in(slot_of(lane % 8, lane / 8)).value[term][eight])));
        // Slots past the end become 0: they may hold anything, and 0 times NaN would be NaN.
        const auto merged = [&](unsigned before, unsigned after, unsigned j) {
            const unsigned slot = lane % 4 * 8 + 2 * j;
            const unsigned old = halves_before(max(root, 0), slot);
            return (before & old) | (after & ~old & halves_before(end, slot));
        };
        return {merged(cached.x, own.x, 0), merged(cached.y, own.y, 1), merged(cached.z, own.z, 2),
                merged(cached.w, own.w, 3)};
    }
    __device__ bool visible(unsigned half, unsigned slot) const { return slot < ends[half]; }
};

// The running sums. A lane has the queries lane / 4 and lane / 4 + 8, which are its two halves.
class WarpAttention {
    const QueryTile& queries;
    float top[2] = {LOWEST, LOWEST}, weight[2] = {};
    float4 sum[HEAD_DIM / 8] = {};

    template <class View>
    __device__ void score(const View& page, float4 (&scores)[4]) const {
        const unsigned lane = threadIdx.x % 32;
#pragma unroll
        for (unsigned i = 0; i < TERMS * HEAD_DIM / 8; ++i) {
            const unsigned j = i % 4;
            const unsigned term = i / 4 % TERMS;
            const unsigned panel = i / 4 / TERMS;
            const uint4 k = page.keys(term, panel, slot_of(lane / 4, j));
#pragma unroll
            for (unsigned other = 0; term + other < TERMS; ++other) {
                const uint4 a = queries.piece[other][panel][lane / 4][lane % 4];
                const uint4 b = queries.piece[other][panel][lane / 4 + 8][lane % 4];
                multiply_add(scores[j], {a.x, b.x, a.y, b.y}, k.x, k.y);
                multiply_add(scores[j], {a.z, b.z, a.w, b.w}, k.z, k.w);
            }
        }
    }

public:
    __device__ explicit WarpAttention(const QueryTile& queries) : queries(queries) {}

    // A query that sees nothing of the page keeps its sums, to the bit.
    template <class View>
    __device__ void add(const View& page) {
        float4 scores[4] = {};
        score(page, scores);

        unsigned p[TERMS][2][4];
        float rescale[2];
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
            float s[8];
            float higher = top[half];
#pragma unroll
            for (unsigned i = 0; i < 8; ++i) {
                const float4 four = scores[i / 2];
                const float raw = half ? (i % 2 ? four.w : four.z) : (i % 2 ? four.y : four.x);
                const bool visible = page.visible(half, threadIdx.x % 4 * 8 + i);
                s[i] = visible ? __fmul_rn(raw, score_scale()) : minus_infinity();
                higher = fmaxf(higher, s[i]);
            }
            for (unsigned lanes = 1; lanes < 4; lanes *= 2)
                higher = fmaxf(higher, __shfl_xor_sync(~0u, higher, lanes));
            rescale[half] = power_of_two(top[half] - higher);
            top[half] = higher;
            weight[half] = __fmul_rn(weight[half], rescale[half]);
#pragma unroll
            for (unsigned j = 0; j < 4; ++j) {
                float a = power_of_two(s[2 * j] - higher);
                float b = power_of_two(s[2 * j + 1] - higher);
                weight[half] += a + b;
                for (unsigned term = 0; term < TERMS; ++term) p[term][half][j] = take_term(a, b);
            }
        }

#pragma unroll
        for (unsigned i = 0; i < TERMS * HEAD_DIM / 8; ++i) {
            const unsigned term = i % TERMS;
            const uint4 v = page.values(term, i / TERMS);
            float4& o = sum[i / TERMS];
            if (term == 0) o = {o.x * rescale[0], o.y * rescale[0], o.z * rescale[1], o.w * rescale[1]};
#pragma unroll
            for (unsigned other = 0; term + other < TERMS; ++other) {
                const auto& q = p[other];
                multiply_add(o, {q[0][0], q[1][0], q[0][1], q[1][1]}, v.x, v.y);
                multiply_add(o, {q[0][2], q[1][2], q[0][3], q[1][3]}, v.z, v.w);
            }
        }
    }

    // Reads a page that the pass adds to, for the queries from `query` on. Each turn takes one branch, and
    // serves all the queries that lie on it.
    __device__ void add_branches(const Page& page, unsigned start, const Tree& tree, unsigned query) {
        const auto row_of = [&](unsigned half) -> const Row& {
            return tree.rows[(query + 8 * half + threadIdx.x % 32 / 4) / GROUP];
        };
        const auto lowest = [](unsigned bits) { return bits & -bits; };
        unsigned waiting[2];
#pragma unroll
        for (unsigned half = 0; half < 2; ++half)
            waiting[half] = row_of(half).position >= start ? row_of(half).branches : 0;
#pragma unroll 1
        while (const unsigned bit = __reduce_max_sync(~0u, max(lowest(waiting[0]), lowest(waiting[1])))) {
            BranchPage view{page, tree, __ffs(bit) - 1u, int(tree.rows[0].position - start)};
#pragma unroll
            for (unsigned half = 0; half < 2; ++half) {
                if (!(waiting[half] & bit)) continue;
                view.ends[half] = row_of(half).position + 1 - start;
                waiting[half] = 0;
            }
            view.end = __reduce_max_sync(~0u, max(view.ends[0], view.ends[1]));
            add(view);
        }
    }

    __device__ void write(PartialRow* rows, unsigned count) {
        const unsigned lane = threadIdx.x % 32;
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
            for (unsigned lanes = 1; lanes < 4; lanes *= 2)
                weight[half] += __shfl_xor_sync(~0u, weight[half], lanes);
            if (8 * half + lane / 4 >= count) continue;
            PartialRow& row = rows[8 * half + lane / 4];
            if (lane % 4 == 0) row.top_and_weight = {top[half], weight[half]};
#pragma unroll
            for (unsigned i = 0; i < HEAD_DIM / 8; ++i)
                reinterpret_cast<float2*>(row.sum)[4 * i + lane % 4] =
                    half ? float2{sum[i].z, sum[i].w} : float2{sum[i].x, sum[i].y};
        }
    }
};
