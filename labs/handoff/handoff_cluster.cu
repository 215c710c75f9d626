// targets: sm_90 sm_100 sm_120
// The same chain inside one cluster. Words go straight into the other blocks' shared memory.
#include "labkit/gpu/kernels/cluster.cuh"
#include "stage.cuh"

CHAIN(cluster_and_barrier) {
    __shared__ unsigned words[2][16];
    cluster_barrier();  // a block must have started before its memory is written
    chain(start, out, stages, spin, [&](unsigned word, unsigned index) {
        if (reads())
            asm volatile("st.shared::cluster.u32 [%0], %1;"
                         :
                         : "r"(address_in(threadIdx.x, &words[index % 2][blockIdx.x])), "r"(word)
                         : "memory");
        cluster_barrier();
        return reads() ? words[index % 2][threadIdx.x] : 0;
    });
}

CHAIN(cluster_and_inbox) {
    __shared__ Inbox<uint4, 16> inbox;
    inbox.open();
    chain(start, out, stages, spin, [&](unsigned word, unsigned index) {
        inbox.send<THREADS>({word}, index, gridDim.x);
        return reads() ? inbox.receive(index)[threadIdx.x].x : 0;
    });
    cluster_barrier();
}
