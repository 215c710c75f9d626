// Every kernel walks memory the same way: 256-thread blocks, 16 bytes a thread, so that block b
// owns the 4 KiB chunks b, b + blocks, b + 2 * blocks, ...
#include "../common/graph_calls.cuh"

using u64 = unsigned long long;
enum Hint { NONE, EVICT_FIRST, EVICT_LAST };

__device__ u64 first_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ u64 stride() { return gridDim.x * blockDim.x; }

template <Hint hint>
__device__ u64 policy() {
    u64 p = 0;
    if (hint == EVICT_FIRST) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(p));
    if (hint == EVICT_LAST) asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(p));
    return p;
}

// .cg bypasses L1, so that L2 is the only cache in the experiment.
template <Hint hint>
__device__ uint4 load(const uint4* at) {
    if (hint == NONE) return __ldcg(at);
    uint4 v;
    asm("ld.global.cg.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
        : "l"(at), "l"(policy<hint>()));
    return v;
}

template <Hint hint>
__device__ void store(uint4* at, uint4 v) {
    if (hint == NONE) {
        __stcg(at, v);
        return;
    }
    asm volatile("st.global.cg.L2::cache_hint.v4.u32 [%4], {%0, %1, %2, %3}, %5;"
                 :
                 : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(at), "l"(policy<hint>())
                 : "memory");
}

// Sums the words, modulo 2^32, into one total for each warp. Four loads are in flight at a time.
template <Hint hint>
__device__ void sum(const uint4* data, u64 count, unsigned* totals) {
    unsigned total = 0;
    for (u64 i = first_index(); i < count; i += 4 * stride()) {
        uint4 v[4] = {};
#pragma unroll
        for (int j = 0; j < 4; ++j)
            if (i + j * stride() < count) v[j] = load<hint>(data + i + j * stride());
#pragma unroll
        for (int j = 0; j < 4; ++j) total += v[j].x + v[j].y + v[j].z + v[j].w;
    }
    total = __reduce_add_sync(~0u, total);
    if (threadIdx.x % 32 == 0) totals[first_index() / 32] = total;
}

// Writes first, first + 1, first + 2, ...
template <Hint hint>
__device__ void number(uint4* data, u64 count, unsigned first) {
    for (u64 i = first_index(); i < count; i += stride()) {
        const unsigned n = first + 4 * unsigned(i);
        store<hint>(data + i, {n, n + 1, n + 2, n + 3});
    }
}

extern "C" {
__global__ void read(const uint4* data, u64 count, unsigned* totals) { sum<NONE>(data, count, totals); }
__global__ void read_evict_first(const uint4* data, u64 count, unsigned* totals) {
    sum<EVICT_FIRST>(data, count, totals);
}
__global__ void read_evict_last(const uint4* data, u64 count, unsigned* totals) {
    sum<EVICT_LAST>(data, count, totals);
}
__global__ void write(uint4* data, u64 count, unsigned first) { number<NONE>(data, count, first); }
__global__ void write_evict_first(uint4* data, u64 count, unsigned first) {
    number<EVICT_FIRST>(data, count, first);
}

__global__ void pause(unsigned cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {}
}

// An atomic is carried out where a line has its home in L2. One that adds zero brings the line there,
// and gives no SM a reason to keep a copy nearer to itself.
__global__ void bring_home(uint4* data, u64 count, unsigned zero) {
    for (u64 i = first_index(); i < count; i += stride()) atomicAdd(&data[i].x, zero);
}

// Thread 0 of each block times one load from every `nth` chunk that the block owns, `per_block` in all.
// It is launched with the reader's grid, so that a line is asked for from where the reader asks for it.
__global__ void probe(const unsigned* data, unsigned per_block, unsigned nth, unsigned* cycles,
                      unsigned* seen) {
    __shared__ volatile unsigned sink;
    if (threadIdx.x) return;
#pragma unroll 1
    for (unsigned n = 0; n < per_block; ++n) {
        const unsigned slot = blockIdx.x + n * gridDim.x;
        const unsigned* line = data + 1024ull * (blockIdx.x + n * nth * gridDim.x);
        unsigned word, took;
        // First another line of the page, to warm the TLB.
#pragma unroll 1
        for (int offset = 512; offset >= 0; offset -= 512) {
            const long long start = clock64();
            asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(line + offset) : "memory");
            sink = word;  // cannot issue until the load is back
            took = clock64() - start;
        }
        cycles[slot] = took;
        seen[slot] = sink;
    }
}

__global__ void count_pass(unsigned* passes, unsigned period, cudaGraphConditionalHandle loop) {
    *passes += 1;
    if (*passes % period == 0) cudaGraphSetConditional(loop, 0);
}
}
