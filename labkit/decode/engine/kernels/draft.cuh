// The tree of guesses that a pass carries. Each row offers tokens that might follow it, and the offer whose
// whole path has the best odds becomes the next row. drafts.py is the same on the CPU.
// Every warp of one block runs this code with the same values, and only the first one stores.
#pragma once
#include "offers.cuh"
#include "pass.cuh"

// A pass reads the settled tokens that the cache lacks, and then guesses. The last settled one is the root.
struct Draft {
    unsigned scored;    // a bit for each row whose logits choose the next token
    unsigned unmasked;  // for each of those that gets no mask: most tokens may follow it, or it has no place
    unsigned repeated;  // for each that has the mask of the row before
    unsigned settled;   // tokens of the prompt and the reply
    unsigned walked;    // the rows that have a place. The rest are a long copy, which may be forbidden
    unsigned char parent[WIDTH];
};

// The place after each row's token, from the root on. A pass that is all prompt keeps it in its last row.
using Places = Place[WIDTH];

// Walks on along a long copy from `place`, up to any token that the grammar forbids. Lane r has row r's
// `token`. Gives a bit for each row whose place is that of the row before.
__device__ inline unsigned walk_copy(const Tables& grammar, Place& place, Scratch& scratch, Places& places,
                                     unsigned token, unsigned& walked, unsigned count) {
    unsigned repeated = 0;
#pragma unroll 1
    for (; walked < count; ++walked) {
        Tries tries(grammar, place, scratch, {}, threadIdx.x % 32 == walked ? token : NO_TOKEN);
        if (!__any_sync(ALL_LANES, tries.goes_on())) break;
        if (!tries.take(walked)) repeated |= 1 << walked;
        if (threadIdx.x < 32) copy_place(places[walked], place);
    }
    return repeated;
}

class Drafter {
    static constexpr unsigned GIVEN = 31;         // the lane that tries a single token
    static constexpr unsigned LEAST_ODDS = 2048;  // of a path that is worth a row, out of 65,536

    const Tables& grammar;
    Place& place;  // this warp's own
    Scratch& scratch;
    Places& places;
    const unsigned* text;
    const unsigned settled, root;
    const unsigned lane = threadIdx.x % 32;

    // Lane r keeps row r, and the last tokens up to it.
    Row row;
    unsigned parent = WIDTH;
    unsigned branches = 1;
    unsigned (&recent)[WIDTH][LONG_MATCH];
    // Each lane holds one of the best offers so far. No pass has room for more.
    struct {
        unsigned rank;  // the whole path's odds, and then the earlier row and the earlier lane
        unsigned token;
        Copy copy;
    } held{};

    // Each offer of the row `from` takes the place of the worst that is held, if it is better.
    __device__ void hold(Offer mine, unsigned from) {
#pragma unroll 1
        for (unsigned left = __ballot_sync(ALL_LANES, mine.odds >= LEAST_ODDS); left; left &= left - 1) {
            const unsigned offerer = __ffs(left) - 1;
            const unsigned rank =
                __shfl_sync(ALL_LANES, mine.odds, offerer) << 10 | (1023 - 32 * from - offerer);
            const unsigned token = __shfl_sync(ALL_LANES, mine.token, offerer);
            const Copy copy{__shfl_sync(ALL_LANES, mine.copy.word, offerer)};
            const unsigned worst = ~__reduce_max_sync(ALL_LANES, ~(held.rank << 5 | lane)) % 32;
            if (lane == worst && rank > held.rank) held = {rank, token, copy};
        }
    }

    // Gives the best offer, with its row and the lane that made it, and withdraws it.
    __device__ Offer best_offer(unsigned& from, unsigned& offerer) {
        const unsigned best = __reduce_max_sync(ALL_LANES, held.rank << 5 | lane);
        const unsigned holder = best % 32;
        offerer = ~best >> 5 & 31;
        from = ~best >> 10 & 31;
        if (lane == holder) held.rank = 0;
        return {best >> 15,
                __shfl_sync(ALL_LANES, held.token, holder),
                {__shfl_sync(ALL_LANES, held.copy.word, holder)}};
    }

    // A row's first child goes on with its branch, and a later one starts a side branch.
    __device__ void add_row(unsigned from, unsigned token) {
        const unsigned position = __shfl_sync(ALL_LANES, row.position, from) + 1;
        unsigned own = __shfl_sync(ALL_LANES, row.branches, from);
        unsigned fork = __shfl_sync(ALL_LANES, row.fork, from);
        own &= -own;
        if (__any_sync(ALL_LANES, parent == from)) {
            const bool is_ancestor = row.branches & own && row.position < position;
            if (own == 1) fork = position;
            own = 1u << branches++;
            if (is_ancestor) row.branches |= own;
        }
        if (lane == count) {
            row = {token, position, own, fork};
            parent = from;
        }
        if (lane < LONG_MATCH) recent[count][lane] = lane ? recent[from][lane - 1] : token;
        if (threadIdx.x < 32) copy_place(places[count], place);
        __syncwarp();
        ++count;
    }

