// The choice of tokens under a grammar, in place of sampling.cu: a pass's masks, and checking its guesses.
#include "labkit/gpu/kernels/edge.cuh"
#include "scores.cuh"
#include "writer.cuh"

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

// Zero at first, and left so by every pass, apart from the places, the draft and the count.
struct GrammarState {
    Places places;
    Draft draft;
    Key best[WIDTH];
    unsigned tickets, cancelled, passes;
};

__device__ inline Place& place_of_warp() {
    __shared__ Place places[THREADS / 32];
    return places[threadIdx.x / 32];
}

// The whole block reads a word of each sector of the automaton, which leaves it in L1. A draft is one long
// chain of loads from it.
__device__ inline void warm_l1(const Grammar* grammar) {
    constexpr unsigned MOST_BYTES = 128 * 1024;
    const unsigned words = min(grammar->to_spellings, MOST_BYTES) / 4;
    unsigned any = 0;
#pragma unroll 8
    for (unsigned i = 8 * threadIdx.x; i < words; i += 8 * THREADS)
        any |= __ldg(reinterpret_cast<const unsigned*>(grammar) + i);
    __syncthreads_or(any);  // or the compiler would drop the loads
}

extern "C" __global__ void __launch_bounds__(THREADS)
    begin(Posted* from_host, Posted* mine, PassTable* first, GrammarState* state, volatile unsigned* outbox,
          volatile unsigned* passes) {
    take_in(from_host, mine);
    if (threadIdx.x == 0) {
        state->passes = 0;
        *passes = 0;
    }
    const Tables grammar(mine->options.grammar);
    warm_l1(mine->options.grammar);
    Place& place = place_of_warp();
    if (threadIdx.x % 32 == 0) place.cursor = {};
    __syncwarp();
    Scratch scratch;
    Writer writer(grammar, place, scratch, *mine, outbox, mine->request.prompt_length);
    writer.walk_on(NO_TOKEN);
    writer.plan(mine->request.progress.position, *first, state->draft, state->places);
}

// Which of the 32 tokens from `first` on are allowed, at the place of each row in `rows`. Lane n gets the nth
// row's word. Neighbouring lanes walk one token from different places. The longest token sets the time, and
// so it does that only once.
__device__ inline unsigned allowed_at(const Tables& grammar, const Places& places, unsigned rows,
                                      unsigned first) {
    const unsigned lane = threadIdx.x % 32;
    unsigned lanes_a_token = 1;
    while (lanes_a_token < __popc(rows)) lanes_a_token *= 2;
    for (unsigned n = 0; n < lane % lanes_a_token; ++n) rows &= rows - 1;

    Scratch scratch;
    unsigned word = 0;
#pragma unroll 1
    for (unsigned bit = lane / lanes_a_token; rows && bit < 32; bit += 32 / lanes_a_token) {
        // Through L1, or every warp would queue for one line of L2. No stale line is left of the last pass,
        // because a pass starts only once that one has wholly ended.
        const Place& place = places[__ffs(rows) - 1];
        Walk walk(grammar, place.cursor, place.stack, scratch);
        const bool allowed = walk.read(grammar.spelling(first + bit));
        word |= unsigned(allowed) << bit;
    }
    for (unsigned apart = lanes_a_token; apart < 32; apart *= 2)
        word |= __shfl_xor_sync(ALL_LANES, word, apart);
    return word;
}

// One warp finds the places of the rows that the draft left without, for `choose`.
__device__ inline void walk_long_copy(const Tables& grammar, const PassTable& next, GrammarState& state) {
    const unsigned count = next.read().count;
    unsigned walked = __ldcg(&state.draft.walked);
    if (walked == count) return;
    Place& place = place_of_warp();
    Scratch scratch;
    copy_place(place, state.places[walked - 1]);
    walk_copy(grammar, place, scratch, state.places, next.row(threadIdx.x % WIDTH).token, walked, count);
    if (threadIdx.x == 0) state.draft.walked = walked;
}

