// What a changed graph runs. Each node folds an amount into one word, so the result shows every node's
// argument and their order.
#include "../common/graph_calls.cuh"

extern "C" __global__ void step(unsigned* word, unsigned amount) { *word = 5 * *word + amount; }

extern "C" __global__ void step_from_memory(unsigned* word, const unsigned* amount) {
    *word = 5 * *word + *amount;
}

extern "C" __global__ void step_unless_zero(unsigned* word, const unsigned* amount) {
    const unsigned added = *amount;
    if (added) *word = 5 * *word + added;
}

// For an IF or a SWITCH node that follows.
extern "C" __global__ void decide(cudaGraphConditionalHandle handle, const unsigned* choice) {
    cudaGraphSetConditional(handle, *choice);
}

// Ends a WHILE node after one pass. If an update ever left it with a wrong handle, the count ends it.
extern "C" __global__ void leave(cudaGraphConditionalHandle loop, unsigned* passes) {
    *passes += 1;
    if (*passes > 1000) __trap();
    cudaGraphSetConditional(loop, 0);
}
