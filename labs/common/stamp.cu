#include "labkit/gpu/kernels/edge.cuh"
#include "labkit/measure/kernels/clock.cuh"

// One thread, at the end of each pass: notes the card's clock where the host can see it.
extern "C" __global__ void stamp(unsigned* passes, volatile unsigned long long* times, unsigned most) {
    let_next_start();
    wait_for_previous();
    const unsigned pass = atomicAdd(passes, 1);
    if (pass < most) times[pass] = now_ns();
}
