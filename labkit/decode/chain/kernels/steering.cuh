// What makes a request of the passes: taking it in, starting a pass, and choosing what the next one reads.
#pragma once
#include "labkit/decode/kernels/gather.cuh"
#include "labkit/decode/kernels/request.cuh"
#include "labkit/decode/kernels/truncation.cuh"
#include "stages.cuh"

// The driver supplies this when it loads the cubin.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

struct alignas(16) Options {
    unsigned long long seed;
    float temperature, top_p;
    unsigned top_k, width;  // width: the most prompt tokens in a pass
};

struct Posted {
    Request request;  // its first position is the first one that the cache lacks
    Options options;
    unsigned text[32 * PAGES];  // the prompt, and then the reply
};

__device__ inline Pass pass_at(Progress at, const Posted& posted) {
    const Request& request = posted.request;
    const unsigned count = at.position < request.prompt_length ? min(posted.options.width, request.prompt_length - at.position) : 1;
    return {at.position, at.status == RUNNING ? count : 0, max(request.first_scored, at.position) - at.position, 0};
}

// Brings the request across the bus, without the part of its prompt that the cache already holds.
extern "C" __global__ void begin(const Posted* from_host, Posted* mine, Pass* first) {
    if (threadIdx.x < (sizeof(Request) + sizeof(Options)) / 16) reinterpret_cast<uint4*>(mine)[threadIdx.x] = reinterpret_cast<const uint4*>(from_host)[threadIdx.x];
    __syncthreads();
    const Progress at = mine->request.progress;
    for (unsigned i = at.position + threadIdx.x, end = mine->request.prompt_length; i < end; i += blockDim.x) mine->text[i] = from_host->text[i];
    if (threadIdx.x == 0) *first = pass_at(at, *mine);
}

// blockIdx.y is the token. The table is packed like the output head, so that a tied model keeps one copy.
extern "C" __global__ void __launch_bounds__(THREADS)
embed(const Pass* next, const Posted* posted, const Short* table, const float* frequencies, Rotation* rotation, Residual* residual,
      const float* gain, Vectors<HIDDEN>* gained, const float* gain_too, Vectors<HIDDEN>* gained_too, Moments* moments) {
    const unsigned pair = blockIdx.x * THREADS + threadIdx.x, row = pair / 8 * 16 + pair % 8, token = blockIdx.y;
    const bool has_row = row < HIDDEN;
    const BeforeNorm norm{gained, gained_too, moments, two_of(gain, row, has_row), two_of(gain_too, row, has_row)};
    wait_for_previous(), let_next_start();  // in this order: see Pass
    const Pass pass = next->read();
    if (token >= pass.count) return;
    const unsigned id = __ldcg(&posted->text[pass.position + token]);
    const auto element = [&](unsigned i) { return has_row ? widened(table[packed_at(id, i, HIDDEN, HEAD_TILES)]) : 0; };
    const float2 x{element(row), element(row + 8)};
    if (pair < HEAD / 2) {
        // The angle is rounded to float32, as in transformers. In half-turns it needs no slow reduction.
        const double half_turns = __fmul_rn(pass.position + token, frequencies[pair]) * 0.3183098861837907;
        float2& turn = rotation->cos_sin[token][pair];
        sincospif(float(half_turns - 2 * rint(half_turns / 2)), &turn.y, &turn.x);
    }
    norm.write(*residual, token, row, x, has_row);
}

// For a caller who asked for the logits themselves.
__device__ inline void hand_over(const Logits& logits, Pass pass, const Request& request) {
    for (unsigned token = pass.scored; token < pass.count; ++token) {
        float* row = request.logits + size_t(pass.position + token - request.first_scored) * VOCABULARY;
        for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < VOCABULARY; i += gridDim.x * THREADS) row[i] = __ldcg(&logits.of[token][i]);
    }
}

// The token that follows a row of logits. All blocks call `among_all` or `among`. That is true in thread 0 of the
// one block that then has `best`, as `advance` takes it.
struct Draw {
    const float* row;
    Options options;
    Noise noise;
    Meeting* meeting;
    unsigned ticket;

    __device__ bool truncated() const { return noise.temperature && (options.top_k || options.top_p < 1); }
    __device__ float logit_of(unsigned token) const { return __ldcg(row + token); }

    template <class Load>
    __device__ Key truncate(Key best, unsigned quads, Load load) const {
        const int token = truncated_draw(token_of(best), options.top_k, options.top_p, noise, quads, load, [&](unsigned t) { return logit_of(t); });
        return token < 0 ? NOTHING : candidate(0, token);
    }

    __device__ bool among_all(Key& best) const {
        constexpr unsigned QUADS = (VOCABULARY + 3) / 4;
        const auto four_of = [&](unsigned quad) { return __ldcg(reinterpret_cast<const float4*>(row) + quad); };
        const auto real = [](unsigned quad) { return VOCABULARY % 4 ? four_bits(~0u, quad, VOCABULARY) : 15; };
        Best mine;
        for (unsigned quad = blockIdx.x * THREADS + threadIdx.x; quad < QUADS; quad += gridDim.x * THREADS)
            mine.offer(noise.temperature ? noise.on_four(four_of(quad), quad) : four_of(quad), quad, real(quad));
        const bool collected = grid_best(best = mine.key(), meeting, ticket);
        if (truncated() && share_with_block(collected, best))
            best = truncate(best, QUADS, [&](unsigned quad) { return Four::of(four_of(quad), quad, real(quad)); });
        return collected;
    }

    // Under a trie `advance` takes the token's place among the choices.
    __device__ bool among(const Choices& choices, Key& best) const {
        const auto logit = [&](unsigned token) { return logit_of(token); };
        int unused;
        if (blockIdx.x == 0) best = gather(choices, [&](unsigned t) { return noise.temperature ? noise.on_one(logit(t), t) : logit(t); }, unused);
        const bool collected = grid_best(best, meeting, ticket);
        if (!share_with_block(collected, best) || best == NOTHING) return collected;
        if (truncated()) best = truncate(best, (choices.count + 3) / 4, [&](unsigned quad) { return four_choices(choices, logit, quad); });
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
choose(Pass* next, Posted* posted, const Logits* logits, Meeting* meeting, volatile unsigned* outbox, const volatile unsigned* cancel,
       volatile unsigned* cached, unsigned long long loop) {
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
    const Draw draw{logits->of[pass.count - 1], options, noise, meeting, ticket};
    const Trie* trie = request.trie;
    wait_for_previous();

    if (wants_logits) hand_over(*logits, pass, request);
    // Even in the prompt all blocks meet, because none may still be reading the pass when it changes.
    Key best = NOTHING;
    if (!(in_prompt ? grid_best(best, meeting, ticket) : trie ? draw.among(Choices(*trie, at.node), best) : draw.among_all(best))) return;
    const Progress after = posted->request.progress = advance(request, posted->text, at, best, cancelled, outbox);
    *next = pass_at(after, *posted), *cached = at.position + 1;
    if (after.status == RUNNING) posted->text[after.position] = after.token;
    else if (loop) cudaGraphSetConditional(loop, 0);
}
