// The layout that Trie.words() writes. The same code reads it from constant or from global memory.
#pragma once

constexpr int FINISHED = -1, DEAD_END = -2;  // in place of a node
constexpr unsigned END_SLOTS = 16, NO_TOKEN = ~0u;

struct Trie {
    unsigned end_token[END_SLOTS];  // unused slots hold NO_TOKEN
    // x: the token that leads here. y: first child << 1 | a name ends here.
    uint2 bank_of_nodes[(65536 - 4 * END_SLOTS) / 8];

    // In global memory the nodes go on past that array, so they are reached by address and not through it.
    __device__ const uint2* nodes() const {
        return reinterpret_cast<const uint2*>(reinterpret_cast<const char*>(this) + sizeof(end_token));
    }
};

// What may follow at one node: its children, and then the end tokens if a name ends there.
struct Choices {
    const Trie& trie;
    const uint2* nodes;
    unsigned first = 0;
    unsigned children = 0;
    unsigned count = 0;

    __device__ Choices(const Trie& trie, int at) : trie(trie), nodes(trie.nodes()) {
        if (at < 0) return;
        const unsigned link = nodes[at].y;
        first = link >> 1;
        children = (nodes[at + 1].y >> 1) - first;
        count = children + (link & 1 ? END_SLOTS : 0);
    }
    __device__ unsigned token(unsigned i) const {
        return i < children ? nodes[first + i].x : trie.end_token[i - children];
    }
    __device__ int next(unsigned i) const { return i < children ? int(first + i) : FINISHED; }
};
