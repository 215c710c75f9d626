// Causal attention for a pass. A block's job is the queries of one key head, over one split of its pages. The
// pages come through shared memory, a step at a time, so that all the queries share one read of them. Each
// warp has a tile of 16 queries, and one page of each step: its stream.
// A token gets the same bits in any pass, because the stream and split of a page depend on the page alone.
#pragma once
#include "page_attention.cuh"

constexpr unsigned STREAMS = sizeof(Page) <= 16384 ? 4 : 2;  // so that a step fits any card
// The pages in a row that stay in one block, since joining blocks costs more than a few steps.
constexpr unsigned RUN = 12;
static_assert(RUN % STREAMS == 0);
constexpr unsigned JOB_TILES = WIDTH * GROUP / 16 < WARPS / STREAMS ? WIDTH * GROUP / 16 : WARPS / STREAMS;
constexpr unsigned JOB_QUERIES = 16 * JOB_TILES;
constexpr unsigned JOBS_A_SPLIT = (WIDTH * GROUP + JOB_QUERIES - 1) / JOB_QUERIES;
// With half the registers a larger head spills, which costs more than leaving no room for another block.
constexpr unsigned BLOCKS_AN_SM = sizeof(Page) <= 8192 ? 2 : 1;

// The steps that shared memory holds: as many as fit beside a block of a product, and two if they fit at all.
__device__ constexpr unsigned steps_held() {
    constexpr unsigned TAKEN = JOB_TILES * sizeof(QueryTile) + sizeof(Tree) + 1024;
    constexpr unsigned PRODUCT = 3 * WARPS * SLOT_BYTES + 3072;
    constexpr unsigned STEP = STREAMS * sizeof(Page);
    if (TAKEN + PRODUCT + 2 * STEP <= SM_SHARED_BYTES) return (SM_SHARED_BYTES - TAKEN - PRODUCT) / STEP;
    return TAKEN + 2 * STEP <= SM_SHARED_BYTES ? 2 : 1;
}
constexpr unsigned STEPS_HELD = steps_held();

union AttentionMemory {
    struct {
        Page pages[STEPS_HELD][STREAMS];
        QueryTile queries[JOB_TILES];
        Tree tree;
    } read;
    PartialRow of_streams[STREAMS][JOB_QUERIES];  // once all is read
};

static_assert(sizeof(AttentionMemory) + 1024 <= SM_SHARED_BYTES);

struct Partials {
    PartialRow row[KV_HEADS * JOBS_A_SPLIT][SPLITS][JOB_QUERIES];
};

// The whole block starts to copy `count` items, of up to MOST. `place(i)` is where the `i`th 16 bytes go.
template <unsigned MOST, class Item, class Place>
__device__ void start_copy(const Item* from, unsigned count, Place place) {
#pragma unroll
    for (unsigned first = 0; first < MOST * sizeof(Item) / 16; first += THREADS) {
        const unsigned i = first + threadIdx.x % THREADS;
        if (i < count * unsigned(sizeof(Item) / 16))
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                         :
                         : "r"(shared_address(place(i))), "l"(reinterpret_cast<const uint4*>(from) + i)
                         : "memory");
    }
}

template <unsigned MOST, class Item>
__device__ void start_copy_to(Item* to, const Item* from, unsigned count = MOST) {
    start_copy<MOST>(from, count, [&](unsigned i) { return reinterpret_cast<uint4*>(to) + i; });
}

struct Job {
    unsigned head, split, splits;
    unsigned query, queries;  // its first, and how many
    unsigned cached, end;

    __device__ static unsigned splits_of(Pass pass) {
        return min(SPLITS, (pass.cached + pass.count + 32 * RUN - 1) / (32 * RUN));
    }
    __device__ static unsigned count(Pass pass) {
        return KV_HEADS * splits_of(pass) * ((pass.count * GROUP + JOB_QUERIES - 1) / JOB_QUERIES);
    }
    __device__ Job(Pass pass, unsigned index)
        : head(index % KV_HEADS), splits(splits_of(pass)), cached(pass.cached), end(cached + pass.count) {
        split = index / KV_HEADS % splits;
        query = index / KV_HEADS / splits * JOB_QUERIES;
        queries = min(JOB_QUERIES, pass.count * GROUP - query);
    }
    // What the jobs of all its splits have in common.
    __device__ unsigned team() const { return head * JOBS_A_SPLIT + query / JOB_QUERIES; }

