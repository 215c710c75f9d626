// A hand-off through L2 with no barrier and no fence: each word carries the number of the round it belongs
// to. Both ends must be resident, which a cooperative launch guarantees.
#pragma once

// Far more polls than any honest wait takes, and still an end: tens of seconds.
constexpr unsigned MAX_POLLS = 1u << 26;

// Zero before the first round, which is 1. The reader must have taken a word before the next is posted.
struct TaggedWord {
    unsigned long long word;

    struct Contents {
        unsigned value, round;
    };

    // One 8-byte store, so the value can never be seen without its round.
    __device__ void post(unsigned value, unsigned round) {
        asm volatile("st.relaxed.gpu.u64 [%0], %1;"
                     :
                     : "l"(&word), "l"((unsigned long long)round << 32 | value));
    }

    __device__ Contents peek() const {
        unsigned long long seen;
        asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(&word));
        return {unsigned(seen), unsigned(seen >> 32)};
    }

    // Returns at `round` or any later one.
    __device__ Contents await(unsigned round) const {
        for (unsigned polls = 0; polls < MAX_POLLS; ++polls) {
            const Contents seen = peek();
            if (seen.round >= round) return seen;
        }
        __trap();
        return {};
    }
};
