// The portable engine: a kernel for each layer, and one to choose the token. Shares pass through global
// memory. Every kernel is guarded, so a step past the end does nothing.
#include "choice.cuh"
#include "labkit/gpu/kernels/edge.cuh"
#include "layer.cuh"

// The driver supplies this when it loads the cubin.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

struct Work {
    GridReduction reduction;
    Share shares[LAYERS][PARTS];
};

__device__ unsigned needs[] = {sizeof(Work), sizeof(GridReduction)};  // the host reads these

// One block for each part.
extern "C" __global__ void __launch_bounds__(THREADS)
    layer(const Weights* weights, Cache* cache, const Posted* posted, Work* work, unsigned index,
          const volatile unsigned* cancel) {
    __shared__ Scratch s;
    const Part& part = weights->part[index][blockIdx.x];
    const bool is_head = blockIdx.x < HEADS;
    const bool is_last = blockIdx.x == PARTS - 1;
    let_next_start();
    wait_for_previous();
    const Progress at = posted->request.progress;
    if (at.status != RUNNING) return;

    Share& out = work->shares[index][blockIdx.x];
    const bool asks_host = is_last && index == LAYERS - 1 && threadIdx.x == 0;
    const unsigned cancelled = asks_host ? *cancel : 0;
    const auto input = [&](unsigned i) {
        return index ? add_up(work->shares[index - 1], i) : to_float(weights->embedding[at.token][i]);
    };
    const bool unread = index == LAYERS - 1 && at.position < posted->request.first_scored;
    take_rotation(weights->rotation[at.position], s);
    if (is_head)
        run_head(part, input, cache->slot[index][blockIdx.x], at.position, unread, s, out);
    else
        run_slice(part, input, is_last, s, out);
    if (asks_host) out.cancelled = cancelled;
}

// Up to MAX_BLOCKS blocks. True in one thread, if this step was the last.
__device__ inline bool choose_token(const Weights& weights, Posted& posted, Work& work,
                                    volatile unsigned* outbox) {
    __shared__ Scratch s;
    let_next_start();
    wait_for_previous();
    const Request& request = posted.request;
    const Progress at = request.progress;
    if (at.status != RUNNING) return false;

    const unsigned ticket = take_ticket(&work.reduction);
    const Share* shares = work.shares[LAYERS - 1];
    const bool cancelled = shares[PARTS - 1].cancelled;
    Key best = NOTHING;
    if (at.position >= request.first_scored) {
        const auto prepare = [&] {
            normalise([&](unsigned i) { return add_up(shares, i); }, weights.final_norm, s);
        };
        const unsigned from = blockIdx.x * WARPS * 16;
        const unsigned stride = gridDim.x * WARPS * 16;
        if (request.trie) {
            best = best_allowed(weights, s.normal, prepare, Choices(*request.trie, at.node), from, stride);
        } else {
            const auto row_of = [](unsigned i) { return i; };
            best = best_choice(weights.output, s.normal, prepare, from, VOCABULARY, stride, row_of,
                               logits_row(request, at.position));
        }
    }
    // All blocks reduce even in the prompt, because none may still be reading the progress when it changes.
    if (!grid_best(best, &work.reduction, ticket)) return false;
    posted.request.progress = advance(request, posted.prompt, at, best, cancelled, outbox);
    return posted.request.progress.status != RUNNING;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    choose(const Weights* weights, Posted* posted, Work* work, volatile unsigned* outbox) {
    choose_token(*weights, *posted, *work, outbox);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    choose_in_loop(const Weights* weights, Posted* posted, Work* work, volatile unsigned* outbox,
                   unsigned long long loop) {
    if (choose_token(*weights, *posted, *work, outbox)) cudaGraphSetConditional(loop, 0);
}
