// Where a reply stands in its grammar, and a stack that many threads can walk on from without copying it.
#pragma once
#include "characters.cuh"
#include "grammar.cuh"

// All zero at the start of a reply.
struct alignas(16) Cursor {
    int state;       // a READ node, FINISHED or DEAD_END
    unsigned count;  // characters of a string whose length matters, or of whitespace
    Character character;
    unsigned short quote;  // that opened the string
    unsigned short depth;  // words on the stack

    __device__ bool operator==(const Cursor& other) const {
        const bool between_characters = character.awaits == NO_MORE && other.character.awaits == NO_MORE;
        return between_characters && state == other.state && count == other.count && quote == other.quote &&
               depth == other.depth;
    }
};

struct Place {
    Cursor cursor;
    unsigned stack[STACK_WORDS];
};

// A thread's own words. As an object apart from its Stack, it is all that has to lie in local memory.
struct Scratch {
    unsigned words[STACK_WORDS];
};

// Copy on write. The words below `kept` are still the place's, and most tokens never change one.
class Stack {
    const unsigned* shared;
    unsigned* own;
    unsigned kept;

public:
    unsigned depth;

    __device__ Stack(const unsigned* words, unsigned depth, Scratch& scratch)
        : shared(words), own(scratch.words), kept(depth), depth(depth) {}

    __device__ unsigned below_top(unsigned n) const {
        const unsigned i = depth - 1 - n;
        return i < kept ? shared[i] : own[i];
    }

    __device__ void push(unsigned word) { own[depth++] = word; }

    __device__ void drop(unsigned words) {
        depth -= words;
        kept = min(kept, depth);
    }

    __device__ void clear_bits(unsigned below_top, unsigned bits) {
        const unsigned i = depth - 1 - below_top;
#pragma unroll 1
        for (; kept > i; --kept) own[kept - 1] = shared[kept - 1];
        own[i] &= ~bits;
    }

    __device__ bool has_own_words() const { return kept < depth; }

    // `words` are those that it was made from.
    __device__ void write_back(unsigned* words) const {
#pragma unroll 1
        for (unsigned i = kept; i < depth; ++i) words[i] = own[i];
    }
};
