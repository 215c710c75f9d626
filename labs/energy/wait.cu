#include "labkit/measure/kernels/clock.cuh"

// Every thread polls `word` until it is set, or for `patience_ns`, and sleeps for `sleep_ns` between polls.
extern "C" __global__ void wait_for(const volatile unsigned* word, unsigned sleep_ns, unsigned patience_ns,
                                    unsigned* polls) {
    const unsigned long long start = now_ns();
    unsigned count = 0;
    while (!*word && now_ns() - start < patience_ns) {
        if (sleep_ns) __nanosleep(sleep_ns);
        ++count;
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) *polls = count;
}