    // The first position of a stream's page.
    __device__ unsigned start(unsigned step, unsigned stream = 0) const {
        const unsigned nth = step * STREAMS + stream;
        return 32 * ((nth / RUN * SPLITS + split) * RUN + nth % RUN);
    }

    // Only the slots that earlier passes wrote are used, so this may come before the wait.
    __device__ void fetch_pages(unsigned step, const Pages* cache, Page* to) const {
#pragma unroll
        for (unsigned stream = 0; stream < STREAMS; ++stream)
            if (start(step, stream) < cached)
                start_copy_to<1>(to + stream, &cache[start(step, stream) / 32].of[head]);
    }

    // Asks L2 for the pages of the first run that shared memory has no room for yet.
    __device__ void prefetch_pages(const Pages* cache) const {
        for (unsigned nth = STEPS_HELD * STREAMS + threadIdx.x / 32; nth < RUN; nth += WARPS) {
            if (start(0, nth) >= cached) return;
            const char* page = reinterpret_cast<const char*>(&cache[start(0, nth) / 32].of[head]);
            for (unsigned i = 64 * (threadIdx.x % 32); i < sizeof(Page); i += 64 * 32)
                asm volatile("prefetch.global.L2 [%0];" : : "l"(page + i));
        }
    }

    __device__ void fetch_queries(const Queries& all, QueryTile* tiles) const {
        constexpr unsigned PIECES = HEAD_DIM / 8;
        start_copy<JOB_QUERIES>(&all.row[head][query], queries, [&](unsigned i) {
            const unsigned row = i / (TERMS * PIECES);
            return &tiles[row / 16].piece[i / PIECES % TERMS][i % PIECES / 4][row % 16][i % 4];
        });
    }

    // Stores four columns of a query's result.
    __device__ void finish(unsigned row, unsigned quad, PartialSoftmax w,
                           Vectors<HEADS * HEAD_DIM>& attended) const {
        const unsigned token = (query + row) / GROUP;
        const unsigned column = (head * GROUP + (query + row) % GROUP) * HEAD_DIM + 4 * quad;
        const float scale = __frcp_rn(w.weight);
        float4 y{__fmul_rn(w.sum.x, scale), __fmul_rn(w.sum.y, scale), __fmul_rn(w.sum.z, scale),
                 __fmul_rn(w.sum.w, scale)};
        for (unsigned term = 0; term < TERMS; ++term) {
            const uint2 rounded{take_term(y.x, y.y), take_term(y.z, y.w)};
            reinterpret_cast<uint2*>(attended.at[term][column / 32][token])[column % 32 / 4] = rounded;
        }
    }

    template <class Do>
    __device__ void for_each_quad(Do work) const {
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < queries * (HEAD_DIM / 4); i += THREADS)
            work(i / (HEAD_DIM / 4), i % (HEAD_DIM / 4));
    }
};

