// One launch masks, samples, writes the token and advances the trie or the grammar. blockIdx.y is the row.
// Sampler compiles it for each configuration by defining these first, so unused paths cost nothing.
#ifndef FORMAT
#define FORMAT FLOAT32  // of the logits
#define CONSTRAINT BITMASK
#define VOCABULARY 131072    // logits past it are never read
#define END_TOKENS NO_TOKEN  // without a trie, the tokens that finish a row
#define TOKEN int            // the output's type
#define PAD -1               // what a row that has stopped emits
#define RANDOM true          // temperature sampling, or else greedy
#define TOP_K 50u            // 0 for no limit
#define TOP_P 0.9f           // 1 for no limit
#define ALIGNED true         // every row starts on a multiple of four logits
#define UNROLL 4             // groups of four logits that a thread has in flight
#define HISTORY true
#define LOOP true  // end a WHILE node when no row goes on
#endif

#include "labkit/gpu/kernels/gather.cuh"
#include "labkit/decode/kernels/truncation.cuh"
#include "labkit/decode/kernels/walk.cuh"

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

enum { FLOAT32, FLOAT16, BFLOAT16 };
enum { FREE, BITMASK, GRAMMAR, TRIE_IN_GLOBAL, TRIE_IN_CONSTANT };
constexpr unsigned THREADS = 256;
constexpr unsigned QUADS = (VOCABULARY + 3) / 4;
constexpr unsigned LOGIT_BYTES = FORMAT == FLOAT32 ? 4 : 2;
constexpr bool TRIE = CONSTRAINT >= TRIE_IN_GLOBAL;
constexpr bool TRUNCATED = RANDOM && (TOP_K > 0u || TOP_P < 1);

__constant__ Trie bank;

// What a row under a grammar keeps beside its state. Top-k and top-p read the mask again, four tokens a byte.
struct GrammarRow {
    Place place;
    unsigned char allowed[QUADS];
};

