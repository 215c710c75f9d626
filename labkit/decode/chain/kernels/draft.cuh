// Under a grammar: what is settled of the reply, and which tokens the next pass reads. grammar/passes.py does the same on the CPU.
// Every thread of one block runs this code with the same values, and only thread 0 stores.
#pragma once
#include "labkit/decode/kernels/grammar.cuh"
#include "pass.cuh"

constexpr unsigned THREADS = 256, WIDTH = 16;

// A pass reads the settled tokens that the cache lacks, and then guesses. Each token has a row.
struct Draft {
    Place place[WIDTH];     // after the row's token
    unsigned token[WIDTH];  // of the rows that are guesses
    unsigned scored;        // a bit for each row whose logits choose the next token
    unsigned settled;       // tokens of the prompt and the reply
    Place settled_place;
};

class Writer {
    const Walker& grammar;
    unsigned* text;
    volatile unsigned* outbox;
    const unsigned prompt_length, last_position;
    const bool skipping, drafting, allowed_rows;

    // Where the text's last tokens, up to three, came before: how many of them, and the latest position after such a match.
    __device__ uint2 latest_match() const {
        unsigned last[3];
        for (unsigned n = 0; n < 3; ++n) last[n] = n < settled ? __ldcg(text + settled - 1 - n) : NO_TOKEN;
        Key mine = NOTHING;
#pragma unroll 4
        for (unsigned at = 1 + threadIdx.x; at < settled; at += THREADS) {
            bool same[3];
            for (unsigned n = 0; n < 3; ++n) same[n] = n < at && __ldcg(text + at - 1 - n) == last[n];
            if (same[0]) mine = max(mine, Key(!same[1] ? 1 : !same[2] ? 2 : 3) << 32 | at);
        }
        mine = block_best(mine);
        return {unsigned(mine >> 32), unsigned(mine)};
    }

    // Adds guesses to a pass that ends with the last settled token: the grammar's own token where it has one,
    // and otherwise a copy of what followed the latest match. A longer match earns a longer copy.
    __device__ unsigned guess(Pass& pass, Draft& draft) const {
        const uint2 match = drafting ? latest_match() : uint2{};
        const unsigned copies = match.x ? min((2u << match.x) - 1, settled - match.y) : 0, lane = threadIdx.x % 32;
        const unsigned my_copy = lane < copies ? __ldcg(text + match.y + lane) : NO_TOKEN;
        const uint2 my_spelling = grammar.spelling(my_copy);
        unsigned scored = 0, used = 0;
#pragma unroll 1
        for (Place at = place;; ++pass.count) {
            const Forced forced = grammar.forced(at);
            const bool ready = forced.token != NO_TOKEN;
            scored |= unsigned(!(skipping && forced.sure)) << (pass.count - 1);
            pass.sparse &= !grammar.allows_most(at);
            if (threadIdx.x == 0) draft.place[pass.count - 1] = at;
            if (!drafting || pass.count == WIDTH || pass.position + pass.count > last_position || (!ready && used == copies)) break;
            const unsigned copy = __shfl_sync(~0u, my_copy, used), token = ready ? forced.token : copy;
            const uint2 spelling{__shfl_sync(~0u, my_spelling.x, used), __shfl_sync(~0u, my_spelling.y, used)};
            at = ready ? forced.after : grammar.after(at, spelling);
            if (at.state < 0) break;  // not allowed, or an end token, which is never read
            used = token == copy ? used + 1 : copies;
            if (threadIdx.x == 0) text[pass.position + pass.count] = draft.token[pass.count] = token;
        }
        return scored;
    }

public:
    unsigned settled;
    Place place;
    Status status = RUNNING;

    __device__ Writer(const Walker& grammar, Posted& posted, volatile unsigned* outbox, unsigned settled, Place place)
        : grammar(grammar), text(posted.text()), outbox(outbox), prompt_length(posted.request.prompt_length),
          last_position(posted.request.last_position), skipping(posted.options.skip), drafting(posted.options.draft),
          allowed_rows(posted.options.allowed_rows), settled(settled), place(place) {}

    __device__ void settle(unsigned token, Place after) {
        status = after.state == FINISHED ? ENDED : settled > last_position ? CAPPED : RUNNING;
        if (threadIdx.x == 0) text[settled] = token, outbox[settled - prompt_length] = status << 28 | (token + 1);
        ++settled, place = after;
    }

    __device__ void stop(Status why) {
        status = why;
        if (threadIdx.x == 0) outbox[settled - prompt_length] = why << 28;
    }

    // Settles what the grammar forces, and lays out the pass that follows `cached` positions.
    __device__ void plan(unsigned cached, Pass& next, Draft& draft) {
        while (skipping && status == RUNNING) {
            const Forced forced = grammar.forced(place);
            if (!forced.sure) break;
            settle(forced.token, forced.after);
        }
        __syncthreads();  // for the text
        Pass pass{cached, status == RUNNING ? min(settled - cached, WIDTH) : 0, settled - cached - 1, allowed_rows};
        const unsigned scored = pass.scored < pass.count ? guess(pass, draft) : 0;
        if (threadIdx.x == 0) next = pass, draft.scored = scored, draft.settled = settled, draft.settled_place = place;
    }
};
