// The two ends of a programmatic edge. On an ordinary edge, and before sm_90, both do nothing.
#pragma once

// The next kernel may start once every block has got here.
__device__ inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until this returns the kernel before may still be running: write nothing, and read nothing that it writes.
__device__ inline void wait_for_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
