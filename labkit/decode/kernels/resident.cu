// targets: sm_90 sm_100 sm_120
// The resident engine: one kernel for a whole request, with the weights in shared memory.
// The first cluster runs the layers, a block for each part, and hands shares on through its inboxes.
// The last block watches for a cancel. Each of the others scores a range of the output head.
// Launch it cooperatively, in clusters of PARTS: the roles wait for one another.
#include "cluster.cuh"
#include "layer.cuh"
#include "letters.cuh"
#include "request.cuh"

constexpr unsigned STOP = ~0u;  // a round later than any other

struct Post {
    Letter hidden[HIDDEN];  // to the scorers
    Letter best[THREADS];   // from them, two for each key
    Letter cancel;
};

struct LayersMemory {
    Part part[LAYERS];
    Inbox<Share, PARTS> inbox;
    Share out;
    Scratch scratch;
    Norm final_norm;
    Request request;
};

constexpr unsigned SCORER_ROWS = sizeof(Part) * LAYERS / (2 * HIDDEN);
struct ScorerMemory {
    Matrix<SCORER_ROWS, HIDDEN> rows;
    Vector<HIDDEN> x;
};

// The host reads these to size the launch.
__device__ unsigned needs[] = {sizeof(LayersMemory), SCORER_ROWS, THREADS / 2};

// Global to shared memory with every copy in flight at once. End with finish_copies.
__device__ inline void start_copy(void* to, const void* from, unsigned bytes) {
    for (unsigned i = 16 * threadIdx.x; i < bytes; i += 16 * THREADS)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to) + i), "l"((const char*)from + i));
}

__device__ inline void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

__device__ inline unsigned scorers() { return gridDim.x - PARTS - 1; }

__device__ inline void score_rows(const Weights& weights, const Request request, Post& post, ScorerMemory& m) {
    const unsigned me = blockIdx.x - PARTS, each = (VOCABULARY + scorers() - 1) / scorers();
    const unsigned from = min(me * each, VOCABULARY), to = min(from + each, VOCABULARY);
    for (unsigned p = 0; p < HIDDEN / 32; ++p) start_copy(m.rows.panel[p], weights.output.panel[p] + from, 64 * (to - from));
    finish_copies();

    for (unsigned position = request.first_scored; position <= request.last_position; ++position) {
        bool stop = false;
        for (unsigned i = threadIdx.x; i < HIDDEN; i += THREADS) {
            const auto [value, round] = post.hidden[i].await(position + 1);
            m.x.set(i, __uint_as_float(value));
            stop |= round == STOP;
        }
        if (__syncthreads_or(stop)) return;
        const Key best = block_best(best_choice(m.rows, m.x, from, to, 16 * WARPS, [&](unsigned i) { return i - from; },
                                                logits_row(request, position)));
        if (threadIdx.x < 2) post.best[2 * me + threadIdx.x].post(unsigned(best >> 32 * threadIdx.x), position + 1);
    }
}

__device__ inline Key collect_best(const Post& post, unsigned position) {
    const bool has_one = threadIdx.x < 2 * scorers();
    const unsigned low = has_one ? post.best[threadIdx.x].await(position + 1).value : 0;
    const unsigned high = __shfl_down_sync(~0u, low, 1);
    return has_one && threadIdx.x % 2 == 0 ? Key(high) << 32 | low : NOTHING;
}

// A read across the bus takes longer than a layer, so no block with work to do makes it.
__device__ inline void watch(const volatile unsigned* cancel, Post& post) {
    for (unsigned polls = 0; polls < MAX_POLLS && post.hidden[0].peek().round != STOP; ++polls)
        if (*cancel) return post.cancel.post(1, 1);
}

// Every block of the cluster keeps the progress for itself. They see the same bits, so they agree.
__device__ inline void run_layers(const Weights& weights, Cache& cache, const Posted& posted, Post& post,
                                  volatile unsigned* outbox, LayersMemory& m) {
    const unsigned me = blockIdx.x, warp = threadIdx.x / 32;
    const bool is_head = me < HEADS, is_last = me == PARTS - 1;
    Scratch& s = m.scratch;
    const Request& request = m.request;
    for (unsigned index = 0; index < LAYERS; ++index) start_copy(&m.part[index], &weights.part[index][me], sizeof(Part));
    start_copy(&m.final_norm, &weights.final_norm, sizeof(Norm));
    start_copy(&m.request, &posted.request, sizeof(Request));
    m.inbox.open();
    finish_copies();

    unsigned round = 0;
    for (Progress at = request.progress; at.status == RUNNING;) {
        if (warp == 1) take_rotation(weights.rotation[at.position], s);
#pragma unroll 1
        for (unsigned index = 0; index < LAYERS; ++index, ++round) {
            const Part& part = m.part[index];
            Slot* slots = cache.slot[index][is_head ? me : 0];
            const Batch first = fetch(slots, 0, is_head ? at.position : 0);
            if (warp == 0) take_input(index ? add_up(m.inbox.receive(round - 1)) : embed(weights, at.token), part.norm, s);
            const bool asks_watcher = is_last && index == LAYERS - 1 && threadIdx.x == THREADS - 1;
            const unsigned cancelled = asks_watcher ? post.cancel.peek().value : 0;
            __syncthreads();
            if (is_head) run_head(part, slots, at.position, first, s, m.out);
            else run_slice(part, is_last, s, m.out);
            if (asks_watcher) m.out.cancelled = cancelled;
            __syncthreads();
            m.inbox.send(m.out, round, PARTS);
        }

        const Share* shares = m.inbox.receive(round - 1);
        const bool cancelled = shares[PARTS - 1].cancelled;
        Key best = NOTHING;
        if (at.position >= request.first_scored && request.trie) {  // few rows, so every block scores them all
            const Choices choices(*request.trie, at.node);
            if (warp == 0) take_input(add_up(shares), m.final_norm, s);
            __syncthreads();
            best = block_best(best_allowed(weights, s.normal, choices, 0, 16 * WARPS));
        } else if (at.position >= request.first_scored) {
            if (me == 0 && warp == 0)
                normalise(add_up(shares), m.final_norm,
                          [&](unsigned i, float value) { post.hidden[i].post(__float_as_uint(value), at.position + 1); });
            best = block_best(collect_best(post, at.position));
        }
        at = advance(request, posted.prompt, at, best, cancelled, is_last && threadIdx.x == THREADS - 1 ? outbox : nullptr);
    }
    if (me == 0)
        for (unsigned i = threadIdx.x; i < HIDDEN; i += THREADS) post.hidden[i].post(0, STOP);
    cluster_barrier();  // no block may leave while a message to it is under way
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
decode(const Weights* weights, Cache* cache, const Posted* posted, Post* post, volatile unsigned* outbox,
       const volatile unsigned* cancel) {
    extern __shared__ uint4 memory[];
    if (blockIdx.x < PARTS) {
        run_layers(*weights, *cache, *posted, *post, outbox, *reinterpret_cast<LayersMemory*>(memory));
    } else if (blockIdx.x == gridDim.x - 1) {
        if (threadIdx.x == 0) watch(cancel, *post);
    } else if (!posted->request.trie) {
        score_rows(*weights, posted->request, *post, *reinterpret_cast<ScorerMemory*>(memory));
    }
}
