// Taking a request in, and scoring the rows of the output head that it allows.
#pragma once
#include "labkit/decode/request/kernels/request.cuh"
#include "model.cuh"

struct Posted {
    Request request;
    unsigned prompt[POSITIONS];
};

// Brings the request across the bus once, and clears the words that the engine needs to be zero.
extern "C" __global__ void begin(const Posted* from_host, Posted* mine, uint4* cleared, unsigned count) {
    const auto copy = [&](unsigned i) {
        reinterpret_cast<unsigned*>(mine)[i] = reinterpret_cast<const unsigned*>(from_host)[i];
    };
    const unsigned length = from_host->request.prompt_length;
    if (threadIdx.x < sizeof(Posted) / 4) copy(threadIdx.x);  // a short prompt does not wait for its length
    for (unsigned i = blockDim.x + threadIdx.x; i < sizeof(Request) / 4 + length; i += blockDim.x) copy(i);
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) cleared[i] = {};
}

// The best of the choices from `from` to `to`, in tiles of 16 a warp and `stride` apart. Reduce the keys
// afterwards. `row_of(choice)` is its row of `head`, or NO_TOKEN. `prepare()` writes x, as in `multiply`.
template <unsigned ROWS, class Prepare, class RowOf>
__device__ Key best_choice(const Matrix<ROWS, HIDDEN>& head, const Vector<HIDDEN>& x, Prepare prepare,
                           unsigned from, unsigned to, unsigned stride, RowOf row_of, float* logits) {
    struct Pending {
        Tile<ROWS, HIDDEN> tile;
        bool wanted;
    };
    const bool odd = threadIdx.x % 2;  // the lanes that hold a pair of results take one each
    const auto ask = [&](unsigned start) {
        const unsigned i = start + threadIdx.x % 32 / 4;
        const unsigned first = i < to ? row_of(i) : NO_TOKEN;
        const unsigned second = i + 8 < to ? row_of(i + 8) : NO_TOKEN;
        Pending pending;
        pending.tile.load(head, min(first, ROWS - 1), min(second, ROWS - 1));
        pending.wanted = (odd ? second : first) != NO_TOKEN;
        return pending;
    };
    Best best;
    unsigned start = from + threadIdx.x / 32 * 16;
    Pending next;
    if (start < to) next = ask(start);
    prepare();
    __syncthreads();
#pragma unroll 1
    for (; start < to; start += stride) {
        const Pending now = next;
        if (start + stride < to) next = ask(start + stride);
        const float2 pair = now.tile.dot(x);
        const float y = odd ? pair.y : pair.x;
        const unsigned choice = start + threadIdx.x % 32 / 4 + 8 * odd;
        if (now.wanted & (y > best.score)) best = {y, choice};
        // In PTX, because after a plain store the compiler would load x again for every tile.
        if (logits && now.wanted) asm volatile("st.global.f32 [%0], %1;" : : "l"(logits + choice), "f"(y));
    }
    return best.key();
}

// Only the rows that the trie allows are read.
template <class Prepare>
__device__ Key best_allowed(const Weights& weights, const Vector<HIDDEN>& x, Prepare prepare,
                            const Choices& choices, unsigned from, unsigned stride) {
    const auto row_of = [&](unsigned i) { return choices.token(i); };
    return best_choice(weights.output, x, prepare, from, choices.count, stride, row_of, nullptr);
}

__device__ inline float* logits_row(const Request& request, unsigned position) {
    return request.logits ? request.logits + size_t(position - request.first_scored) * VOCABULARY : nullptr;
}
