// What makes a request of the passes: taking it in, and choosing what the next pass reads. The same for every model.
#include "labkit/gpu/kernels/edge.cuh"
#include "labkit/gpu/kernels/gather.cuh"
#include "row.cuh"

// The driver supplies this when it loads the cubin.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

constexpr unsigned THREADS = 256;

__device__ inline Pass pass_at(Progress at, const Posted& posted) {
    const Request& request = posted.request;
    const unsigned count = at.position < request.prompt_length ? min(posted.options.width, request.prompt_length - at.position) : 1;
    return {at.position, at.status == RUNNING ? count : 0, max(request.first_scored, at.position) - at.position, 0};
}

extern "C" __global__ void begin(Posted* from_host, Posted* mine, Pass* first) {
    take_in(from_host, mine);
    if (threadIdx.x == 0) *first = pass_at(mine->request.progress, *mine);
}

// For a caller who asked for the logits themselves.
__device__ inline void hand_over(const float* rows, unsigned vocabulary, Pass pass, const Request& request) {
    for (unsigned token = pass.scored; token < pass.count; ++token) {
        float* row = request.logits + size_t(pass.position + token - request.first_scored) * vocabulary;
        for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < vocabulary; i += gridDim.x * THREADS) row[i] = __ldcg(row_in(rows, token, vocabulary) + i);
    }
}

// The token that follows a row of logits. All blocks call `among_all` or `among`. That is true in thread 0 of the
// one block that then has `best`, as `advance` takes it.
struct Draw {
    Row<false> row;
    Options options;
    Meeting* meeting;
    unsigned ticket;

    __device__ static Key key_of(int token) { return token < 0 ? NOTHING : candidate(0, token); }

    __device__ bool among_all(Key& best) const {
        const bool collected = grid_best(best = row.my_best(), meeting, ticket);
        if (row.truncated(options) && share_with_block(collected, best)) best = key_of(row.truncate<8>(best, options));
        return collected;
    }

    // Under a trie `advance` takes the token's place among the choices.
    __device__ bool among(const Choices& choices, Key& best) const {
        const auto logit = [&](unsigned token) { return row.one(token); };
        int unused;
        if (blockIdx.x == 0) best = gather(choices, [&](unsigned t) { return row.noise.temperature ? row.noise.on_one(logit(t), t) : logit(t); }, unused);
        const bool collected = grid_best(best, meeting, ticket);
        if (!share_with_block(collected, best) || best == NOTHING) return collected;
        if (row.truncated(options))
            best = key_of(row.truncate<1>(best, options, (choices.count + 3) / 4, [&](unsigned quad) { return four_choices(choices, logit, quad); }));
        Key place = NOTHING;
        for (unsigned i = threadIdx.x; i < choices.count; i += THREADS)
            if (choices.token(i) == token_of(best)) place = candidate(0, i);
        __syncthreads();
        best = block_best(place);
        return collected;
    }
};

// Up to MAX_BLOCKS blocks. `cached` tells the host how many positions the cache holds. `loop` is a WHILE node's handle, or 0.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
choose(Pass* next, Posted* posted, const float* rows, unsigned vocabulary, Meeting* meeting, volatile unsigned* outbox,
       const volatile unsigned* cancel, volatile unsigned* cached, unsigned long long loop) {
    let_next_start();
    const Pass pass = next->read();
    if (!pass.count) return wait_for_previous();
    const Request& request = posted->request;
    const Progress at{pass.position + pass.count - 1, 0, __ldcg(&request.progress.node), RUNNING};
    const unsigned ticket = take_ticket(meeting);
    const bool cancelled = threadIdx.x == 0 && ticket == gridDim.x - 1 && *cancel;  // the bus is slow, so ask during the head
    const bool wants_logits = request.logits, in_prompt = at.position + 1 < request.prompt_length;
    const Options options = posted->options;
    const Noise noise{options.temperature, options.seed, 0, at.position + 1 - request.prompt_length, 0};
    const Draw draw{{row_in(rows, pass.count - 1, vocabulary), nullptr, vocabulary, noise}, options, meeting, ticket};
    const Trie* trie = request.trie;
    wait_for_previous();

    if (wants_logits) hand_over(rows, vocabulary, pass, request);
    // Even in the prompt all blocks meet, because none may still be reading the pass when it changes.
    Key best = NOTHING;
    if (!(in_prompt ? grid_best(best, meeting, ticket) : trie ? draw.among(Choices(*trie, at.node), best) : draw.among_all(best))) return;
    const Progress after = posted->request.progress = advance(request, posted->text(), at, best, cancelled, outbox);
    *next = pass_at(after, *posted), *cached = after.status == STUCK ? 0 : at.position + 1;  // what overflowed is not reused
    if (after.status == RUNNING) posted->text()[after.position] = after.token;
    else if (loop) cudaGraphSetConditional(loop, 0);
}
