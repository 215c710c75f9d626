// Under a grammar: what is settled of the reply, and which tokens the next pass reads. pass_count.py does the
// same on the CPU.
// Every warp of one block runs this code with the same values, and only the first one stores.
#pragma once
#include "draft.cuh"

class Writer {
    const Tables& grammar;
    Place& place;  // this warp's own
    Scratch& scratch;
    unsigned* text;
    volatile unsigned* outbox;
    const unsigned prompt_length, last_position;
    const bool skipping, drafting, side_branches, allowed_rows, needs_every_mask;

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
          side_branches(posted.options.side_branches),
          allowed_rows(posted.options.allowed_rows),
          needs_every_mask(posted.options.truncates()),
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

    // Settles the model's own token, if there is one, and then those that the grammar forces. If the grammar
    // forbids the first, this does nothing and returns false.
    __device__ bool walk_on(unsigned token) {
#pragma unroll 1
        for (; status == RUNNING && (skipping || token != NO_TOKEN); token = NO_TOKEN) {
            const bool forcing = token == NO_TOKEN;
            const Candidates listed = forcing ? candidates_at(grammar, place) : Candidates{};
            Tries tries(grammar, place, scratch, listed, token);
            if (forcing && !tries.sure) break;
            if (!tries.allowed) return false;
            const unsigned lane = __ffs(tries.allowed) - 1;
            tries.take(lane);
            settle(__shfl_sync(ALL_LANES, tries.token, lane), place.cursor.state == FINISHED);
        }
        return true;
    }

    __device__ void stop(Status why) {
        status = why;
        if (threadIdx.x == 0) outbox[settled - prompt_length] = why << 28;
    }

    // Lays out the pass that follows `cached` positions.
    __device__ void plan(unsigned cached, PassTable& next, Draft& draft, Places& places) {
        __syncthreads();  // the text is written, and every warp has read its place
        const unsigned count = status == RUNNING ? min(settled - cached, WIDTH) : 0;
        Pass pass{cached, count, settled - cached - 1, false};
        if (threadIdx.x < 32) copy_place(places[min(pass.first_scored, WIDTH - 1)], place);
        if (threadIdx.x == 0) {
            draft.scored = 0;
            draft.settled = settled;
        }
        if (pass.first_scored < pass.count)
            add_guesses(pass, next.rows, draft, places);
        else if (threadIdx.x < pass.count)
            next.rows[threadIdx.x] = Row::in_line(text[cached + threadIdx.x], cached, threadIdx.x);
        if (threadIdx.x == 0) next.pass = pass;
    }

private:
    __device__ void add_guesses(Pass& pass, Row* rows, Draft& draft, Places& places) {
        Drafter drafter(grammar, place, scratch, places, text, pass);
        if (drafting) drafter.grow(min(WIDTH, last_position + 1 - pass.cached), skipping, side_branches);
        drafter.score_copy(needs_every_mask);
        drafter.store(rows, draft);
        pass.count = drafter.count;
        pass.sparse = allowed_rows && !drafter.wide;
        if (threadIdx.x) return;
        draft.scored = drafter.scored;
        draft.unmasked = needs_every_mask ? 0 : drafter.wide;
        draft.repeated = drafter.repeated;
        draft.walked = drafter.walked;
    }
};
