// Greedy sampling over all the logits, with one bit a token saying which are allowed. blockIdx.y is the row.
// Rows of logits are padded to `quads` groups of four; the padding is never chosen.
#include "labkit/gpu/kernels/argmax.cuh"

__constant__ __align__(16) unsigned bank[16384];  // all 64 KiB: four masks at 131,072 tokens

enum Space { NO_MASK, CONSTANT, BROADCAST, REPEATING, GLOBAL, SHARED };
constexpr unsigned THREADS = 256;

template <Space space, bool finish>
__device__ void sample(const float4* logits, unsigned vocabulary, const unsigned* masks,
                       GridReduction* reductions, int* tokens) {
    __shared__ unsigned staged[THREADS / 8];
    const unsigned row = blockIdx.y;
    const unsigned quads = (vocabulary + 3) / 4;
    const unsigned words = (vocabulary + 31) / 32;
    const unsigned ticket = finish ? take_ticket(reductions + row) : 0;
    Best mine;
#pragma unroll 1
    for (unsigned first = blockIdx.x * THREADS; first < quads; first += gridDim.x * THREADS) {
        const unsigned quad = min(first + threadIdx.x, quads - 1);
        const unsigned word = row * words + quad / 8;
        unsigned bits = space == GLOBAL || space == SHARED ? masks[word] : ~0u;
        const float4 scores = logits[size_t(row) * quads + quad];
        if (space == CONSTANT) bits = bank[word];  // a warp covers 128 tokens: four addresses
        if (space == BROADCAST) {  // one address: every lane reads all four words, and keeps its own
            const uint4 four = reinterpret_cast<const uint4*>(bank)[word / 4];
            bits = word & 2 ? (word & 1 ? four.w : four.z) : (word & 1 ? four.y : four.x);
        }
        if (space == REPEATING) bits = bank[word % 32];  // right only for a mask that repeats every 128 bytes
        if (space == SHARED) {
            if (threadIdx.x % 8 == 0) staged[threadIdx.x / 8] = bits;
            __syncthreads();
            bits = staged[threadIdx.x / 8];
            if (first + gridDim.x * THREADS < quads) __syncthreads();
        }
        mine.offer(scores, quad, four_bits(bits, quad, vocabulary));
    }
    Key best = mine.key();
    if (finish) {
        if (grid_best(best, reductions + row, ticket)) tokens[row] = token_of(best);
    } else {
        // One atomic a block, into two words that someone else must reset. The first ends up as the token.
        best = block_best(best);
        if (threadIdx.x == 0) atomicMin((Key*)tokens + row, best == NOTHING ? ~0ull : ~best);
    }
}

#define SAMPLER(name, space, finish)                                                                  \
    extern "C" __global__ void name(const float4* logits, unsigned vocabulary, const unsigned* masks, \
                                    GridReduction* reductions, int* tokens) {                         \
        sample<space, finish>(logits, vocabulary, masks, reductions, tokens);                         \
    }
SAMPLER(no_mask, NO_MASK, true)
SAMPLER(mask_in_constant, CONSTANT, true)
SAMPLER(mask_in_constant_broadcast, BROADCAST, true)
SAMPLER(mask_in_constant_repeating, REPEATING, true)
SAMPLER(mask_in_global, GLOBAL, true)
SAMPLER(mask_in_shared, SHARED, true)
SAMPLER(scan_no_mask, NO_MASK, false)
SAMPLER(scan_mask_in_constant, CONSTANT, false)
SAMPLER(scan_mask_in_global, GLOBAL, false)

// The usual way: a kernel of its own overwrites the forbidden logits, and an unmasked sampler follows.
extern "C" __global__ void apply_mask(float4* logits, unsigned vocabulary, const unsigned* masks) {
    const unsigned row = blockIdx.y;
    const unsigned quads = (vocabulary + 3) / 4;
    const unsigned words = (vocabulary + 31) / 32;
    for (unsigned quad = blockIdx.x * THREADS + threadIdx.x; quad < quads; quad += gridDim.x * THREADS) {
        const unsigned bits = masks[row * words + quad / 8] >> quad % 8 * 4;
        float4& v = logits[size_t(row) * quads + quad];
        const float no = minus_infinity();
        if (bits % 16 == 0)
            v = {no, no, no, no};  // nearly always, and it needs no read
        else
            v = {bits & 1 ? v.x : no, bits & 2 ? v.y : no, bits & 4 ? v.z : no, bits & 8 ? v.w : no};
    }
}
