// Each side keeps writing words whose halves are equal, and checks the other's.
// `seen` counts the torn words, and the changes.
extern "C" __global__ void trade_words(const volatile unsigned long long* theirs,
                                       volatile unsigned long long* mine, unsigned rounds, unsigned* seen) {
    unsigned long long last = 0;
    for (unsigned round = 1; round <= rounds; ++round) {
        const unsigned long long word = *theirs;
        const bool torn = word >> 32 != unsigned(word);
        seen[0] += torn;
        seen[1] += word != last;
        last = word;
        *mine = round * 0x100000001ull;
    }
}

// The cycles of each of 16 reads of a word that holds 0: with an ordinary load, or with a volatile one.
extern "C" __global__ void read_again(const unsigned* word, unsigned is_volatile, unsigned* cycles) {
    __shared__ volatile unsigned sink, took[16];
#pragma unroll 1
    for (unsigned i = 0, value = 0; i < 16; ++i) {
        const unsigned start = clock();
        if (is_volatile)
            asm volatile("ld.volatile.global.u32 %0, [%1];" : "=r"(value) : "l"(word + value) : "memory");
        else
            asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(word + value) : "memory");
        sink = value;  // the clock must wait for the load
        took[i] = clock() - start;
    }
    for (unsigned i = 0; i < 16; ++i) cycles[i] = took[i] + sink;
}

extern "C" __global__ void fill(unsigned* words, unsigned value) {
    words[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

extern "C" __global__ void copy_word(const volatile unsigned* from, volatile unsigned* to) { *to = *from; }
