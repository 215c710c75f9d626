// Latent attention for a draft tree: what goes in, and which positions a node sees.
#pragma once

constexpr unsigned LATENT = 512;
constexpr unsigned WIDTH = LATENT + 64;  // a row is its latent, then its rotary part
constexpr unsigned CHUNKS = WIDTH / 8;   // of 16 bytes
constexpr unsigned MAX_NODES = 64;

// Every array is bf16 and has a leading batch dimension.
// A sequence's positions are its prefix and then its nodes.
// clang-format off
#define PROBLEM_PARAMETERS                                                                              \
    const uint4* queries, const uint4* prefix_rows, const uint4* node_rows, const uint2* lengths,       \
    const void* mask, unsigned heads, unsigned max_nodes, unsigned prefix_stride, unsigned mask_stride, \
    float scale
#define PROBLEM(sequence)                                                   \
    Problem{queries + size_t(sequence) * max_nodes * heads * CHUNKS,        \
            prefix_rows + size_t(sequence) * prefix_stride * CHUNKS,        \
            node_rows + size_t(sequence) * max_nodes * CHUNKS,              \
            (const char*)mask + size_t(sequence) * max_nodes * mask_stride, \
            lengths[sequence].x, lengths[sequence].y, heads, mask_stride, scale, !prefix_stride}
// clang-format on

// One sequence. Query row r is head r % heads of node r / heads; all heads share one cache.
struct Problem {
    const uint4 *queries, *prefix_rows, *node_rows;
    const char* mask;  // a row of mask_stride bytes for each node
    unsigned prefix, nodes, heads, mask_stride;
    float scale;
    bool shares_prefix;  // with the rest of its batch

    __device__ unsigned length() const { return prefix + nodes; }
    __device__ unsigned rows() const { return nodes * heads; }
    __device__ const uint4* cache_row(unsigned position) const {
        const uint4* rows = position < prefix ? prefix_rows : node_rows;
        const unsigned row = position < prefix ? position : position - prefix;
        return rows + row * CHUNKS;
    }
    __device__ const char* mask_of(unsigned row) const {
        return mask + size_t(min(row, rows() - 1) / heads) * mask_stride;
    }
    // Bit j: this row's node sees node j.
    __device__ unsigned long long ancestors(unsigned row) const {
        return *(const unsigned long long*)mask_of(row);
    }
};

// Each gives, for one row, a bit for each of the 64 positions from `first` on: whether it is visible.
// The three that know about the prefix are asked only where a tile reaches past it.
__device__ inline unsigned long long after_prefix(const Problem& p, unsigned first,
                                                  unsigned long long nodes) {
    return first >= p.prefix ? nodes >> (first - p.prefix) : ~(~nodes << (p.prefix - first));
}

struct NoMask {
    __device__ static unsigned long long visible(const Problem& p, unsigned, unsigned first) {
        return after_prefix(p, first, ~0ull >> (64 - p.nodes));
    }
};

struct Chain {
    __device__ static unsigned long long visible(const Problem& p, unsigned row, unsigned first) {
        return after_prefix(p, first, ~0ull >> (63 - min(row, p.rows() - 1) / p.heads));
    }
};

struct Tree {
    __device__ static unsigned long long visible(const Problem& p, unsigned row, unsigned first) {
        return after_prefix(p, first, p.ancestors(row));
    }
};

// A byte for every position, zero past the end. The kernel reads these itself, in every tile.
struct Dense {};
