// The layout that Grammar.words() writes, and a token's walk through it: an automaton over bytes, with one counter.
#pragma once
#include "trie.cuh"

struct Place {
    int state;       // or FINISHED or DEAD_END
    unsigned count;  // of a string's characters, where its length matters
};

// The token that the grammar has ready in a state. One that is not sure is only a good guess.
struct Forced {
    unsigned token;
    Place after;
    bool sure;
};

struct Grammar {
    unsigned tokens, states;
    unsigned to_states, to_forced, to_edges, to_spellings, to_classes, to_text;  // in bytes from here

    template <class T> __device__ const T* array(unsigned offset) const { return reinterpret_cast<const T*>(reinterpret_cast<const char*>(this) + offset); }
};

class Walker {
    static constexpr unsigned WITHIN = ~0u;  // in place of a limit: in the middle of a character
    // Plain characters are those that mean nothing special in a string. A state that is OPEN allows them all, and
    // one that is SHUT none. Each leads back to a state that LOOPS.
    static constexpr unsigned LOOPS = 1, SHUT = 2, OPEN = 4, FLAGS = 255;
    const Grammar* base;
    Grammar g;

    template <class T> __device__ T at(unsigned offset, unsigned i) const { return __ldg(base->array<T>(offset) + i); }

    // x: its map from bytes to classes, and its flags. y: its first edge. z: the count at which it gives way to the state w.
    __device__ uint4 state_at(int state) const { return at<uint4>(g.to_states, state); }

    // Takes `left` plain characters in one go, where the flags settle where they lead.
    __device__ bool leap(Place& place, uint4 state, unsigned left) const {
        for (Place now = place; state.x & LOOPS; state = state_at(now.state)) {
            if (!state.z) return place = {now.state, 0}, true;
            if (left < state.z - now.count) return place = {now.state, now.count + left}, true;
            left -= state.z - now.count, now = {int(state.w), state.z};
            if (!left) return place = now, true;
        }
        if (state.x & SHUT) place = {DEAD_END, 0};
        return state.x & SHUT;
    }

public:
    __device__ explicit Walker(const Grammar* grammar) : base(grammar), g(*grammar) {}

    // x: where a token's bytes begin. y: how many they are, and in the high half its characters if all are plain.
    __device__ uint2 spelling(unsigned token) const { return token < g.tokens ? at<uint2>(g.to_spellings, token) : uint2{}; }

    __device__ Place after(Place place, uint2 spelling) const {
        if (unsigned(place.state) >= g.states || !spelling.y) return {DEAD_END, 0};
        uint4 state = state_at(place.state);
        unsigned plain = spelling.y >> 16, idle = ~0u;  // idle: a byte that changes nothing here
#pragma unroll 1
        for (unsigned i = spelling.x; i < spelling.x + (spelling.y & 0xFFFF); ++i) {
            // The longest walk sets the time of a whole mask. Long tokens are plain, or repeat one byte.
            if (plain && leap(place, state, plain)) break;
            const unsigned byte = at<unsigned char>(g.to_text, i);
            if (byte == idle) continue;
            const unsigned kind = at<unsigned char>(g.to_classes, (state.x & ~FLAGS) + byte);
            const int next = kind ? at<int>(g.to_edges, state.y + kind - 1) : DEAD_END;
            if (next < 0) return {next, 0};
            idle = next == place.state && !state.z && !plain ? byte : ~0u;
            plain -= plain && byte >> 6 != 2;  // unless it continues a character
            if (next != place.state) state = state_at(place.state = next);
            if (!state.z) place.count = 0;
            else if (state.z != WITHIN && ++place.count == state.z) state = state_at(place.state = state.w);
        }
        return place;
    }

    __device__ bool allows_most(Place place) const { return state_at(place.state).x & OPEN; }
    __device__ bool allows(Place place, uint2 spelling) const { return after(place, spelling).state != DEAD_END; }

    __device__ Forced forced(Place place) const {
        const uint4 f = at<uint4>(g.to_forced, place.state);
        return {f.x, {int(f.y), f.z}, f.w == 1};
    }
};
