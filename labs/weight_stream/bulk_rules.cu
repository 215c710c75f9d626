// targets: sm_90 sm_100 sm_120
// The documented rules of bulk copies and bulk prefetches, each tried by one thread.

constexpr unsigned ROOM = 32768;

struct Copier {
    alignas(128) unsigned char bytes[ROOM];
    unsigned long long arrived;

    __device__ unsigned barrier() { return __cvta_generic_to_shared(&arrived); }
    __device__ void expect(unsigned count) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(barrier()) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :
                     : "r"(barrier()), "r"(count)
                     : "memory");
    }
    __device__ void copy(unsigned to, const void* from, unsigned count) {
        asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1], %2, [%3];"
                     :
                     : "r"(unsigned(__cvta_generic_to_shared(bytes + to))), "l"(from), "r"(count),
                       "r"(barrier())
                     : "memory");
    }
    __device__ bool done_within(unsigned polls) {
        unsigned done = 0;
        for (; !done && polls; --polls)
            asm volatile("{ .reg .pred p; "
                         "mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; "
                         "selp.u32 %0, 1, 0, p; }"
                         : "=r"(done)
                         : "r"(barrier())
                         : "memory");
        return done;
    }
    __device__ void finish() {
        if (!done_within(1 << 26)) __trap();
    }
};

// Copies `count` bytes to offset `to` of a cleared shared buffer, and hands back the whole buffer.
extern "C" __global__ void copy_once(const unsigned char* from, unsigned to, unsigned count,
                                     unsigned char* seen) {
    __shared__ Copier copier;
    for (unsigned i = threadIdx.x; i < ROOM; i += blockDim.x) copier.bytes[i] = 0;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0) {
        copier.expect(count);
        copier.copy(to, from, count);
        copier.finish();
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < ROOM; i += blockDim.x) seen[i] = copier.bytes[i];
}

// Is the barrier done straight after the copy's instruction? Long after, with `held_back` bytes still to
// come? At the end?
extern "C" __global__ void watch_barrier(const unsigned char* from, unsigned held_back, unsigned* done) {
    __shared__ Copier copier;
    copier.expect(ROOM);
    copier.copy(0, from, ROOM - held_back);
    const bool at_once = copier.done_within(1);
    const bool long_after = copier.done_within(10000);
    if (held_back) copier.copy(ROOM - held_back, from, held_back);
    copier.finish();
    done[0] = at_once;
    done[1] = long_after;
    done[2] = copier.done_within(1);
}

// The cycles that a prefetch of `count` bytes holds its thread, and later those of a read in each KiB.
extern "C" __global__ void time_prefetch(const unsigned char* zeros, unsigned count, unsigned* cycles) {
    const long long start = clock64();
    if (count)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(zeros), "r"(count) : "memory");
    cycles[0] = clock64() - start;
    while (clock64() - start < 50000) {}
    const long long later = clock64();
    unsigned at = 0;
#pragma unroll 1
    for (; at < ROOM; at += 1024) {
        unsigned zero;
        asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(zero) : "l"(zeros + at) : "memory");
        at += zero;  // so that each read waits for the last
    }
    cycles[1] = (clock64() - later) / (at / 1024);
}