// Reads all of a job's pages, and leaves each stream's sums in `memory`. The first steps are on their way.
__device__ inline void read_pages(const Job& job, const Pages* cache, AttentionMemory& memory) {
    const unsigned stream = threadIdx.x / 32 % STREAMS;
    const unsigned row = threadIdx.x / 32 / STREAMS * 16;
    const bool has_queries = row < job.queries;
    WarpAttention attention(memory.read.queries[has_queries ? row / 16 : 0]);
    asm volatile("cp.async.wait_all;" ::: "memory");
#pragma unroll 1
    for (unsigned step = 0; job.start(step) < job.end; ++step) {
        asm volatile("cp.async.wait_group %0;" : : "n"(STEPS_HELD - 1) : "memory");
        __syncthreads();
        Page* pages = memory.read.pages[step % STEPS_HELD];
        const unsigned start = job.start(step, stream);
        if (has_queries && start + 32 <= job.cached)
            attention.add(CachedPage{pages[stream]});
        else if (has_queries)
            attention.add_branches(pages[stream], start, memory.read.tree, job.query + row);
        if (job.start(step + STEPS_HELD) < job.cached) {
            __syncthreads();
            job.fetch_pages(step + STEPS_HELD, cache, pages);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");  // an empty one too, since the wait counts them
    }
    __syncthreads();
    if (has_queries) attention.write(memory.of_streams[stream] + row, job.queries - row);
    __syncthreads();
}

// Tells whether this block is the last of its team to finish. It then sees what the others wrote.
__device__ inline bool is_last(const Job& job, unsigned* tickets) {
    __syncthreads();
    unsigned ticket = ~0u;
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(ticket)
                     : "l"(tickets + job.team()), "r"(job.splits - 1)
                     : "memory");
    return __syncthreads_or(ticket == job.splits - 1);
}

__device__ inline PartialSoftmax joined(const PartialRow (*of_splits)[JOB_QUERIES], unsigned splits,
                                        unsigned row, unsigned quad) {
    constexpr unsigned AT_ONCE = 16;
    PartialSoftmax w;
    for (unsigned first = 0; first < splits; first += AT_ONCE) {
        float4 sums[AT_ONCE];
        float2 tops[AT_ONCE];
#pragma unroll
        for (unsigned k = 0; k < AT_ONCE; ++k) {
            const bool there = first + k < splits;
            sums[k] = there ? __ldcg(&of_splits[first + k][row].sum[quad]) : float4{};
            tops[k] = there ? __ldcg(&of_splits[first + k][row].top_and_weight) : float2{LOWEST, 0};
        }
        w.join(sums, tops);
    }
    return w;
}

// `tickets` has a counter for each team. They are zero at first, and left so.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    attend(const PassTable* next, const Queries* queries, const Pages* cache, const NewRows* new_rows,
           Partials* partials, unsigned* tickets, Vectors<HEADS * HEAD_DIM>* attended) {
    AttentionMemory& memory = *reinterpret_cast<AttentionMemory*>(dynamic_shared);
    let_next_start();
    const Pass pass = next->read();
    if (blockIdx.x >= Job::count(pass)) {
        if (blockIdx.x == 0) wait_for_previous();  // this kernel's end must imply the last one's
        return;                                    // which frees the SM for the next stage's weights
    }
    const Job job(pass, blockIdx.x);
#pragma unroll 1
    for (unsigned step = 0; step < STEPS_HELD; ++step) job.fetch_pages(step, cache, memory.read.pages[step]);
    job.prefetch_pages(cache);
    memory.read.tree.note(*next, pass);
    wait_for_previous();
    job.fetch_queries(*queries, memory.read.queries);
    start_copy_to<WIDTH>(memory.read.tree.new_rows, new_rows->of[job.head], pass.count);
    read_pages(job, cache, memory);

    auto& of_splits = partials->row[job.team()];
    job.for_each_quad([&](unsigned row, unsigned quad) {
        float4 sums[STREAMS];
        float2 tops[STREAMS];
#pragma unroll
        for (unsigned stream = 0; stream < STREAMS; ++stream) {
            sums[stream] = memory.of_streams[stream][row].sum[quad];
            tops[stream] = memory.of_streams[stream][row].top_and_weight;
        }
        PartialSoftmax w;
        w.join(sums, tops);
        if (job.splits == 1) return job.finish(row, quad, w, *attended);
        of_splits[job.split][row].sum[quad] = w.sum;
        if (quad == 0) of_splits[job.split][row].top_and_weight = {w.top, w.weight};
    });
    if (job.splits == 1 || !is_last(job, tickets)) return;
    job.for_each_quad([&](unsigned row, unsigned quad) {
        job.finish(row, quad, joined(of_splits, job.splits, row, quad), *attended);
    });
}
