// Each thread copies one word. Neighbouring threads read words that lie `step` apart.
extern "C" __global__ void gather(const unsigned* data, unsigned* out, unsigned count, unsigned step) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = data[i * step % count];
}
