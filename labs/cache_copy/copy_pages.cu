// Copies scattered pages in either direction, since a kernel reads and writes pinned memory like any other.
constexpr unsigned IN_FLIGHT = 4;           // loads of 16 bytes, for each thread
constexpr unsigned PIECE = 32 * IN_FLIGHT;  // what a warp takes at a time: 2 KiB

// `addresses` has those of `count` targets, and then those of their sources. A page is `pieces` pieces.
extern "C" __global__ void copy_pages(const unsigned long long* addresses, unsigned count, unsigned pieces) {
    const unsigned warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    const unsigned warps = gridDim.x * blockDim.x / 32;
    for (unsigned piece = warp; piece < count * pieces; piece += warps) {
        const unsigned page = piece / pieces;
        const unsigned first = piece % pieces * PIECE + threadIdx.x % 32;
        uint4* target = reinterpret_cast<uint4*>(addresses[page]) + first;
        const uint4* source = reinterpret_cast<const uint4*>(addresses[count + page]) + first;
        uint4 words[IN_FLIGHT];
        for (unsigned i = 0; i < IN_FLIGHT; ++i) words[i] = source[32 * i];
        for (unsigned i = 0; i < IN_FLIGHT; ++i) target[32 * i] = words[i];
    }
}
