// The card's own clock, in nanoseconds. All its SMs, and all processes, read the same one.
#pragma once

__device__ inline unsigned long long now_ns() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}
