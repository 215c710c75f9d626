// The yardstick: one kernel that reads a buffer once, and waits for nothing. A warp folds its words into one
// of 1,024 checksums.
constexpr unsigned IN_FLIGHT = 2;  // loads of 16 bytes, for each thread. More are no faster
// Words, so a line for each checksum: atomics on one line queue up, and hold back an H200.
constexpr unsigned APART = 32;

extern "C" __global__ void __launch_bounds__(256)
    read_all(const uint4* data, size_t count, unsigned* checksums) {
    const size_t first = size_t(blockIdx.x) * IN_FLIGHT * 256 + threadIdx.x;
    uint4 v[IN_FLIGHT];
#pragma unroll
    for (unsigned i = 0; i < IN_FLIGHT; ++i)
        v[i] = first + 256 * i < count ? __ldcs(data + first + 256 * i) : uint4{};
    unsigned sum = 0;
#pragma unroll
    for (unsigned i = 0; i < IN_FLIGHT; ++i) sum += v[i].x + v[i].y + v[i].z + v[i].w;
    sum = __reduce_add_sync(~0u, sum);
    if (threadIdx.x % 32 == 0) atomicAdd(checksums + blockIdx.x % 1024 * APART, sum);
}
