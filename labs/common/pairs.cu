// Inputs and checks that are too large to pass through the host.
#include "scramble.cuh"

// Pair i is (a key that no other pair has, i).
extern "C" __global__ void make_pairs(uint2* pairs, unsigned n, unsigned seed) {
    EACH(i, n) pairs[i] = {scramble(i + seed), i};
}

// Large results are checked where they lie, against what NumPy expects.
extern "C" __global__ void count_differences(const unsigned* got, const unsigned* expected, unsigned n,
                                             unsigned* count) {
    EACH(i, n) {
        if (got[i] != expected[i]) atomicAdd(count, 1);
    }
}

// The number of entries in a table, and the sum of their values.
extern "C" __global__ void census(const unsigned long long* entries, unsigned n,
                                  unsigned long long* count_and_sum) {
    unsigned long long count = 0, sum = 0;
    EACH(i, n) {
        const unsigned long long entry = entries[i];
        if (entry != ~0ull) {
            ++count;
            sum += unsigned(entry);
        }
    }
    atomicAdd(count_and_sum, count);
    atomicAdd(count_and_sum + 1, sum);
}