// A warp makes one word of each scored row's mask, which is all ones for an unmasked row. Row WIDTH of
// `masks` gets the tokens that any row allows. It runs beside the last layer and the head, and needs nothing
// of either. It writes without a wait, since only `choose` reads `masks` and the places that it adds.
// Do not name it `mask`: that is a word of PTX, and it crashes CUDA 13.0's compiler for sm_80 to sm_89.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    make_masks(const PassTable* next, const Posted* posted, GrammarState* state, unsigned* masks) {
    // One more block holds the head back until the last layer has ended, so it need not wait for this kernel.
    if (blockIdx.x == gridDim.x - 1) {
        wait_for_previous();
        let_next_start();
        return;
    }
    let_next_start();
    const Tables grammar(posted->options.grammar);
    const unsigned scored = __ldcg(&state->draft.scored);
    const unsigned unmasked = scored & __ldcg(&state->draft.unmasked);
    const unsigned walked = scored & ~unmasked & ~__ldcg(&state->draft.repeated);
    if (!scored) return;

    const unsigned column = (blockIdx.x * THREADS + threadIdx.x) / 32;
    const unsigned words = (gridDim.x - 1) * THREADS / 32;
    const unsigned word = allowed_at(grammar, state->places, walked, 32 * column);
    const unsigned row = threadIdx.x % 32;
    const unsigned walked_so_far = __popc(walked << (31 - row));
    const unsigned own = __shfl_sync(ALL_LANES, word, walked_so_far - 1);
    const unsigned any = __reduce_or_sync(ALL_LANES, word);
    if (scored >> row & 1) masks[row * words + column] = unmasked >> row & 1 ? ~0u : own;
    if (row == WIDTH) masks[row * words + column] = unmasked ? ~0u : any;
    if (column == 0) walk_long_copy(grammar, *next, *state);
}

__device__ inline int drawn(const Scores<true>& row, Key best, const Options& options) {
    if (!options.truncates()) return token_of(best);
    __syncthreads();
    return row.truncate<4>(best, options);
}

// For an unmasked row whose best token is forbidden: one block finds the best that is allowed. A thread walks
// only the tokens that beat its warp's best so far. That starts as the best of the grammar's own guesses, or
// where little is allowed a warp would walk its whole share.
__device__ inline int best_allowed(const Scores<true>& row, const Tables& grammar, Place& place,
                                   Scratch& scratch) {
    constexpr unsigned IN_FLIGHT = 8;
    const Tries guesses(grammar, place, scratch, candidates_at(grammar, place), NO_TOKEN);
    const bool is_allowed = guesses.allowed >> threadIdx.x % 32 & 1;
    Key best = warp_best(is_allowed ? candidate(row.noisy_one(guesses.token), guesses.token) : NOTHING);
#pragma unroll 1
    for (unsigned first = 0; first < row.quads(); first += IN_FLIGHT * THREADS) {
        unsigned hopeful = 0;  // a bit for each of this thread's tokens
#pragma unroll
        for (unsigned i = 0; i < IN_FLIGHT; ++i) {
            const unsigned quad = min(first + i * THREADS + threadIdx.x, row.quads() - 1);
            const Four four = Four::of(row.noisy_four(quad), quad, four_bits(~0u, quad, row.vocabulary));
            for (unsigned j = 0; j < 4; ++j) hopeful |= unsigned(four.key(j) > best) << (4 * i + j);
        }
#pragma unroll 1
        while (__any_sync(ALL_LANES, hopeful)) {
            const unsigned bit = hopeful ? __ffs(hopeful) - 1 : 0;
            const unsigned quad = min(first + bit / 4 * THREADS + threadIdx.x, row.quads() - 1);
            const unsigned token = 4 * quad + bit % 4;
            const Key key = hopeful ? candidate(row.noisy_one(token), token) : NOTHING;
            Walk walk(grammar, place.cursor, place.stack, scratch);
            const bool wins = key > best && walk.read(grammar.spelling(token));
            best = warp_best(wins ? key : best);
            hopeful &= hopeful - 1;
        }
    }
    __syncthreads();
    return token_of(block_best(best));
}

