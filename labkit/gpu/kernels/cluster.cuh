// Hand-offs inside a thread-block cluster, through the other blocks' shared memory. Needs sm_90.
#pragma once

__device__ inline unsigned cluster_rank() {
    unsigned rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// Every thread of the cluster arrives, and then sees what all the others wrote.
__device__ inline void cluster_barrier() {
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

__device__ inline unsigned shared_address(const void* mine) {
    return unsigned(__cvta_generic_to_shared(mine));
}

// The same variable in the shared memory of the block with this rank.
__device__ inline unsigned address_in(unsigned rank, const void* mine) {
    unsigned theirs;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(shared_address(mine)), "r"(rank));
    return theirs;
}

// For two blocks or more. In each round, every block sends one message to every block. The receiver's
// mbarrier counts the bytes as they land, so a round costs one trip and no fence. Two buffers are enough: a
// block can send round r + 2 only after it has everyone's round r + 1, and each of them sent that after
// reading round r.
template <class Message, unsigned MAX_BLOCKS>
struct Inbox {
    static_assert(sizeof(Message) % 16 == 0 && alignof(Message) == 16);
    Message from[2][MAX_BLOCKS];
    unsigned long long full[2];

    // All threads of the cluster call this once.
    __device__ void open() {
        if (threadIdx.x == 0)
            for (unsigned long long& barrier : full)
                asm volatile("mbarrier.init.shared.b64 [%0], 1;"
                             :
                             : "r"(shared_address(&barrier))
                             : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        cluster_barrier();
    }

    // All THREADS threads of the block call this, and each sends 16 bytes at a time.
    template <unsigned THREADS>
    __device__ void send(const Message& message, unsigned round, unsigned blocks) {
        constexpr unsigned PIECES = sizeof(Message) / 16;
        const unsigned long long* barrier = full + round % 2;
#pragma unroll
        for (unsigned start = 0; start < MAX_BLOCKS * PIECES; start += THREADS) {
            const unsigned to = (start + threadIdx.x) / PIECES;
            const unsigned piece = (start + threadIdx.x) % PIECES;
            const uint4 v = reinterpret_cast<const uint4*>(&message)[piece];
            if (to < blocks)
                asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
                             "[%0], {%1, %2, %3, %4}, [%5];"
                             :
                             : "r"(address_in(to, &from[round % 2][cluster_rank()]) + 16 * piece), "r"(v.x),
                               "r"(v.y), "r"(v.z), "r"(v.w), "r"(address_in(to, barrier)));
        }
        // Bytes may land before they are expected: the phase waits for this too.
        if (threadIdx.x == THREADS - 1)
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                         :
                         : "r"(shared_address(barrier)), "r"(blocks * unsigned(sizeof(Message)))
                         : "memory");
    }

    // Only the threads that read the messages need call this. Rounds count from 0.
    __device__ const Message* receive(unsigned round) const {
        for (unsigned polls = 0, arrived = 0; !arrived; ++polls) {
            if (polls == 1u << 26) __trap();
            asm volatile("{ .reg .pred p; "
                         "mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2; "
                         "selp.u32 %0, 1, 0, p; }"
                         : "=r"(arrived)
                         : "r"(shared_address(full + round % 2)), "r"(round / 2 % 2)
                         : "memory");
        }
        return from[round % 2];
    }
};
