// Two users of one card: a chain of short kernels, as a decoder makes for each token, and a batch job.
#include "graph_calls.cuh"
#include "labkit/measure/kernels/clock.cuh"
#include "labkit/gpu/kernels/edge.cuh"

// Appends the card's time to `log`, whose first word counts its entries, and tells the host the count.
__device__ inline unsigned note_time(unsigned long long* log, unsigned room, volatile unsigned* host_count) {
    log[0] += 1;
    const unsigned count = log[0];
    if (count < room) log[count] = now_ns();
    *host_count = count;
    return count;
}

__device__ inline unsigned sum_of(uint4 v) { return v.x + v.y + v.z + v.w; }

// A link of the chain. Each thread needs a word that another block wrote. With `weights`, it also reads 256
// bytes of them.
extern "C" __global__ void __launch_bounds__(256) link(const unsigned* x, const uint4* weights, unsigned* y) {
    const unsigned i = blockIdx.x * 256 + threadIdx.x;
    const unsigned threads = gridDim.x * 256;
    let_next_start();
    unsigned sum = 1;
    if (weights)
        for (unsigned k = 0; k < 16; ++k) sum += sum_of(__ldcs(weights + k * threads + i));
    wait_for_previous();
    y[i] = 5 * __ldcg(x + (i + 257) % threads) + sum;
}

// Follows the last link. In a WHILE body, it ends the loop after `chains` of them.
extern "C" __global__ void close_chain(unsigned long long* log, unsigned room, volatile unsigned* host_count,
                                       unsigned chains, cudaGraphConditionalHandle loop) {
    const unsigned closed = note_time(log, room, host_count);
    if (closed >= chains && loop) cudaGraphSetConditional(loop, 0);
}

// A kernel of the job. Each thread makes `reads` loads of 16 bytes, and then `rounds` multiplications.
// `data` has `mask` + 1 such pieces, a power of two. Few registers, so the job fills every thread of an SM.
extern "C" __global__ void __maxnreg__(32)
    job(const uint4* data, unsigned mask, unsigned first, unsigned reads, unsigned rounds, unsigned factor,
        unsigned* sums, unsigned long long* log, unsigned room, volatile unsigned* host_count) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned threads = gridDim.x * blockDim.x;
    if (i == 0) note_time(log, room, host_count);
    unsigned x = i;
#pragma unroll 2
    for (unsigned k = 0; k < reads; ++k) x += sum_of(__ldcs(data + ((first + k * threads + i) & mask)));
#pragma unroll 16
    for (unsigned k = 0; k < rounds; ++k) x = x * factor + 1;
    x = __reduce_add_sync(~0u, x);
    if (i % 32 == 0) sums[i / 32] = x;
}
