// Causal flash attention for a chunk, from the cache's own pages. A job is 128 queries of one key head, over
// one split of the keys. Its queries go by token, and then by head of the group, so that they share each
// copy.
#pragma once
#include "chunk.cuh"
#include "softmax.cuh"

constexpr unsigned JOB_QUERIES = 16 * CONSUMERS / 32;
constexpr unsigned STEP_PAGES = WGMMA ? 4 : 2;  // whose scores fit the registers
constexpr unsigned STEP_KEYS = 32 * STEP_PAGES;

struct KeysAndValues {
    Panel<STEP_KEYS> keys[HEAD_DIM / 32];
    Panel<HEAD_DIM> values[STEP_PAGES];
};
using KeyStages = Pipeline<KeysAndValues>;

struct QueryJob {
    unsigned head, query, split;  // its first query
    unsigned step, end;           // its first step, and the one after its last
};

// Later queries see more keys, so they go first. Blocks take turns forwards and then backwards, which evens
// out.
template <class Do>
__device__ void for_each_query_job(const Chunk& chunk, Do work) {
    const unsigned tiles = (chunk.count * GROUP + JOB_QUERIES - 1) / JOB_QUERIES;
    const unsigned splits = chunk.key_splits;
#pragma unroll 1
    for (unsigned turn = 0;; ++turn) {
        const unsigned i = turn * gridDim.x + (turn % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        if (i >= KV_HEADS * splits * tiles) return;
        const unsigned split = i / KV_HEADS % splits;
        const unsigned query = (tiles - 1 - i / KV_HEADS / splits) * JOB_QUERIES;
        const unsigned last_token = min((query + JOB_QUERIES - 1) / GROUP, chunk.count - 1);
        const unsigned steps = (chunk.cached + last_token) / STEP_KEYS + 1;
        work(QueryJob{i % KV_HEADS, query, split, split * steps / splits, (split + 1) * steps / splits});
    }
}

// Where the splits leave their shares for `join_splits`.
__device__ inline unsigned partial_at(const Chunk& chunk, unsigned token, unsigned head, unsigned split) {
    return (token * HEADS + head) * chunk.key_splits + split;
}

// One warp's 16 queries. A lane has the queries lane / 4 and lane / 4 + 8, which are its two halves.
class FlashAttention {
    Operands query[HEAD_DIM / 32][1];
    Sums<STEP_KEYS> scores[1];
    Operands weights[STEP_PAGES][1];
    Sums<HEAD_DIM> sums[1] = {};
    float top[2] = {LOWEST, LOWEST}, weight[2] = {};
    unsigned token[2], head[2];

    __device__ static float& element(float4& four, unsigned half, unsigned i) {
        return half ? (i ? four.w : four.z) : (i ? four.y : four.x);
    }

public:
    __device__ FlashAttention(const QueryJob& job, unsigned count, const TokenQueries* queries) {
        const unsigned lane = threadIdx.x % 32;
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
            const unsigned mine = job.query + threadIdx.x / 32 * 16 + 8 * half + lane / 4;
            token[half] = mine / GROUP;
            head[half] = job.head * GROUP + mine % GROUP;
        }
        const auto load = [&](unsigned half, unsigned i) {
            return __ldcg(&queries[min(token[half], count - 1)].pairs[head[half]][i / 2 + lane % 4]);
        };
        const auto sixteen = [&](unsigned i) {
            return uint4{load(0, i), load(1, i), load(0, i + 8), load(1, i + 8)};
        };
#pragma unroll
        for (unsigned panel = 0; panel < HEAD_DIM / 32; ++panel)
            query[panel][0] = {sixteen(32 * panel), sixteen(32 * panel + 16)};
    }

    __device__ void start_scores(const KeysAndValues& stage) {
        multiply<false>(scores, query[0], stage.keys[0]);
#pragma unroll
        for (unsigned panel = 1; panel < HEAD_DIM / 32; ++panel)
            multiply(scores, query[panel], stage.keys[panel]);
    }

    __device__ void start_sums(const KeysAndValues& stage) {
#pragma unroll
        for (unsigned page = 0; page < STEP_PAGES; ++page) multiply(sums, weights[page], stage.values[page]);
    }

    __device__ void finish_products() {
        commit_products();
        wait_for_products();
        scores[0].fence();
        sums[0].fence();
    }

    // Hides the keys that come after each query. The step's first key is `ahead` of the chunk's first token.
    __device__ void hide_later_keys(int ahead) {
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
            const int last_seen = int(token[half]) - ahead - int(threadIdx.x % 4 * 2);
#pragma unroll
            for (int key = 0; key < STEP_KEYS; key += key % 2 ? 7 : 1)
                if (key > last_seen) element(scores[0].of[key / 8], half, key % 2) = minus_infinity();
        }
    }

    // Turns the scores into weights, and scales what has been summed so far to match.
    __device__ void softmax() {
        float4(&s)[STEP_KEYS / 8] = scores[0].of;
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
            float highest = minus_infinity();
#pragma unroll
            for (float4& four : s)
                highest = fmaxf(highest, fmaxf(element(four, half, 0), element(four, half, 1)));
            for (unsigned lanes = 1; lanes < 4; lanes *= 2)
                highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, lanes));
            const float higher = fmaxf(top[half], highest * score_scale());
            const float rescale = power_of_two(top[half] - higher);
            top[half] = higher;
            weight[half] *= rescale;
