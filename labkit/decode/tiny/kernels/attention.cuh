// One query against one head's cache, by one block. Eight lanes share a position, and the softmax is online.
#pragma once
#include "model.cuh"

constexpr unsigned GROUPS = THREADS / 8, QUADS = HEAD_DIM / 32;  // a lane has QUADS float4s of each vector
constexpr unsigned DEPTH = QUADS == 1 ? 3 : 1;                   // positions that a group has in flight

struct Fragment {
    float4 quad[QUADS];
};

__device__ inline Fragment fragment_of(const float4* vector) {
    Fragment fragment;
    for (unsigned i = 0; i < QUADS; ++i) fragment.quad[i] = vector[8 * i + threadIdx.x % 8];
    return fragment;
}

struct Batch {
    Fragment key[DEPTH], value[DEPTH];
};

__device__ inline unsigned position_in(unsigned start, unsigned d) {
    return start + d * GROUPS + threadIdx.x / 8;
}

// The cached positions from `start` on. They do not depend on the query, so ask for them before it arrives.
__device__ inline Batch fetch(const Slot* cache, unsigned start, unsigned cached) {
    Batch batch{};
    const Slot* mine = cache + position_in(start, 0);
    for (unsigned d = 0; d < DEPTH; ++d)
        if (position_in(start, d) < cached) {
            batch.key[d] = fragment_of(mine[d * GROUPS].key);
            batch.value[d] = fragment_of(mine[d * GROUPS].value);
        }
    return batch;
}

__device__ inline float score(const Fragment& query, const Fragment& key) {
    float sum = 0;
    for (unsigned i = 0; i < QUADS; ++i) {
        const float4 q = query.quad[i], k = key.quad[i];
        sum += fmaf(q.x, k.x, q.y * k.y) + fmaf(q.z, k.z, q.w * k.w);
    }
    for (unsigned lanes = 1; lanes < 8; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    return sum;
}

// 2 to the power of a score's distance below the best one.
__device__ inline float weight(float score, float top) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"((score - top) * SCORE_SCALE));
    return power;
}

// A softmax-weighted sum under way: the best score so far, and the weights and values relative to it.
struct OnlineSoftmax {
    float top, total;
    Fragment sum;

    __device__ void raise(float new_top) {
        const float w = weight(top, new_top);
        top = new_top;
        total *= w;
        for (float4& s : sum.quad) s = {s.x * w, s.y * w, s.z * w, s.w * w};
    }
    __device__ void add(float w, const Fragment& value) {
        total += w;
        for (unsigned i = 0; i < QUADS; ++i) {
            const float4 s = sum.quad[i], v = value.quad[i];
            sum.quad[i] = {fmaf(w, v.x, s.x), fmaf(w, v.y, s.y), fmaf(w, v.z, s.z), fmaf(w, v.w, s.w)};
        }
    }
};

struct AttentionScratch {
    alignas(16) float qkv[3 * HEAD_DIM];  // the query, then the newest position's key and value
    float4 sum[WARPS][HEAD_DIM / 4];
    float top[WARPS], total[WARPS];

    __device__ float4 quad(unsigned i) const {
        return {qkv[4 * i], qkv[4 * i + 1], qkv[4 * i + 2], qkv[4 * i + 3]};
    }
    __device__ Fragment fragment(unsigned vector) const {
        Fragment fragment;
        for (unsigned i = 0; i < QUADS; ++i)
            fragment.quad[i] = quad(vector * HEAD_DIM / 4 + 8 * i + threadIdx.x % 8);
        return fragment;
    }
};

__device__ inline float across_groups(float value) {
    value += __shfl_xor_sync(~0u, value, 8);
    return value + __shfl_xor_sync(~0u, value, 16);
}

// Takes s.qkv, and `batch` = fetch(cache, 0, cached). Synchronise before reading `out`.
__device__ inline void attend(const Slot* cache, unsigned cached, Batch batch, AttentionScratch& s,
                              Vector<HEAD_DIM>& out) {
    const Fragment query = s.fragment(0);
    OnlineSoftmax running{
        -3e38f};  // finite, so that a warp which sees no position never subtracts infinities
    for (unsigned start = 0;; start += DEPTH * GROUPS) {
        const bool last = start + DEPTH * GROUPS > cached;
        Batch next;
        if (!last) next = fetch(cache, start + DEPTH * GROUPS, cached);
        float scores[DEPTH], top = running.top;
        for (unsigned d = 0; d < DEPTH; ++d) {
            const unsigned at = position_in(start, d);
            if (at == cached) {
                batch.key[d] = s.fragment(1);
                batch.value[d] = s.fragment(2);
            }
            const float found = score(query, batch.key[d]);
            const bool visible = at <= cached;
            scores[d] = visible ? found : __int_as_float(0xFF800000);
            top = fmaxf(top, scores[d]);
        }
        top = fmaxf(top, __shfl_xor_sync(~0u, top, 8));
        running.raise(fmaxf(top, __shfl_xor_sync(~0u, top, 16)));  // a warp's groups share one maximum
        for (unsigned d = 0; d < DEPTH; ++d) running.add(weight(scores[d], running.top), batch.value[d]);
        if (last) break;
        batch = next;
    }

    const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const float total = across_groups(running.total);
    for (unsigned i = 0; i < QUADS; ++i) {
        const float4 mine = running.sum.quad[i];
        const float4 sum = {across_groups(mine.x), across_groups(mine.y), across_groups(mine.z),
                            across_groups(mine.w)};
        if (lane < 8) s.sum[warp][8 * i + lane] = sum;
    }
    if (lane == 0) {
        s.top[warp] = running.top;
        s.total[warp] = total;
    }
    __syncthreads();

    if (threadIdx.x < HEAD_DIM) {
        float top = s.top[0];
        float sum = 0;
        float weights = 0;
        for (unsigned w = 1; w < WARPS; ++w) top = fmaxf(top, s.top[w]);
        for (unsigned w = 0; w < WARPS; ++w) {
            sum = fmaf(weight(s.top[w], top), reinterpret_cast<const float*>(s.sum[w])[threadIdx.x], sum);
            weights = fmaf(weight(s.top[w], top), s.total[w], weights);
        }
        out.set(threadIdx.x, __fdividef(sum, weights));
    }
}
