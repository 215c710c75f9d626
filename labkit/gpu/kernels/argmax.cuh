// The best (score, token) of a row, across a warp, a block and a grid.
#pragma once

// Ordered as an integer: the higher score wins, then the lower token.
using Key = unsigned long long;
constexpr Key NOTHING = 1;  // below every candidate, and not zero, which marks an empty slot
constexpr unsigned MAX_BLOCKS = 128;

__device__ inline float minus_infinity() { return __int_as_float(0xFF800000); }

// NaN and minus infinity are never candidates.
__device__ inline Key candidate(float score, unsigned token) {
    const unsigned bits = __float_as_uint(__fadd_rn(score, 0.0f));  // -0 becomes +0, so that the two tie
    const unsigned rank = bits >> 31 ? ~bits : bits | 0x80000000u;
    return score > minus_infinity() ? Key(rank) << 32 | ~token : NOTHING;
}

// Which of the tokens 4 * quad to 4 * quad + 3 a word of a bitmask allows. None past the vocabulary.
__device__ inline unsigned four_bits(unsigned word, unsigned quad, unsigned vocabulary) {
    return (word >> quad % 8 * 4) & ((1u << min(vocabulary - 4 * quad, 4)) - 1);
}

// A score whose bit of `allowed` is clear becomes minus infinity.
__device__ inline float4 masked(float4 v, unsigned allowed) {
    const float no = minus_infinity();
    return {allowed & 1 ? v.x : no, allowed & 2 ? v.y : no, allowed & 4 ? v.z : no, allowed & 8 ? v.w : no};
}

// Four tokens and their scores. A score of minus infinity stands for no token.
struct Four {
    float score[4];
    unsigned token[4];

    __device__ static Four of(float4 v, unsigned quad, unsigned allowed) {
        v = masked(v, allowed);
        return {{v.x, v.y, v.z, v.w}, {4 * quad, 4 * quad + 1, 4 * quad + 2, 4 * quad + 3}};
    }
    __device__ Key key(unsigned i) const { return candidate(score[i], token[i]); }
};

// One thread's best so far, kept as a float because that takes the fewest instructions for each logit.
// Offer tokens in rising order, so that a tie keeps the lowest.
struct Best {
    float score = minus_infinity();
    unsigned token = 0;

    __device__ void offer(float4 v, unsigned quad, unsigned allowed) {
        v = masked(v, allowed);
        const float top = fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w));  // fmaxf passes over NaN
        const unsigned first = v.x == top ? 0 : v.y == top ? 1 : v.z == top ? 2 : 3;
        token = top > score ? 4 * quad + first : token;
        score = fmaxf(score, top);
    }
    __device__ Key key() const { return candidate(score, token); }
};

__device__ inline int token_of(Key key) { return key > NOTHING ? int(~unsigned(key)) : -1; }

__device__ inline Key warp_best(Key key) {
    const unsigned rank = __reduce_max_sync(~0u, unsigned(key >> 32));
    return Key(rank) << 32 | __reduce_max_sync(~0u, key >> 32 == rank ? unsigned(key) : 0);
}

// Every thread gets the result. Between two calls the block must synchronise.
__device__ inline Key block_best(Key key) {
    __shared__ Key of_warp[32];
    const unsigned lane = threadIdx.x % 32;
    key = warp_best(key);
    if (blockDim.x == 32) return key;
    if (lane == 0) of_warp[threadIdx.x / 32] = key;
    __syncthreads();
    return warp_best(lane < blockDim.x / 32 ? of_warp[lane] : NOTHING);
}

// The workspace of a reduction across the grid, one for each row. Zero at first, and left so by every launch.
struct GridReduction {
    Key slot[MAX_BLOCKS];
    unsigned tickets, padding[31];
};

// Call it first, so that the atomic's round trip overlaps the loads. Only thread 0's ticket counts.
__device__ inline unsigned take_ticket(GridReduction* reduction) {
    return threadIdx.x == 0 && gridDim.x > 1 ? atomicInc(&reduction->tickets, gridDim.x - 1) : 0;
}

// Reduces across the gridDim.x blocks of a row, and is true in the one thread whose `key` is then the row's
// best. The block with the last ticket collects. All the others have started by then, so waiting for them
// cannot deadlock; and a key is its own "ready" flag, so no fence is needed.
__device__ inline bool grid_best(Key& key, GridReduction* reduction, unsigned ticket) {
    key = block_best(key);
    if (threadIdx.x >= 32) return false;
    volatile Key* slot = reduction->slot;
    const unsigned others = gridDim.x - 1;
    if (__shfl_sync(~0u, ticket, 0) < others) {
        if (threadIdx.x == 0) slot[ticket] = key;
        return false;
    }
    Key theirs[MAX_BLOCKS / 32];
    for (unsigned polls = 0, waiting = 1; waiting; ++polls) {
        if (polls == 1u << 26) __trap();  // tens of seconds: the workspace was not zero, or is shared
        waiting = 0;
#pragma unroll
        for (unsigned i = 0; i < MAX_BLOCKS / 32; ++i) {
            theirs[i] = 32 * i + threadIdx.x < others ? slot[32 * i + threadIdx.x] : NOTHING;
            waiting |= theirs[i] == 0;
        }
    }
#pragma unroll
    for (unsigned i = 0; i < MAX_BLOCKS / 32; ++i) {
        if (32 * i + threadIdx.x < others) reduction->slot[32 * i + threadIdx.x] = 0;
        key = max(key, theirs[i]);
    }
    key = warp_best(key);
    return threadIdx.x == 0;
}