#pragma unroll
            for (float4& four : sums[0].of) {
                element(four, half, 0) *= rescale;
                element(four, half, 1) *= rescale;
            }
#pragma unroll
            for (unsigned i = 0; i < STEP_KEYS / 4; ++i) {
                float& score = element(s[i / 2], half, i % 2);
                score = power_of_two(fmaf(score, score_scale(), -higher));
                weight[half] += score;
            }
        }
        const auto sixteen = [](float4 a, float4 b) {
            return uint4{round_pair(a.x, a.y), round_pair(a.z, a.w), round_pair(b.x, b.y),
                         round_pair(b.z, b.w)};
        };
#pragma unroll
        for (unsigned page = 0; page < STEP_PAGES; ++page)
            weights[page][0] = {sixteen(s[4 * page], s[4 * page + 1]),
                                sixteen(s[4 * page + 2], s[4 * page + 3])};
    }

    __device__ void write(const Chunk& chunk, unsigned split, PartialRow* partials,
                          Slab<HEADS * HEAD_DIM>* attended) {
        const unsigned t = threadIdx.x % 4;
#pragma unroll
        for (unsigned half = 0; half < 2; ++half) {
            for (unsigned lanes = 1; lanes < 4; lanes *= 2)
                weight[half] += __shfl_xor_sync(~0u, weight[half], lanes);
            if (token[half] >= chunk.count) continue;
            const auto pair = [&](unsigned j) {
                return float2{element(sums[0].of[j], half, 0), element(sums[0].of[j], half, 1)};
            };
            if (chunk.key_splits > 1) {
                PartialRow& row = partials[partial_at(chunk, token[half], head[half], split)];
                if (t == 0) row.top_and_weight = {top[half], weight[half]};
#pragma unroll
                for (unsigned j = 0; j < HEAD_DIM / 8; ++j)
                    reinterpret_cast<float2*>(row.sum)[4 * j + t] = pair(j);
                continue;
            }
            const float scale = __frcp_rn(weight[half]);
            const auto rounded = [&](unsigned j) { return round_pair(pair(j).x * scale, pair(j).y * scale); };
#pragma unroll
            for (unsigned j = 0; j < HEAD_DIM / 8;
                 j += 4) {  // at their shuffled places, a lane's eight are adjacent
                unsigned& first = pair_in(attended, token[half], head[half] * HEAD_DIM + 8 * j + 8 * t);
                reinterpret_cast<uint4&>(first) = {rounded(j), rounded(j + 1), rounded(j + 2),
                                                   rounded(j + 3)};
            }
        }
    }
};

