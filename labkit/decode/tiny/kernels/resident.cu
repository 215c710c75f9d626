// targets: sm_90 sm_100 sm_120
// The resident engine: one kernel for a whole request, with the weights in shared memory.
// The first cluster runs the layers, a block for each part, and hands shares on through its inboxes.
// The last block watches for a cancel. Each of the others scores a range of the output head.
// Launch it cooperatively, in clusters of PARTS: the roles wait for one another.
#include "labkit/gpu/kernels/cluster.cuh"
#include "layer.cuh"
#include "labkit/gpu/kernels/tagged_word.cuh"
#include "choice.cuh"

constexpr unsigned STOP = ~0u;  // a round later than any other

struct Exchange {
    // To the scorers: a copy from each part, since many readers slow a word down.
    TaggedWord hidden[PARTS][HIDDEN];
    TaggedWord best[THREADS];  // from them, two for each key
    TaggedWord cancel;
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
__device__ unsigned needs[] = {sizeof(LayersMemory), SCORER_ROWS, THREADS / 2,
                               (sizeof(Exchange) + 15) / 16 * 16};

// Global to shared memory with every copy in flight at once. End with finish_copies.
__device__ inline void start_copy(void* to, const void* from, unsigned bytes) {
    for (unsigned i = 16 * threadIdx.x; i < bytes; i += 16 * THREADS)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     :
                     : "r"(shared_address(to) + i), "l"((const char*)from + i));
}

__device__ inline void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

__device__ inline unsigned scorers() { return gridDim.x - PARTS - 1; }

__device__ inline void score_rows(const Weights& weights, const Request request, Exchange& exchange,
                                  ScorerMemory& m) {
    const unsigned me = blockIdx.x - PARTS;
    const unsigned each = (VOCABULARY + scorers() - 1) / scorers();
    const unsigned from = min(me * each, VOCABULARY);
    const unsigned to = min(from + each, VOCABULARY);
    for (unsigned p = 0; p < HIDDEN / 32; ++p)
        start_copy(m.rows.panel[p], weights.output.panel[p] + from, 64 * (to - from));
    finish_copies();

    for (unsigned position = request.first_scored; position <= request.last_position; ++position) {
        bool stop = false;
        const auto prepare = [&] {
            for (unsigned i = threadIdx.x; i < HIDDEN; i += THREADS) {
                const auto [value, round] = exchange.hidden[me % PARTS][i].await(position + 1);
                m.x.set(i, __uint_as_float(value));
                stop |= round == STOP;
            }
        };
        const auto row_of = [&](unsigned i) { return i - from; };
        const Key mine =
            best_choice(m.rows, m.x, prepare, from, to, 16 * WARPS, row_of, logits_row(request, position));
        const Key best = block_best(mine);
        if (threadIdx.x < 2)
            exchange.best[2 * me + threadIdx.x].post(unsigned(best >> 32 * threadIdx.x), position + 1);
        if (__syncthreads_or(stop)) return;  // last, to keep it off every step's path; nobody reads that key
    }
}

__device__ inline Key collect_best(const Exchange& exchange, unsigned position) {
    const bool has_one = threadIdx.x < 2 * scorers();
    const unsigned low = has_one ? exchange.best[threadIdx.x].await(position + 1).value : 0;
    const unsigned high = __shfl_down_sync(~0u, low, 1);
    return has_one && threadIdx.x % 2 == 0 ? Key(high) << 32 | low : NOTHING;
}

// A read across the bus takes longer than a layer, so no block with work to do makes it.
__device__ inline void watch(const volatile unsigned* cancel, Exchange& exchange) {
    for (unsigned polls = 0; polls < MAX_POLLS && exchange.hidden[0][0].peek().round != STOP; ++polls) {
        if (*cancel) {
            exchange.cancel.post(1, 1);
            return;
        }
    }
}

