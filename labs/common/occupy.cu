#include "labkit/measure/kernels/clock.cuh"

// Each block holds its place for `ns`, and notes its SM and when it started and ended.
extern "C" __global__ void occupy(unsigned ns, unsigned long long* sm_start_end) {
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    const unsigned long long start = now_ns();
    while (now_ns() - start < ns) __nanosleep(100);
    unsigned long long* mine = sm_start_end + 3 * blockIdx.x;
    if (threadIdx.x == 0) {
        mine[0] = sm;
        mine[1] = start;
        mine[2] = now_ns();
    }
}
