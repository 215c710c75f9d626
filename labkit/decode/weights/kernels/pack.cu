// Moves rows of a checkpoint's matrix to where `Product` reads them. A block a row.
#include "labkit/gpu/kernels/formats.cuh"

// Row r of `rows` becomes row row_to[r] of `packed`, and column c becomes column_to[c].
extern "C" __global__ void pack_Bits16(const unsigned short* rows, unsigned length, const unsigned* row_to,
                                       const unsigned* column_to, Bits16::Fragment* packed, unsigned columns,
                                       unsigned tiles) {
    const unsigned row = row_to[blockIdx.x];
    for (unsigned c = threadIdx.x; c < length; c += blockDim.x) {
        const unsigned column = column_to[c];
        const size_t fragment = fragment_at(row, column, columns, tiles);
        packed[fragment].set(row % 16, column % 32, rows[size_t(blockIdx.x) * length + c]);
    }
}
