// What the timers need on the device.
#include "clock.cuh"

// Blocks its stream until the host sets flags[0]. The host may itself be stuck behind this
// kernel (a full launch queue), so it gives up after `patience_ns` and says so in flags[1].
extern "C" __global__ void hold(volatile unsigned* flags, unsigned long long patience_ns) {
    const unsigned long long start = now_ns();
    while (!flags[0]) {
        if (now_ns() - start > patience_ns) {
            flags[1] = 1;
            return;
        }
    }
}

// Watches the clock. A jump means that the card ran another process's work meanwhile.
extern "C" __global__ void watch(unsigned long long span_ns, unsigned long long jump_ns,
                                 unsigned long long* watched_and_lost) {
    const unsigned long long start = now_ns();
    unsigned long long last = start, lost = 0;
    while (last - start < span_ns) {
        const unsigned long long now = now_ns();
        if (now - last > jump_ns) lost += now - last;
        last = now;
    }
    watched_and_lost[0] = last - start;
    watched_and_lost[1] = lost;
}

// Counts cycles and nanoseconds side by side. It starts and ends just after a tick, which may be a
// microsecond long.
extern "C" __global__ void count_clock(unsigned long long span_ns, unsigned long long* cycles_and_ns) {
    const auto tick_after = [](unsigned long long ns) {
        unsigned long long now = now_ns();
        for (unsigned polls = 0; now <= ns && polls < 1u << 30; ++polls) now = now_ns();
        return now;
    };
    const unsigned long long first = tick_after(now_ns());
    const unsigned long long start = clock64();
    const unsigned long long last = tick_after(first + span_ns);
    cycles_and_ns[0] = clock64() - start;
    cycles_and_ns[1] = last - first;
}

// Pushes everything else out of L2 by reading zeros, which leaves no dirty line behind.
extern "C" __global__ void evict(uint4* zeros, unsigned long long count) {
    unsigned seen = 0;
    for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        seen |= __ldcg(zeros + i).x;
    if (seen) zeros[0].x = seen;  // never true, but it keeps the loads
}
