// Bulk inserts and lookups, for each kind of table. Probes are reported if `counts` is not null.
#include "hash_table.cuh"

struct Counts {
    unsigned long long probes, longest;
};

__device__ inline void report(Counts* counts, unsigned long long probes, unsigned long long longest) {
    atomicAdd(&counts->probes, probes);
    atomicMax(&counts->longest, longest);
}

// What an insert could not store is handed back, never dropped. It may be an older entry that was pushed out.
// status[0] counts those in `spilled`, which needs room for every pair offered since status was last zeroed.
// status[1] counts the pairs with the reserved key.
template <unsigned SLOTS, bool ROBIN_HOOD>
__device__ void insert(Table<SLOTS, ROBIN_HOOD> table, const uint2* pairs, unsigned n, uint2* spilled,
                       unsigned* status, Counts* counts) {
    const unsigned groups = gridDim.x * blockDim.x / SLOTS;
    const bool leader = threadIdx.x % SLOTS == 0;
    unsigned i = (blockIdx.x * blockDim.x + threadIdx.x) / SLOTS;
    unsigned place = 0;
    unsigned probes = 0;
    unsigned total = 0;
    unsigned longest = 0;
    uint2 upcoming = i < n ? pairs[i] : uint2{};
    Entry carried = EMPTY;
    while (__any_sync(~0u, i < n || carried != EMPTY)) {
        if (carried == EMPTY && i < n) {
            if (upcoming.x != RESERVED)
                carried = Entry(hash(upcoming.x)) << 32 | upcoming.y;
            else if (leader)
                atomicAdd(status + 1, 1);
            place = table.home(hash_in(carried));
            probes = 0;
            i += groups;
            if (i < n) upcoming = pairs[i];
        }
        if (carried != EMPTY) {
            ++probes;
            ++total;
            longest = max(longest, probes);
        }
        const bool room_left = table.probe_to_insert(carried, place);
        if (carried != EMPTY && (!room_left || probes >= table.limit)) {
            if (leader) spilled[atomicAdd(status, 1)] = {key_of(hash_in(carried)), unsigned(carried)};
            carried = EMPTY;
        }
    }
    if (counts && leader) report(counts, total, longest);
}

// A warp takes BATCH keys, and a block has up to MAX_WARPS whole warps. The answers replace the keys in
// shared memory and leave together, because DRAM loses time at each turn from reading to writing. A lane that
// has its answer takes the warp's next key at once, so a long probe holds up no other.
constexpr unsigned BATCH = 1024, MAX_WARPS = 8;

template <unsigned SLOTS, bool ROBIN_HOOD>
__device__ void find(Table<SLOTS, ROBIN_HOOD> table, const unsigned* keys, unsigned n, unsigned* values,
                     unsigned missing, Counts* counts) {
    __shared__ unsigned batches[MAX_WARPS][BATCH];
    if (blockDim.x % 32 || blockDim.x > 32 * MAX_WARPS) __trap();
    unsigned* const batch = batches[threadIdx.x / 32];
    const unsigned lane = threadIdx.x % 32;
    const unsigned first = min((blockDim.x / 32 * blockIdx.x + threadIdx.x / 32) * BATCH, n);
    const unsigned end = min(BATCH, n - first);
    for (unsigned i = lane; i < end; i += 32) batch[i] = keys[first + i];
    __syncwarp();

    unsigned next = 0;
    unsigned i = 0;
    unsigned hashed = 0;
    unsigned place = 0;
    unsigned probes = 0;
    unsigned total = 0;
    unsigned longest = 0;
    for (bool done = true;;) {
        const unsigned free_lanes = __ballot_sync(~0u, done);
        if (done) {
            i = next + __popc(free_lanes & ((1u << lane) - 1));
            hashed = i < end ? hash(batch[i]) : RESERVED;
            place = table.home(hashed);
            probes = 0;
        }
        next = min(next + __popc(free_lanes), end);
        if (!__any_sync(~0u, i < end)) break;

        const auto probed = table.probe_to_find(hashed, place);
        place = table.next(place);
        ++probes;
        // Linear probing never moves a key, so none lies further out than an insert goes.
        done = probed.found || probed.absent || place == table.home(hashed) ||
               (!ROBIN_HOOD && probes >= table.limit);
        if (done && i < end) batch[i] = probed.found ? probed.value : missing;
        if (hashed != RESERVED) {
            ++total;
            longest = max(longest, probes);
        }
    }
    __syncwarp();
    for (unsigned i = lane; i < end; i += 32) __stcg(values + first + i, batch[i]);
    if (counts) report(counts, total, longest);
}

// clang-format off
#define TABLE(name, SLOTS, ROBIN_HOOD)                                                              \
    extern "C" __global__ void insert_##name(Entry* entries, unsigned shift, unsigned limit,        \
                                             const uint2* pairs, unsigned n, uint2* spilled,        \
                                             unsigned* status, Counts* counts) {                    \
        insert(Table<SLOTS, ROBIN_HOOD>{entries, shift, limit}, pairs, n, spilled, status, counts); \
    }                                                                                               \
    extern "C" __global__ void find_##name(Entry* entries, unsigned shift, unsigned limit,          \
                                           const unsigned* keys, unsigned n, unsigned* values,      \
                                           unsigned missing, Counts* counts) {                      \
        find(Table<SLOTS, ROBIN_HOOD>{entries, shift, limit}, keys, n, values, missing, counts);    \
    }
// clang-format on

TABLE(robin_hood_128, 16, true)
TABLE(linear_128, 16, false)
TABLE(robin_hood_64, 8, true)
TABLE(linear_64, 8, false)