// All blocks choose a token for each scored row. The last to finish follows the guesses that were chosen.
// A token's noise depends only on its place in the reply, so guesses change no draw. `passes` and
// `cache_length` are for the host. `loop` is a WHILE node's handle, or 0.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    choose(PassTable* next, Posted* posted, const float* logits, unsigned vocabulary, GrammarState* state,
           const unsigned* masks, unsigned words, volatile unsigned* passes, volatile unsigned* outbox,
           const volatile unsigned* cancel, volatile unsigned* cache_length, unsigned long long loop) {
    __shared__ Draft draft;
    __shared__ Key best[WIDTH];
    __shared__ Row rows[WIDTH];
    let_next_start();
    const Pass pass = next->read();
    const bool leads = blockIdx.x == 0 && threadIdx.x == 0;
    if (!pass.count) {  // as when the grammar forces the whole reply
        if (loop && leads) cudaGraphSetConditional(loop, 0);
        wait_for_previous();
        return;
    }
    const bool cancelled = leads && *cancel;  // the bus is slow, so ask during the head
    if (threadIdx.x < sizeof(Draft) / 4)
        reinterpret_cast<unsigned*>(&draft)[threadIdx.x] =
            __ldcg(reinterpret_cast<const unsigned*>(&state->draft) + threadIdx.x);
    if (threadIdx.x < WIDTH) {
        best[threadIdx.x] = 0;
        rows[threadIdx.x] = next->row(threadIdx.x);
    }
    __syncthreads();
    const Options options = posted->options;
    const Tables grammar(options.grammar);
    Place& place = place_of_warp();
    Scratch scratch;
    Writer writer(grammar, place, scratch, *posted, outbox, draft.settled);
    const unsigned prompt_length = posted->request.prompt_length;
    const auto row_at = [&](unsigned row) {
        return Scores<true>{
            row_in(logits, row, vocabulary),
            masks + row * words,
            vocabulary,
            {options.temperature, options.seed, 0, rows[row].position + 1 - prompt_length, 0}};
    };
    wait_for_previous();

#pragma unroll 1
    for (unsigned left = draft.scored; left; left &= left - 1) {
        const unsigned row = __ffs(left) - 1;
        const Key key = warp_best(row_at(row).my_best());
        if (threadIdx.x % 32 == 0 && key > NOTHING) atomicMax(&best[row], key);
    }
    __syncthreads();
    if (threadIdx.x < WIDTH && best[threadIdx.x]) atomicMax(&state->best[threadIdx.x], best[threadIdx.x]);
    if (cancelled) state->cancelled = 1;
    if (threadIdx.x < 32) __threadfence();
    __syncwarp();
    const bool is_last = threadIdx.x == 0 && atomicInc(&state->tickets, gridDim.x - 1) == gridDim.x - 1;
    if (!__syncthreads_or(is_last)) return;

    __threadfence();
    warm_l1(options.grammar);
    if (threadIdx.x < WIDTH) best[threadIdx.x] = atomicExch(&state->best[threadIdx.x], 0);
    const bool stops = __syncthreads_or(threadIdx.x == 32 && atomicExch(&state->cancelled, 0));

    // Follow the guesses that were right, up to the row whose token is new.
    const unsigned lane = threadIdx.x % 32;
    const unsigned walked = draft.scored ? __ldcg(&state->draft.walked) : 0;
    unsigned row = min(pass.first_scored, pass.count - 1);
    bool is_overruled = false;
#pragma unroll 1
    for (;;) {
        const bool is_scored = draft.scored >> row & 1;
        int chosen = NO_TOKEN;
        if (is_overruled)
            chosen = best_allowed(row_at(row), grammar, place, scratch);
        else if (is_scored)
            chosen = drawn(row_at(row), best[row], options);
        if (is_scored && chosen < 0) {
            writer.stop(STUCK);
            break;
        }
        const bool is_child = lane > pass.first_scored && lane < walked && draft.parent[lane] == row;
        const unsigned right =
            __ballot_sync(ALL_LANES, is_child && (!is_scored || rows[lane].token == chosen));
        if (right) {
            row = __ffs(right) - 1;
            writer.settle(rows[row].token);  // a draft stops before the cap, so the request is still running
            is_overruled = false;
            continue;
        }
        copy_place(place, state->places[row]);
        if (writer.walk_on(chosen)) break;
        is_overruled = true;
    }
    if (stops && writer.status == RUNNING) writer.stop(CANCELLED);
    // The next pass reads the right guesses of a side branch again. What overflowed is not reused.
    const unsigned in_cache = rows[row].branch() ? rows[row].fork : rows[row].position + 1;
    const unsigned cached = writer.status == STUCK ? 0 : in_cache;
    writer.plan(cached, *next, state->draft, state->places);
    if (threadIdx.x) return;
    *cache_length = cached;
    *passes = atomicAdd(&state->passes, 1) + 1;
    if (loop && writer.status != RUNNING) cudaGraphSetConditional(loop, 0);
}

// The host reads this.
__device__ unsigned needs[] = {sizeof(GrammarState)};
