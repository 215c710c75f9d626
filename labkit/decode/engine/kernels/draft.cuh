// Under a grammar: what is settled of the reply, and which tokens the next pass reads. pass_count.py does the
// same on the CPU.
// Every warp of one block runs this code with the same values, and only the first one stores.
#pragma once
#include "guess.cuh"
#include "pass.cuh"

constexpr unsigned THREADS = 256;

// A pass reads the settled tokens that the cache lacks, and then guesses. Each token has a row.
struct Draft {
    unsigned scored;    // a bit for each row whose logits choose the next token
    unsigned repeated;  // a bit for each row that has the mask of the row before
    unsigned settled;   // tokens of the prompt and the reply
};

// The place after each row's token, from the last settled one on. A pass that is all prompt keeps it in its
// last row.
using Places = Place[WIDTH];

class Writer {
    const Tables& grammar;
    Place& place;  // this warp's own
    Scratch& scratch;
    unsigned* text;
    volatile unsigned* outbox;
    const unsigned prompt_length, last_position;
    const bool skipping, drafting, allowed_rows;

    // Where the text's last tokens, up to three, came before: how many of them, and the latest position after
    // such a match.
    __device__ uint2 latest_match() const {
        unsigned last[3];
        for (unsigned n = 0; n < 3; ++n) last[n] = n < settled ? __ldcg(text + settled - 1 - n) : NO_TOKEN;
        Key mine = NOTHING;
#pragma unroll 4
        for (unsigned at = 1 + threadIdx.x; at < settled; at += THREADS) {
            bool same[3];
            for (unsigned n = 0; n < 3; ++n) same[n] = n < at && __ldcg(text + at - 1 - n) == last[n];
            if (same[0]) {
                const unsigned length = !same[1] ? 1 : !same[2] ? 2 : 3;
                mine = max(mine, Key(length) << 32 | at);
            }
        }
        mine = block_best(mine);
        return {unsigned(mine >> 32), unsigned(mine)};
    }

    // Adds guesses to a pass that ends with the last settled token: the grammar's own, or a copy of what
    // followed the latest match. A longer match earns a longer copy.
    __device__ void guess(Pass& pass, Row* rows, Draft& draft, Places& places) {
        const uint2 match = drafting ? latest_match() : uint2{};
        const unsigned copies = match.x ? min((2u << match.x) - 1, settled - match.y) : 0;
        const unsigned lane = threadIdx.x % 32;
        const unsigned my_copy = lane < copies ? __ldcg(text + match.y + lane) : NO_TOKEN;
        unsigned scored = 0;
        unsigned repeated = 0;
        unsigned used = 0;
#pragma unroll 1
        for (;; ++pass.count) {
            const unsigned row = pass.count - 1;
            scored |= 1 << row;
            pass.sparse &= !(grammar.node(place.cursor.state).flags & WIDE);
            if (!drafting) break;

            const unsigned copy = __shfl_sync(ALL_LANES, my_copy, used);
            Tries tries(grammar, place, scratch, true, copy);
            if (skipping && tries.sure) scored ^= 1 << row;
            const bool has_room = pass.count < WIDTH && pass.cached + pass.count <= last_position;
            if (!has_room || !(tries.has_guess() || tries.allows_given())) break;

            const bool takes_guess = tries.has_guess() && (tries.before_copy || !tries.allows_given());
            const auto [token, moved] = tries.take(takes_guess);
            if (place.cursor.state == FINISHED) break;  // an end token is never read
            used = token == copy ? used + 1 : copies;
            if (!moved) repeated |= (scored >> row & 1) << pass.count;
            if (threadIdx.x < 32) copy_place(places[pass.count], place);
            if (threadIdx.x == 0) rows[pass.count] = Row::in_line(token, pass.cached, pass.count);
        }
        if (threadIdx.x == 0) {
            draft.scored = scored;
            draft.repeated = repeated;
        }
    }

public:
    unsigned settled;
    Status status = RUNNING;

    __device__ Writer(const Tables& grammar, Place& place, Scratch& scratch, Posted& posted,
                      volatile unsigned* outbox, unsigned settled)
        : grammar(grammar),
          place(place),
          scratch(scratch),
          text(posted.text()),
          outbox(outbox),
          prompt_length(posted.request.prompt_length),
          last_position(posted.request.last_position),
          skipping(posted.options.skip),
          drafting(posted.options.draft),
          allowed_rows(posted.options.allowed_rows),
          settled(settled) {}

    // Tells the host of a token. It leaves the place alone, since a guess's place is known already.
    __device__ void settle(unsigned token, bool ends = false) {
        if (ends)
            status = ENDED;
        else
            status = settled > last_position ? CAPPED : RUNNING;
        if (threadIdx.x == 0) {
            text[settled] = token;
            outbox[settled - prompt_length] = status << 28 | (token + 1);
        }
        ++settled;
    }

    // Settles the model's own token, if there is one, and then those that the grammar forces.
    __device__ void walk_on(unsigned token) {
#pragma unroll 1
        for (; status == RUNNING && (skipping || token != NO_TOKEN); token = NO_TOKEN) {
            const bool forcing = token == NO_TOKEN;
            Tries tries(grammar, place, scratch, forcing, token);
            if (forcing && !tries.sure) break;
            const unsigned taken = tries.take(forcing).token;
            settle(taken, place.cursor.state == FINISHED);
        }
    }

    __device__ void stop(Status why) {
        status = why;
        if (threadIdx.x == 0) outbox[settled - prompt_length] = why << 28;
    }

    // Lays out the pass that follows `cached` positions.
    __device__ void plan(unsigned cached, PassTable& next, Draft& draft, Places& places) {
        __syncthreads();  // the text is written, and every warp has read its place
        const unsigned count = status == RUNNING ? min(settled - cached, WIDTH) : 0;
        Pass pass{cached, count, settled - cached - 1, allowed_rows};
        if (threadIdx.x < pass.count)
            next.rows[threadIdx.x] = Row::in_line(__ldcg(text + cached + threadIdx.x), cached, threadIdx.x);
        if (threadIdx.x < 32) copy_place(places[min(pass.first_scored, WIDTH - 1)], place);
        if (pass.first_scored < pass.count)
            guess(pass, next.rows, draft, places);
        else if (threadIdx.x == 0)
            draft.scored = 0;
        if (threadIdx.x == 0) {
            next.pass = pass;
            draft.settled = settled;
        }
    }
};
