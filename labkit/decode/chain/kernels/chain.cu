// The chain engine. One pass is: embed; then qkv, attend, out, up and down for each layer; then head and choose.
#include "attention.cuh"
#include "steering.cuh"

// The host reads these: each kernel's shared memory, and the size of one buffer.
__device__ unsigned needs[] = {Qkv::SHARED_BYTES, ATTENTION_BYTES, Out::SHARED_BYTES, Up::SHARED_BYTES, Down::SHARED_BYTES, Head::SHARED_BYTES,
                               sizeof(Partials)};