    // Fills the pass with the tokens from `source` on. The copy may run into the guesses, and into itself.
    __device__ void copy_on(unsigned source, unsigned most) {
        const unsigned latest = count - 1;
        const unsigned length = __shfl_sync(ALL_LANES, row.position, latest) + 1;
        const unsigned own = __shfl_sync(ALL_LANES, row.branches, latest);
        const unsigned fork = __shfl_sync(ALL_LANES, row.fork, latest);
        if (lane >= count && lane < most) {
            const unsigned at = source + (lane - count) % (length - source);
            row = {at < settled ? text[at] : recent[latest][length - 1 - at], length + lane - count, own,
                   fork};
            parent = lane - 1;
        }
        count = most;
    }

public:
    unsigned count;   // of rows
    unsigned walked;  // those of them that have a place
    unsigned scored = 0, wide = 0, repeated = 0;

    // The rows of `line` are settled, and `place` is that after the last of them.
    __device__ Drafter(const Tables& grammar, Place& place, Scratch& scratch, Places& places,
                       const unsigned* text, Pass line)
        : grammar(grammar),
          place(place),
          scratch(scratch),
          places(places),
          text(text),
          settled(line.cached + line.count),
          root(line.count - 1),
          recent(recent_of_warp()),
          count(line.count) {
        row = lane < count ? Row::in_line(text[line.cached + lane], line.cached, lane) : Row{};
        if (lane < LONG_MATCH) recent[root][lane] = lane < settled ? text[settled - 1 - lane] : NO_TOKEN;
        __syncwarp();
        note_latest_row();
    }

    __device__ static auto recent_of_warp() -> unsigned (&)[WIDTH][LONG_MATCH] {
        __shared__ unsigned of_warps[THREADS / 32][WIDTH][LONG_MATCH];
        return of_warps[threadIdx.x / 32];
    }

    __device__ void note_latest_row() {
        walked = count;
        scored |= 1 << (count - 1);
        if (grammar.node(place.cursor.state).flags & WIDE) wide |= 1 << (count - 1);
    }

    // Adds guesses until there are `most` rows. Each turn either tries `next` alone after the row `from`, or
    // has the latest row make its offers. One `Tries` serves both, since its code is long and comes in cold.
    __device__ void grow(unsigned most, bool skipping, bool side_branches) {
        Offer next{CERTAIN * CERTAIN, NO_TOKEN, {}};
        unsigned from = root;
#pragma unroll 1
        while (count < most || (skipping && next.token == NO_TOKEN)) {
            const bool is_offering = next.token == NO_TOKEN;
            const Candidates listed = is_offering ? candidates_at(grammar, place) : Candidates{};
            Copy copy{};
            if (is_offering && !(listed.complete && listed.count == 1))
                copy = copy_of_lane(text, settled, recent[from], grammar.spaced(recent[from][0]));
            if (lane < listed.count) copy = {};
            const unsigned own = copy.word ? text[copy.source()] : lane == GIVEN ? next.token : NO_TOKEN;
            Tries tries(grammar, place, scratch, listed, own);

            unsigned taken = GIVEN;
            if (is_offering) {
                Offer mine = offer_of_lane(tries, listed, copy);
                if (skipping && tries.sure) {
                    scored ^= 1 << from;
                    const bool is_forced = lane == __ffs(tries.candidates) - 1 && tries.goes_on();
                    mine = {is_forced ? CERTAIN : 0, tries.token, {}};
                }
                mine.odds = next.odds * mine.odds >> 8;
                if (!side_branches) held.rank = 0;
                hold(mine, from);
                next = best_offer(from, taken);
                if (count == most || !next.odds) break;
                if (from != count - 1) {
                    __syncthreads();  // the first warp has stored that place
                    copy_place(place, places[from]);
                    continue;
                }
            }

            const bool moved = tries.take(taken);
            if (!moved && from == count - 1) repeated |= (scored >> from & 1) << count;
            add_row(from, next.token);
            note_latest_row();
            if (!skipping && next.copy.matched() == LONG_MATCH) return copy_on(next.copy.source() + 1, most);
            from = count - 1;
            next.token = NO_TOKEN;
        }
    }

    // Scores the rows of a long copy. Walking them would delay the pass, so unless they `need_masks` they get
    // none, and make_masks walks them meanwhile.
    __device__ void score_copy(bool need_masks) {
        const unsigned copied = (~0u >> (32 - count)) & ~(~0u >> (32 - walked));
        wide |= copied;  // as any of them may be
        if (need_masks) repeated |= walk_copy(grammar, place, scratch, places, row.token, walked, count);
        scored |= need_masks ? copied & ~0u >> (32 - walked) : copied;
    }

    __device__ void store(Row* rows, Draft& draft) const {
        if (threadIdx.x >= count) return;
        rows[lane] = row;
        draft.parent[lane] = parent;
    }
};
