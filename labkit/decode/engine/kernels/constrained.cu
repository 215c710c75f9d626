// The choice of tokens under a grammar, in place of sampling.cu: a pass's masks, and checking its guesses.
#include "draft.cuh"
#include "labkit/gpu/kernels/edge.cuh"
#include "scores.cuh"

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

extern "C" __global__ void __launch_bounds__(THREADS)
    begin(Posted* from_host, Posted* mine, PassTable* first, GrammarState* state, volatile unsigned* outbox,
          volatile unsigned* passes) {
    take_in(from_host, mine);
    if (threadIdx.x == 0) {
        state->passes = 0;
        *passes = 0;
    }
    const Tables grammar(mine->options.grammar);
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

// A warp makes one word of each scored row's mask. Row WIDTH of `masks` gets the tokens that any row allows.
// It runs beside the last layer and the head, and needs nothing of either. Only the end of the last pass read
// `masks`.
// Do not name it `mask`: that is a word of PTX, and it crashes CUDA 13.0's compiler for sm_80 to sm_89.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    make_masks(const Posted* posted, const GrammarState* state, unsigned* masks) {
    // One more block holds the head back until the last layer has ended, so it need not wait for this kernel.
    if (blockIdx.x == gridDim.x - 1) {
        wait_for_previous();
        let_next_start();
        return;
    }
    let_next_start();
    const Tables grammar(posted->options.grammar);
    const unsigned scored = __ldcg(&state->draft.scored);
    // Within a string the place seldom changes.
    const unsigned walked = scored & ~__ldcg(&state->draft.repeated);
    if (!scored) return;

    const unsigned column = (blockIdx.x * THREADS + threadIdx.x) / 32;
    const unsigned words = (gridDim.x - 1) * THREADS / 32;
    const unsigned word = allowed_at(grammar, state->places, walked, 32 * column);
    const unsigned row = threadIdx.x % 32;
    const unsigned walked_so_far = __popc(walked << (31 - row));
    const unsigned own = __shfl_sync(ALL_LANES, word, walked_so_far - 1);
    const unsigned any = __reduce_or_sync(ALL_LANES, word);
    if (scored >> row & 1) masks[row * words + column] = own;
    if (row == WIDTH) masks[row * words + column] = any;
}

__device__ inline int drawn(const Scores<true>& row, Key best, const Options& options) {
    if (!row.truncated(options)) return token_of(best);
    __syncthreads();
    return row.truncate<4>(best, options);
}

// All blocks choose a token for each scored row. The last to finish keeps those up to the first that was not
// the guess. A token's noise depends only on its place in the reply, so guesses change no draw. `passes` and
// `cache_length` are for the host. `loop` is a WHILE node's handle, or 0.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    choose(PassTable* next, Posted* posted, const float* logits, unsigned vocabulary, GrammarState* state,
           const unsigned* masks, unsigned words, volatile unsigned* passes, volatile unsigned* outbox,
           const volatile unsigned* cancel, volatile unsigned* cache_length, unsigned long long loop) {
    __shared__ Draft draft;
    __shared__ Key best[WIDTH];
    __shared__ unsigned tokens[WIDTH];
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
        tokens[threadIdx.x] = next->row(threadIdx.x).token;
    }
    __syncthreads();
    const Options options = posted->options;
    const Tables grammar(options.grammar);
    Place& place = place_of_warp();
    Scratch scratch;
    Writer writer(grammar, place, scratch, *posted, outbox, draft.settled);
    const unsigned first_step = pass.cached + 1 - posted->request.prompt_length;
    const auto row_at = [&](unsigned row) {
        return Scores<true>{row_in(logits, row, vocabulary),
                            masks + row * words,
                            vocabulary,
                            {options.temperature, options.seed, 0, first_step + row, 0}};
    };
    wait_for_previous();

#pragma unroll 1
    for (unsigned rows = draft.scored; rows; rows &= rows - 1) {
        const unsigned row = __ffs(rows) - 1;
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
    if (threadIdx.x < WIDTH) best[threadIdx.x] = atomicExch(&state->best[threadIdx.x], 0);
    const bool stops = __syncthreads_or(threadIdx.x == 32 && atomicExch(&state->cancelled, 0));

    // Keep the guesses that were right, up to the row whose token is new.
    unsigned row = min(pass.first_scored, pass.count - 1);
    unsigned token = NO_TOKEN;
    bool stuck = false;
#pragma unroll 1
    for (; pass.first_scored < pass.count; ++row) {
        const bool has_guess = row + 1 < pass.count;
        const bool is_scored = draft.scored >> row & 1;
        const unsigned guess = has_guess ? tokens[row + 1] : NO_TOKEN;
        const int chosen = is_scored ? drawn(row_at(row), best[row], options) : int(guess);
        stuck = is_scored && chosen < 0;
        if (stuck) break;
        if (!has_guess || chosen != guess) {
            token = chosen;
            break;
        }
        writer.settle(guess);  // a draft stops before the cap, so the request is still running
    }
    copy_place(place, state->places[row]);
    if (stuck) writer.stop(STUCK);
    writer.walk_on(token);
    if (stops && writer.status == RUNNING) writer.stop(CANCELLED);
    const unsigned cached = stuck ? 0 : pass.cached + row + 1;  // what overflowed is not reused
    writer.plan(cached, *next, state->draft, state->places);
    if (threadIdx.x) return;
    *cache_length = cached;
    *passes = atomicAdd(&state->passes, 1) + 1;
    if (loop && writer.status != RUNNING) cudaGraphSetConditional(loop, 0);
}

// The host reads this.
__device__ unsigned needs[] = {sizeof(GrammarState)};
