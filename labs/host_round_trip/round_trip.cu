// A step that asks a question, runs a forward pass, and needs the answer before the next step.
// A word's high half is its step, so that a later one is always greater.
#include "labkit/measure/kernels/clock.cuh"

enum Answerer : unsigned { OUTSIDE, DOORBELL, CARD };

// `answer` is the last step's, in the host's memory or in the card's. Each question depends on it.
extern "C" __global__ void ask(unsigned step, const volatile unsigned* answer, volatile unsigned* questions,
                               unsigned* asked, unsigned long long* stamps) {
    const unsigned question = (step + 1) << 16 | (step ? *answer & 0xFFFF : 0);
    *asked = question;
    questions[step] = question;
    stamps[step] = now_ns();
}

// The first warp stands in for the model. The second gets the answer meanwhile, unless the stream does.
extern "C" __global__ void forward(unsigned ns, unsigned answerer, const unsigned* asked,
                                   const volatile unsigned* from_host, unsigned* answer) {
    const unsigned long long start = now_ns();
    if (threadIdx.x == 0)
        while (now_ns() - start < ns) {}
    if (threadIdx.x != 32 || answerer == OUTSIDE) return;
    const unsigned step = *asked & ~0xFFFFu;
    unsigned word = step | (5 * *asked + 1) & 0xFFFF;
    if (answerer == DOORBELL) {
        // A host that has gone costs a wrong answer, and no hang.
        do {
            word = *from_host;
        } while (word < step && now_ns() - start < 200'000'000);
    }
    *answer = word;
}
