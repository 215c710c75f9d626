// Exact top-k and top-p sampling by one block, with no sort.
// Both keep the tokens whose key is above some floor, and the draw is the best noisy score among those.
// Top-k finds its floor by counting. Top-p never finds its own: it only asks whether the draw lies above it.
#pragma once
#include "labkit/gpu/kernels/argmax.cuh"
#include "philox.cuh"

constexpr unsigned SHORTLIST = 1024;
using Mass = unsigned long long;  // in fixed point, so that a sum does not depend on its order

__device__ inline float score_in(Key key) {
    const unsigned rank = key >> 32;
    return __uint_as_float(rank >> 31 ? rank ^ 0x80000000u : ~rank);
}

__device__ inline Mass block_sum(Mass mine) {
    __shared__ Mass of_warp[32];
    for (unsigned lanes = 1; lanes < 32; lanes *= 2) mine += __shfl_xor_sync(~0u, mine, lanes);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = mine;
    __syncthreads();
    Mass sum = 0;
#pragma unroll 1
    for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) sum += of_warp[warp];
    return sum;
}

// Three sets of keys. `each(visit)` calls `visit(key)` on this thread's share of one.
struct OneEach {
    Key mine;
    template <class Visit>
    __device__ void each(Visit visit) const {
        visit(mine);
    }
};

// `load(quad)` gives a Four.
template <class Load>
struct Allowed {
    unsigned quads;
    Load load;

    template <unsigned IN_FLIGHT, class Visit>
    __device__ void each(Visit visit) const {
#pragma unroll 1
        for (unsigned first = threadIdx.x; first < quads; first += IN_FLIGHT * blockDim.x) {
            Four fours[IN_FLIGHT];
#pragma unroll
            for (unsigned k = 0; k < IN_FLIGHT; ++k) fours[k] = load(min(first + k * blockDim.x, quads - 1));
#pragma unroll
            for (unsigned i = 0; i < 4 * IN_FLIGHT; ++i)
                if (first + i / 4 * blockDim.x < quads) visit(fours[i / 4].key(i % 4));
        }
    }
};

template <class All>
struct Kept {
    All all;
    const Key* shortlist;  // it holds every key that reaches the floor, unless too many did
    unsigned listed;
    Key floor;

    template <unsigned IN_FLIGHT = 1, class Visit>
    __device__ void each(Visit visit) const {
        const auto if_kept = [&](Key key) {
            if (key >= floor) visit(key);
        };
        if (listed > SHORTLIST) {
            all.template each<IN_FLIGHT>(if_kept);
            return;
        }
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < listed; i += blockDim.x) if_kept(shortlist[i]);
    }
};

// A floor that exactly k keys reach, found a byte at a time; the lowest floor if there are fewer.
template <class Keys>
__device__ Key floor_of_best(unsigned k, const Keys& keys) {
    __shared__ unsigned bins[256];
    const unsigned lane = threadIdx.x % 32;
    Key floor = 0;
#pragma unroll 1
    for (int shift = 56; shift >= 0; shift -= 8) {
        __syncthreads();
        for (unsigned i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
        __syncthreads();
        keys.each([&](Key key) {
            if (key > NOTHING && (key ^ floor) >> shift < 256) atomicAdd(&bins[key >> shift & 255], 1);
        });
        __syncthreads();
        // Every warp walks down the bins for itself: first eight to a lane, and then one by one.
        unsigned mine = 0;
        for (unsigned i = 0; i < 8; ++i) mine += bins[255 - 8 * lane - i];
        unsigned so_far = mine;
        for (unsigned lanes = 1; lanes < 32; lanes *= 2) {
            const unsigned higher = __shfl_up_sync(~0u, so_far, lanes);
            if (lane >= lanes) so_far += higher;
        }
        const unsigned whole = __popc(__ballot_sync(~0u, so_far < k));
        if (whole == 32) return NOTHING + 1;
        k -= __shfl_sync(~0u, so_far - mine, whole);
        unsigned digit = 255 - 8 * whole;
#pragma unroll 1
        for (; bins[digit] < k; --digit) k -= bins[digit];
        floor |= Key(digit) << shift;
        if (bins[digit] == k) break;
    }
    return max(floor, NOTHING + 1);
}

// The draw from the top_k best tokens (0: all), and then from the fewest of those whose probability reaches
// top_p. `token` is the draw from all of them. `load` and `logit_of` add no noise. Every thread gets the
// result. IN_FLIGHT is how many loads a thread makes at once in the scans that every draw needs.
template <unsigned IN_FLIGHT, class Load, class Logit>
__device__ int truncated_draw(int token, unsigned top_k, float top_p, Noise noise, unsigned quads, Load load,
                              Logit logit_of) {
    __shared__ Key shortlist[SHORTLIST];
    __shared__ unsigned listed;
    if (token < 0) return token;
    Kept<Allowed<Load>> kept{{quads, load}, shortlist, SHORTLIST + 1, NOTHING + 1};
    Key mine = NOTHING;
    Key& floor = kept.floor;
    kept.all.template each<IN_FLIGHT>([&](Key key) { mine = max(mine, key); });
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();
    const float top = score_in(block_best(mine));

    if (top_k) {
        // The k best of the threads' own bests set a floor that few tokens reach: those fit shared memory.
        floor = floor_of_best(top_k, OneEach{mine});
        kept.all.template each<IN_FLIGHT>([&](Key key) {
            if (key < floor) return;
            const unsigned at = atomicAdd(&listed, 1);
            if (at < SHORTLIST) shortlist[at] = key;
        });
        __syncthreads();
        kept.listed = listed;
        floor = max(floor, floor_of_best(top_k, kept));
    }

    // Each round raises the floor past a token, so this ends. A round's draw stands with a probability of
    // top_p or more.
    Mass total = 0;
#pragma unroll 1
    for (;;) {
        const Key drawn = candidate(logit_of(token), token);
        if (drawn >= floor) {
            if (top_p >= 1) return token;
            Mass above = 0, all = 0;
            kept.template each<(IN_FLIGHT + 1) / 2>([&](Key key) {
                const float score = score_in(key);
                const float relative = score == top ? 1 : __expf((score - top) / noise.temperature);
                const Mass mass = Mass(0x1p36f * relative);
                all += mass;
                above += key > drawn ? mass : 0;
            });
            if (!total) total = block_sum(all);
            above = block_sum(above);
            if (!above || double(above) < double(top_p) * double(total)) return token;
            floor = drawn + 1;
        }
        mine = NOTHING;
        kept.each([&](Key key) {
            mine = max(mine, candidate(noise.on_one(score_in(key), token_of(key)), token_of(key)));
        });
        __syncthreads();
        token = token_of(block_best(mine));
    }
}

// After `grid_best`: tells the collecting block's other threads, and is true in all of them.
__device__ inline bool share_with_block(bool collected, Key& key) {
    __shared__ Key found;
    if (collected) found = key;
    if (!__syncthreads_or(collected)) return false;
    key = found;
    return true;
}