// Every block of the cluster keeps the progress for itself. They see the same bits, so they agree.
__device__ inline void run_layers(const Weights& weights, Cache& cache, const Posted& posted,
                                  Exchange& exchange, volatile unsigned* outbox, LayersMemory& m) {
    const unsigned me = blockIdx.x;
    const bool is_head = me < HEADS, is_last = me == PARTS - 1;
    Scratch& s = m.scratch;
    const Request& request = m.request;
    for (unsigned index = 0; index < LAYERS; ++index)
        start_copy(&m.part[index], &weights.part[index][me], sizeof(Part));
    start_copy(&m.final_norm, &weights.final_norm, sizeof(Norm));
    start_copy(&m.request, &posted.request, sizeof(Request));
    m.inbox.open();
    finish_copies();

    unsigned round = 0;
    for (Progress at = request.progress; at.status == RUNNING;) {
        const bool scored = at.position >= request.first_scored;
        take_rotation(weights.rotation[at.position], s);
#pragma unroll 1
        for (unsigned index = 0; index < LAYERS; ++index, ++round) {
            const auto input = [&](unsigned i) {
                return index ? add_up(m.inbox.receive(round - 1), i)
                             : to_float(weights.embedding[at.token][i]);
            };
            const bool is_final = index == LAYERS - 1;
            const bool asks_watcher = is_final && is_last && threadIdx.x == 0;
            const unsigned cancelled = asks_watcher ? exchange.cancel.peek().value : 0;
            if (is_head)
                run_head(m.part[index], input, cache.slot[index][me], at.position, is_final && !scored, s,
                         m.out);
            else
                run_slice(m.part[index], input, is_last, s, m.out);
            if (asks_watcher) m.out.cancelled = cancelled;
            __syncthreads();
            m.inbox.send<THREADS>(m.out, round, PARTS);
        }

        const Share* shares = m.inbox.receive(round - 1);
        const auto output = [&](unsigned i) { return add_up(shares, i); };
        const bool cancelled = shares[PARTS - 1].cancelled;
        Key best = NOTHING;
        if (scored && request.trie) {  // few rows, so every block scores them all
            const auto prepare = [&] { normalise(output, m.final_norm, s); };
            const Choices choices(*request.trie, at.node);
            best = block_best(best_allowed(weights, s.normal, prepare, choices, 0, 16 * WARPS));
        } else if (scored) {
            normalise(output, m.final_norm, s, [&](unsigned i, float value) {
                exchange.hidden[me][i].post(__float_as_uint(value), at.position + 1);
            });
            best = block_best(collect_best(exchange, at.position));
        }
        const bool tells_host = is_last && threadIdx.x == 0;
        at = advance(request, posted.prompt, at, best, cancelled, tells_host ? outbox : nullptr);
    }
    // No block may leave while a message to it is under way, nor stop the scorers while another still
    // collects their keys.
    cluster_barrier();
    for (unsigned i = threadIdx.x; i < HIDDEN; i += THREADS) exchange.hidden[me][i].post(0, STOP);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    decode(const Weights* weights, Cache* cache, const Posted* posted, Exchange* exchange,
           volatile unsigned* outbox, const volatile unsigned* cancel) {
    extern __shared__ uint4 dynamic[];
    // The shuffle keeps the address in a register. In a cluster the compiler otherwise rebuilds it from a
    // slow special register.
    void* const memory = __cvta_shared_to_generic(__shfl_sync(~0u, shared_address(dynamic), 0));
    if (blockIdx.x < PARTS) {
        run_layers(*weights, *cache, *posted, *exchange, outbox, *reinterpret_cast<LayersMemory*>(memory));
    } else if (blockIdx.x == gridDim.x - 1) {
        if (threadIdx.x == 0) watch(cancel, *exchange);
    } else if (!posted->request.trie) {
        score_rows(*weights, posted->request, *exchange, *reinterpret_cast<ScorerMemory*>(memory));
    }
}
