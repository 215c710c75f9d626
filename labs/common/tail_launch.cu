// Apart from the other kernels, because a WHILE body may not hold one that launches graphs.
#include "graph_calls.cuh"
#include "decode_step.cuh"

extern "C" __global__ void finish_tail(Sequence* s, unsigned index, int overlap, unsigned* tokens) {
    const Emitted e = emit(s, index, overlap, tokens);
    if (threadIdx.x == 0 && !e.done) cudaGraphLaunch(current_graph(), TAIL_LAUNCH);
}
