// A lock-free hash table of 32-bit keys and values. SLOTS lanes probe one bucket of SLOTS entries together.
// Any number of inserts may run at once, or any number of lookups, but not both: a lookup would miss a key
// that is on its way to another bucket. Nothing is ever deleted.
#pragma once

using Entry = unsigned long long;   // the key's hash, then the value
constexpr unsigned RESERVED = ~0u;  // the one key that cannot be stored, and its hash
constexpr Entry EMPTY = ~0ull;      // so a memset of 0xFF clears the table

// One to one, so an entry holds the hash in place of the key, and no probe has to hash what it reads.
__device__ inline unsigned hash(unsigned key) {
    unsigned x = ~key;
    x = (x ^ x >> 16) * 0x85EBCA6Bu;
    x = (x ^ x >> 13) * 0xC2B2AE35u;
    return ~(x ^ x >> 16);
}

__device__ inline unsigned key_of(unsigned hash) {
    unsigned x = ~hash;
    x = (x ^ x >> 16) * 0x7ED1B41Du;
    x = (x ^ x >> 13 ^ x >> 26) * 0xA5CB9243u;
    return ~(x ^ x >> 16);
}

__device__ inline unsigned hash_in(Entry entry) { return entry >> 32; }

// A hash's top bits are its home bucket. A probe's place is the last hash whose home is the bucket it has
// reached, so that place - hash says how far from home it is, with no ties, and wraps around with the table.
template <unsigned SLOTS, bool ROBIN_HOOD>
struct Table {
    Entry* entries;
    unsigned shift;  // 32 - log2(buckets), from 1 to 31
    unsigned limit;  // an insert gives up after this many probes

    __device__ unsigned home(unsigned hash) const { return hash | ((1u << shift) - 1); }
    __device__ unsigned next(unsigned place) const { return place + (1u << shift); }
    __device__ Entry* my_slot(unsigned place) const {
        return entries + (size_t(place >> shift) * SLOTS + threadIdx.x % SLOTS);
    }

    // One bit for each lane of this lane's group. The whole warp must call it.
    __device__ static unsigned ballot(bool mine) {
        return __ballot_sync(~0u, mine) >> threadIdx.x % 32 / SLOTS * SLOTS & ((1u << SLOTS) - 1);
    }

    // Whether a key with this hash has more right to the slot. If so, it cannot be in any later bucket.
    __device__ static bool outranks(unsigned hash, Entry seen, unsigned place) {
        return hash_in(seen) == RESERVED || (ROBIN_HOOD && place - hash_in(seen) < place - hash);
    }

    // One probe of an insert, by a whole warp. `carried` becomes EMPTY once it is stored, or the entry that
    // it pushed out. False if the key has been all the way round. For a key that comes twice, the larger
    // value stays.
    //
    // No key is stored twice, because a slot's rank only ever rises and a key always takes the bucket's
    // lowest: two copies that saw different lowest slots cannot both win their swap, and a key leaves a
    // bucket only when every entry there outranks it, so no copy can settle behind it.
    __device__ bool probe_to_insert(Entry& carried, unsigned& place) const {
        const bool busy = carried != EMPTY;
        const unsigned mine = hash_in(carried);
        const unsigned lane = threadIdx.x % SLOTS;
        // Past L1, where a retry would spin.
        const Entry seen = busy ? *const_cast<volatile Entry*>(my_slot(place)) : EMPTY;
        const unsigned same = ballot(hash_in(seen) == mine);
        const unsigned empty = ballot(hash_in(seen) == RESERVED);
        unsigned lowest = 0;
        if (ROBIN_HOOD && __any_sync(~0u, !same && !empty)) {
            unsigned nearest = place - hash_in(seen);
            for (unsigned lanes = 1; lanes < SLOTS; lanes *= 2)
                nearest = min(nearest, __shfl_xor_sync(~0u, nearest, lanes));
            lowest = ballot(place - hash_in(seen) == nearest && outranks(mine, seen, place));
        }
        const unsigned choices = same ? same : empty ? empty : lowest;
        const unsigned chosen = __ffs(choices) - 1;
        bool swapped = false;
        if (busy && lane == chosen)
            swapped = (same && seen >= carried) || atomicCAS(my_slot(place), seen, carried) == seen;
        const bool won = ballot(swapped);
        const Entry evicted = __shfl_sync(~0u, seen, chosen, SLOTS);
        if (!busy || (choices && !won)) return true;  // the bucket changed, so look at it again
        if (won) carried = same ? EMPTY : evicted;
        place = next(place);
        return carried == EMPTY || place != home(hash_in(carried));
    }

    // One probe for each lane's own key, by a whole warp. All of a group's buckets are in flight at once.
    struct Probed {
        bool found, absent;
        unsigned value;
    };
    __device__ Probed probe_to_find(unsigned hash, unsigned place) const {
        Entry seen[SLOTS];
        const unsigned wanted = ballot(hash != RESERVED);
#pragma unroll
        for (unsigned i = 0; i < SLOTS; ++i) {
            const Entry* slot = my_slot(__shfl_sync(~0u, place, i, SLOTS));
            seen[i] = wanted >> i & 1 ? __ldcg(slot) : EMPTY;
        }
        Probed mine{};
#pragma unroll
        for (unsigned i = 0; i < SLOTS; ++i) {
            const unsigned theirs = __shfl_sync(~0u, hash, i, SLOTS);
            const unsigned same = ballot(hash_in(seen[i]) == theirs);
            const bool ends_here = ballot(outranks(theirs, seen[i], __shfl_sync(~0u, place, i, SLOTS)));
            const unsigned value = __shfl_sync(~0u, unsigned(seen[i]), 31 - __clz(same), SLOTS);
            if (threadIdx.x % SLOTS == i) mine = {same && hash != RESERVED, ends_here, value};
        }
        return mine;
    }
};