__device__ float widen(unsigned short bits) {
    float value = __uint_as_float(unsigned(bits) << 16);
    if (FORMAT == FLOAT16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ float load_one(const void* row, unsigned token) {
    return FORMAT == FLOAT32 ? ((const float*)row)[token] : widen(((const unsigned short*)row)[token]);
}

__device__ float4 load_four(const void* row, unsigned quad) {
    if (!ALIGNED || (VOCABULARY % 4 && quad == QUADS - 1)) {
        const auto at = [=](unsigned i) { return load_one(row, min(4 * quad + i, VOCABULARY - 1)); };
        return {at(0), at(1), at(2), at(3)};
    }
    if (FORMAT == FLOAT32) return ((const float4*)row)[quad];
    const ushort4 v = ((const ushort4*)row)[quad];
    return {widen(v.x), widen(v.y), widen(v.z), widen(v.w)};
}

// This block's share of all the logits. `mask(quad)` gives the bits of four tokens.
template <class Mask>
__device__ Key scan(const void* logits, Mask mask, Noise noise) {
    Best best;
    const unsigned stride = gridDim.x * THREADS;
#pragma unroll 1
    for (unsigned first = blockIdx.x * THREADS + threadIdx.x; first < QUADS; first += UNROLL * stride) {
        unsigned allowed[UNROLL];
        float4 v[UNROLL] = {};
#pragma unroll
        for (unsigned u = 0, quad = first; u < UNROLL; ++u, quad += stride)
            allowed[u] = mask(quad) & -unsigned(quad < QUADS);  // no branch before a load
        // A small batch loads its logits beside the mask. A large one waits for the mask and loads only what
        // it allows, which pays once the logits no longer fit L2.
#pragma unroll
        for (unsigned u = 0; u < UNROLL; ++u)
            if (UNROLL == 1 || allowed[u]) v[u] = load_four(logits, first + u * stride);
#pragma unroll
        for (unsigned u = 0, quad = first; u < UNROLL; ++u, quad += stride) {
            if (RANDOM && allowed[u]) v[u] = noise.on_four(v[u], quad);
            best.offer(v[u], quad, allowed[u]);
        }
    }
    return best.key();
}

__device__ float score_of(const void* logits, unsigned token, Noise noise) {
    const float score = load_one(logits, token);
    return RANDOM ? noise.on_one(score, token) : score;
}

// The draw from all the logits, which is true in the one thread of the row that then has `token`.
// Top-k and top-p need one block to draw again, and it reads the mask through `again`.
template <class Mask, class Again>
__device__ bool draw(int& token, const void* logits, Mask mask, Again again, Noise noise,
                     GridReduction* reduction, unsigned ticket) {
    constexpr bool MASK_IS_WRITTEN = TRUNCATED && CONSTRAINT == GRAMMAR;
    Key best = scan(logits, mask, noise);
    if (MASK_IS_WRITTEN) __threadfence();
    const bool collected = grid_best(best, reduction, ticket);
    if (MASK_IS_WRITTEN && collected) __threadfence();
    const bool has_best = TRUNCATED ? share_with_block(collected, best) : collected;
    if (!has_best) return false;
    const auto load = [&](unsigned quad) { return Four::of(load_four(logits, quad), quad, again(quad)); };
    token = token_of(best);
    if (TRUNCATED)
        token = truncated_draw<8>(token, TOP_K, TOP_P, noise, QUADS, load,
                                  [&](unsigned t) { return load_one(logits, t); });
    return collected;
}

// The row that reports last ends the loop if none goes on. The count is in the low half of `tally`.
__device__ void report(bool goes_on, unsigned* tally, unsigned long long loop) {
    const unsigned mine = 1 + (unsigned(goes_on) << 16);
    const unsigned all = gridDim.y == 1 ? mine : atomicAdd(tally, mine) + mine;
    if (all % 65536 < gridDim.y) return;
    *tally = 0;
    if (all < 65536) cudaGraphSetConditional(loop, 0);
}

extern "C" __global__ void __launch_bounds__(TRIE ? 1024 : THREADS)
    sample(const char* logits, const void* constraint, unsigned logit_stride, unsigned mask_stride_or_nodes,
           GridReduction* reductions, int* states, unsigned* steps, TOKEN* tokens,
           const unsigned long long* seeds, const unsigned* epochs, float temperature, unsigned first_row,
           int* history, unsigned history_steps, unsigned* tally, unsigned long long loop,
           GrammarRow* grammar_rows) {
    // Only the threads that need them read these: a thousand warps would queue for one line of L2.
    const unsigned row = blockIdx.y;
    const bool needs_step = TRIE || RANDOM || CONSTRAINT == GRAMMAR || threadIdx.x == 0;
    const unsigned step = needs_step ? steps[row] : 0;
    const int state = TRIE || threadIdx.x == 0 ? states[row] : 0;
    const Noise noise{temperature, RANDOM ? seeds[row] : 0, first_row + row, step, RANDOM ? epochs[row] : 0};
    logits += size_t(row) * logit_stride * LOGIT_BYTES;

    int token, after = DEAD_END;
    if (TRIE) {
        const Choices choices(CONSTRAINT == TRIE_IN_CONSTANT ? bank : *(const Trie*)constraint,
                              unsigned(state) < mask_stride_or_nodes ? state : DEAD_END);
        Key mine = gather(choices, [&](unsigned t) { return score_of(logits, t, noise); }, after);
        Key best = block_best(mine);
        if (TRUNCATED && best != NOTHING) {
            const auto logit_of = [&](unsigned t) { return load_one(logits, t); };
            const auto load = [&](unsigned quad) { return four_choices(choices, logit_of, quad); };
            const unsigned drawn = truncated_draw<1>(token_of(best), TOP_K, TOP_P, noise,
                                                     (choices.count + 3) / 4, load, logit_of);
            mine = gather(choices, [&](unsigned t) { return t == drawn ? 0 : minus_infinity(); }, after);
            best = candidate(0, drawn);
        }
        const bool is_idle = best == NOTHING ? threadIdx.x != 0 : mine != best;
        if (is_idle) return;
        token = token_of(best);
    } else if (CONSTRAINT == GRAMMAR) {
        const unsigned ticket = take_ticket(reductions + row);
        const Tables grammar((const Grammar*)constraint);
        Place& place = grammar_rows[row].place;
        const Cursor cursor = step ? place.cursor : Cursor{};  // so a reset need not clear it
        Scratch scratch;
        const auto mask = [&](unsigned quad) {
            unsigned bits = 0;
#pragma unroll 1
            for (unsigned i = 0; i < 4; ++i)
                bits |= Walk(grammar, cursor, place.stack, scratch).read(grammar.spelling(4 * quad + i)) << i;
            if (TRUNCATED && quad < QUADS) grammar_rows[row].allowed[quad] = bits;
            return bits;
        };
        const auto mask_again = [&](unsigned quad) { return __ldcg(grammar_rows[row].allowed + quad); };
        if (!draw(token, logits, mask, mask_again, noise, reductions + row, ticket)) return;
        Walk walk(grammar, cursor, place.stack, scratch);
        walk.read(grammar.spelling(token));
        walk.write_back(place);
        after = walk.state();
    } else {
        const unsigned ticket = take_ticket(reductions + row);
        const unsigned* words = (const unsigned*)constraint + size_t(row) * mask_stride_or_nodes;
        const auto mask = [&](unsigned quad) {
            return four_bits(CONSTRAINT == BITMASK ? words[min(quad, QUADS - 1) / 8] : ~0u, quad, VOCABULARY);
        };
        if (!draw(token, logits, mask, mask, noise, reductions + row, ticket)) return;
        if (state < 0) token = -1;
        if (token >= 0) after = 0;
        const unsigned ends[] = {END_TOKENS};
        for (const unsigned end : ends)
            if (end != NO_TOKEN && token == end) after = FINISHED;
    }

    // One thread of the row is left. A row that has stopped stays so.
    if (state < 0) after = state;
    tokens[row] = token < 0 ? PAD : token;
    states[row] = after;
    steps[row] = step + 1;
    if (HISTORY && step < history_steps) history[size_t(row) * history_steps + step] = token;
    if (LOOP) report(after >= 0 && step + 1 < history_steps, tally, loop);
}

// A new epoch gives the next request its own random numbers, also when this launch is replayed from a graph.
extern "C" __global__ void restart(int* states, unsigned* steps, unsigned* epochs, unsigned long long* seeds,
                                   int reseed, unsigned long long seed) {
    const unsigned row = threadIdx.x;
    steps[row] = 0;
    states[row] = 0;
    epochs[row] = reseed ? 0 : epochs[row] + 1;
    if (reseed) seeds[row] = seed;
}
