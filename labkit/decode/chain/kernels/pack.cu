// Moves rows of a checkpoint's matrix to where `Product` reads them. A block a row.
#include "labkit/gpu/kernels/product.cuh"

// Row r of `rows` becomes row row_to[r] of `packed`, and column c becomes column_to[c].
extern "C" __global__ void pack(const unsigned short* rows, unsigned length, const unsigned* row_to, const unsigned* column_to,
                                unsigned short* packed, unsigned columns, unsigned tiles) {
    for (unsigned c = threadIdx.x; c < length; c += blockDim.x)
        packed[packed_at(row_to[blockIdx.x], column_to[c], columns, tiles)] = rows[size_t(blockIdx.x) * length + c];
}
