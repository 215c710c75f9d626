// Kernels that know how long they ran, because they count their own cycles.
#include "labkit/measure/kernels/clock.cuh"
using u64 = unsigned long long;

// Sums over all launches.
struct Tally {
    u64 launches, cycles, ns;
};

// One thread. A spin can only end every few dozen cycles, so `dither` adds 0 to 255 more in turn:
// over 256 launches the mean then follows `cycles` to a fraction of one.
extern "C" __global__ void spin(unsigned cycles, int dither, Tally* tally) {
    const Tally so_far = *tally;
    const unsigned target = cycles + (dither ? so_far.launches * 37 % 256 : 0);
    tally->launches = so_far.launches + 1;  // waits for the load, which so stays out of the count
    const u64 start_ns = now_ns();
    const long long start = clock64();
    unsigned counted;
    do {
        counted = clock64() - start;
    } while (counted < target);
    tally->ns = so_far.ns + (now_ns() - start_ns);
    tally->cycles = so_far.cycles + counted;
}

// The steps by which the device's timestamp moves.
extern "C" __global__ void ticks(unsigned count, unsigned* steps) {
    for (unsigned i = 0; i < count; ++i) {
        const u64 before = now_ns();
        u64 after = before;
        for (unsigned polls = 0; after == before && polls < 1'000'000; ++polls) after = now_ns();
        steps[i] = after - before;
    }
}

extern "C" __global__ void sleep(unsigned ns, unsigned count, unsigned* cycles) {
#pragma unroll 1
    for (unsigned i = 0; i < count; ++i) {
        const long long start = clock64();
        __nanosleep(ns);
        cycles[i] = clock64() - start;
    }
}
