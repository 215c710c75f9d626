// A warp's place in a grammar, and the tokens that its lanes try there. grammar/guesses.py has the rules.
#pragma once
#include "labkit/decode/kernels/walk.cuh"

constexpr unsigned ALL_LANES = ~0u;

// The whole warp copies the words that are in use.
__device__ inline void copy_place(Place& to, const volatile Place& from) {
    const unsigned lane = threadIdx.x % 32;
    auto* written = reinterpret_cast<unsigned*>(&to);
    const auto* read = reinterpret_cast<const volatile unsigned*>(&from);
    constexpr unsigned CURSOR_WORDS = sizeof(Cursor) / 4;
    const unsigned first_word = read[lane];  // needs no depth, so it is loaded beside it
    const unsigned words = CURSOR_WORDS + from.cursor.depth;
    written[lane] = first_word;
#pragma unroll 1
    for (unsigned i = 32 + lane; i < words; i += 32) written[i] = read[i];
    __syncwarp();
}

// Each lane walks one of the grammar's candidates, and the last lane walks a token of the caller's.
class Tries {
    static constexpr unsigned GIVEN = 31;
    Place& place;
    Walk walk;
    unsigned my_token;
    unsigned allowed;  // a bit a lane

    __device__ bool may_still_come(unsigned key) const {
        return key == Candidate::NO_KEY || place.stack[place.cursor.depth - 1 - key / 32] >> key % 32 & 1;
    }

public:
    bool sure = false;         // the grammar's guess is all that is allowed, but for spacing or spelling
    bool before_copy = false;  // it is a better guess than a copy of earlier text

    __device__ Tries(const Tables& grammar, Place& place, Scratch& scratch, bool with_candidates,
                     unsigned given)
        : place(place), walk(grammar, place.cursor, place.stack, scratch) {
        const unsigned lane = threadIdx.x % 32;
        Candidate mine{given, Candidate::NO_KEY, false, grammar.spelling(lane == GIVEN ? given : NO_TOKEN)};
        Candidates listed{};
        if (with_candidates && !place.cursor.character.awaits)
            listed = grammar.candidates(place.cursor.state, place.cursor.count > 0);
        if (lane < listed.count) mine = grammar.candidate(listed.first + lane);
        my_token = mine.token;
        const bool is_allowed = walk.read(may_still_come(mine.key) ? mine.spelling : Spelling{});
        allowed = __ballot_sync(ALL_LANES, is_allowed);
        if (!has_guess()) return;

        const unsigned guess = __shfl_sync(ALL_LANES, my_token, __ffs(allowed) - 1);
        const bool is_candidate = is_allowed && lane != GIVEN;
        const bool alone = listed.complete && !__any_sync(ALL_LANES, is_candidate && my_token != guess);
        sure = alone && !__any_sync(ALL_LANES, is_candidate && !mine.firm);
        before_copy = alone || listed.before_copy;
    }

    __device__ bool has_guess() const { return allowed << 1; }
    __device__ bool allows_given() const { return allowed >> GIVEN; }

    struct Taken {
        unsigned token;
        bool moved;  // the place is not the one before
    };

    // Moves the place past the grammar's guess, or else past the caller's token.
    __device__ Taken take(bool guess) {
        const unsigned chosen = guess ? __ffs(allowed) - 1 : GIVEN;
        __syncwarp();  // every lane has read the place
        const bool moved = threadIdx.x % 32 == chosen && walk.write_back(place);
        __syncwarp();
        return {__shfl_sync(ALL_LANES, my_token, chosen), bool(__any_sync(ALL_LANES, moved))};
    }
};
