// The step's last kernel, once for each way of saying "stop".
#include "labkit/measure/kernels/clock.cuh"
#include "../common/graph_calls.cuh"
#include "../common/decode_step.cuh"

// Leaves s->done for the host to copy back.
extern "C" __global__ void finish(Sequence* s, unsigned index, int overlap, unsigned* tokens) {
    emit(s, index, overlap, tokens);
}

// Token and stop bit share one word that is never zero, so the host needs no fence to read it whole.
__device__ void post(volatile unsigned* outbox, Emitted e) {
    if (threadIdx.x == 0 && e.fresh) outbox[e.position] = unsigned(e.done) << 31 | (e.token + 1);
}

extern "C" __global__ void finish_mapped(Sequence* s, unsigned index, int overlap, unsigned* tokens,
                                         unsigned* outbox) {
    post(outbox, emit(s, index, overlap, tokens));
}

// Writes the WHILE node's predicate. One thread only: racing calls are undefined.
extern "C" __global__ void finish_while(Sequence* s, unsigned index, int overlap, unsigned* tokens,
                                        cudaGraphConditionalHandle loop) {
    const Emitted e = emit(s, index, overlap, tokens);
    if (threadIdx.x == 0 && e.done) cudaGraphSetConditional(loop, 0);
}

// The same, but it streams each token out and looks for a cancel, which costs a read across the bus.
extern "C" __global__ void finish_streaming(Sequence* s, unsigned index, int overlap, unsigned* tokens,
                                            cudaGraphConditionalHandle loop, unsigned* outbox,
                                            const volatile unsigned* cancel, unsigned long long* posted_ns) {
    const Emitted e = emit(s, index, overlap, tokens, threadIdx.x == 0 && *cancel);
    if (threadIdx.x == 0 && e.fresh) posted_ns[e.position] = now_ns();
    post(outbox, e);
    if (threadIdx.x == 0 && e.done) cudaGraphSetConditional(loop, 0);
}

// Answers each of the host's pings with the card's clock, to line the two clocks up.
extern "C" __global__ void echo_clock(const volatile unsigned* ping, volatile unsigned long long* pong,
                                      unsigned pings) {
    const unsigned long long give_up = now_ns() + 1'000'000'000;
    for (unsigned i = 0; i < pings; ++i) {
        while (*ping <= i)
            if (now_ns() > give_up) return;
        pong[i] = now_ns();
    }
}

// For trying the rules: counts passes, ends `loop` on every `period`th, and re-arms `inner` if there is one.
extern "C" __global__ void count_pass(unsigned* passes, unsigned period, cudaGraphConditionalHandle loop,
                                      int has_inner, cudaGraphConditionalHandle inner) {
    if (has_inner) cudaGraphSetConditional(inner, 1);
    *passes += 1;
    if (*passes % period == 0) cudaGraphSetConditional(loop, 0);
}