__device__ inline void copy_pages(KeysAndValues& stage, const Pages* cache, unsigned head, unsigned first,
                                  unsigned last, Barrier& full) {
#pragma unroll
    for (unsigned i = 0; i < STEP_PAGES; ++i) {
        const Page& page = cache[min(first + i, last)].of[head];  // a page that repeats is hidden
#pragma unroll
        for (unsigned panel = 0; panel < HEAD_DIM / 32; ++panel)
            start_copy<sizeof(Panel<32>)>(stage.keys[panel].pieces[32 * i], &page.key[0][panel], full);
        start_copy<sizeof(Panel<HEAD_DIM>)>(&stage.values[i], page.value, full);
    }
}

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS, 1)
    attend(const Chunk* opened, const TokenQueries* queries, const Pages* cache, PartialRow* partials,
           Slab<HEADS * HEAD_DIM>* attended) {
    const Chunk chunk = *opened;
    const auto produce = [&](KeyStages& stages) {
        const unsigned last_page = (chunk.cached + chunk.count - 1) / 32;
        for_each_query_job(chunk, [&](const QueryJob& job) {
#pragma unroll 1
            for (unsigned step = job.step; step < job.end; ++step)
                stages.fill([&](KeysAndValues& stage, Barrier& full) {
                    copy_pages(stage, cache, job.head, step * STEP_PAGES, last_page, full);
                });
        });
    };
    // One step's sums and the next one's scores start together. Meanwhile the other four warps do their
    // softmax.
    const auto consume = [&](KeyStages& stages) {
        for_each_query_job(chunk, [&](const QueryJob& job) {
            FlashAttention attention(job, chunk.count, queries);
            const auto weigh = [&](unsigned step) {
                const int ahead = step * STEP_KEYS - chunk.cached;
                if (ahead + int(STEP_KEYS) - 1 > int(job.query / GROUP)) attention.hide_later_keys(ahead);
                attention.softmax();
            };
            const KeysAndValues* stage = &stages.acquire();
            begin_products();
            attention.start_scores(*stage);
            attention.finish_products();
#pragma unroll 1
            for (unsigned step = job.step; step + 1 < job.end; ++step) {
                weigh(step);
                const KeysAndValues* next = &stages.acquire();
                begin_products();
                attention.start_sums(*stage);
                attention.start_scores(*next);
                attention.finish_products();
                stages.release();
                stage = next;
            }
            weigh(job.end - 1);
            begin_products();
            attention.start_sums(*stage);
            attention.finish_products();
            stages.release();
            attention.write(chunk, job.split, partials, attended);
        });
    };
    KeyStages::run(produce, consume);
}

// A thread joins four dimensions of one query.
extern "C" __global__ void __launch_bounds__(THREADS)
    join_splits(const Chunk* opened, const PartialRow* partials, Slab<HEADS * HEAD_DIM>* attended) {
    const Chunk chunk = *opened;
    const unsigned quads = chunk.key_splits > 1 ? chunk.count * HEADS * HEAD_DIM / 4 : 0;
    let_next_start();
    wait_for_previous();
    for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < quads; i += gridDim.x * THREADS) {
        const unsigned token = 4 * i / (HEADS * HEAD_DIM);
        const unsigned column = 4 * i % (HEADS * HEAD_DIM);
        const PartialRow* rows = partials + partial_at(chunk, token, column / HEAD_DIM, 0);
        PartialSoftmax all;
#pragma unroll 4
        for (unsigned split = 0; split < chunk.key_splits; ++split)
            all.join({__ldcg(&rows[split].sum[column % HEAD_DIM / 4])},
                     {__ldcg(&rows[split].top_and_weight)});
        const float scale = __frcp_rn(all.weight);
        pair_in(attended, token, shuffled(column)) = round_pair(all.sum.x * scale, all.sum.y * scale);
        pair_in(attended, token, shuffled(column + 2)) = round_pair(all.sum.z * scale, all.sum.w * scale);
    }
}
