// Bytes as characters: UTF-8, and a string's escapes. grammar/characters.py does the same on the CPU.
#pragma once

enum Awaits : unsigned {
    NO_MORE,       // the character is whole
    CONTINUATION,  // of UTF-8
    LETTER,        // after a backslash
    HEX,
    // The first four characters of a surrogate pair's second half.
    PAIR_BACKSLASH,
    PAIR_U,
    PAIR_D,
    PAIR_DIGIT,
    NO_CHARACTER,  // a byte was wrong
};

constexpr unsigned HIGH_HALVES = 0xD800;
constexpr unsigned LOW_HALVES = 0xDC00;
constexpr unsigned PAST_ALL_CHARACTERS = 0x110000;
// In a table of escapes, a letter stands for a character, or for this plus so many bits in hexadecimal.
constexpr unsigned HEX_ESCAPE = 0x80;

struct Range {
    unsigned first, last;
};

// It is `code` with its lowest `bits` still unknown, since a token may stop within a character.
struct Character {
    unsigned code : 21, bits : 6, awaits : 5;

    __device__ static Character wrong() { return {0, 0, NO_CHARACTER}; }
    __device__ static Character escape() { return {0, 21, LETTER}; }

    __device__ static Character begun_by(unsigned lead) {
        if (lead < 0xC2 || lead > 0xF4) return wrong();
        const unsigned following = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
        return {(lead & 0x3F >> following) << 6 * following, 6 * following, CONTINUATION};
    }

    __device__ Character continued(unsigned byte, const unsigned char* escapes) const {
        const unsigned digit = hex_digit(byte);
        if (awaits == CONTINUATION && byte >> 6 == 2) return with_continuation(byte);
        if (awaits == LETTER && escapes[byte] > HEX_ESCAPE) return {0, escapes[byte] - HEX_ESCAPE, HEX};
        if (awaits == LETTER && escapes[byte]) return {escapes[byte], 0, NO_MORE};
        if (awaits == HEX && digit < 16) return with_digit(digit);
        if (awaits == PAIR_BACKSLASH && byte == '\\') return {code, bits, PAIR_U};
        if (awaits == PAIR_U && byte == 'u') return {code, bits, PAIR_D};
        if (awaits == PAIR_D && digit == 0xD) return {code, bits, PAIR_DIGIT};
        if (awaits == PAIR_DIGIT && digit >= 0xC && digit < 16) return {code | (digit - 0xC) << 8, 8, HEX};
        return wrong();
    }

    // The characters that it may still become by itself.
    __device__ Range own_range() const {
        const unsigned first = awaits == CONTINUATION && !code ? least_in_utf8() : code;
        const unsigned stop = bits > 20 ? PAST_ALL_CHARACTERS : code + (1u << bits);
        return {first, min(stop, PAST_ALL_CHARACTERS) - 1};
    }

    // Those that it may become as the first half of a surrogate pair.
    __device__ Range paired_range() const {
        const unsigned last = own_range().last;
        if (awaits == CONTINUATION || code >= LOW_HALVES || last < HIGH_HALVES) return {1, 0};
        return {paired(max(unsigned(code), HIGH_HALVES)), paired(min(last, LOW_HALVES - 1)) + 1023};
    }

private:
    __device__ static unsigned paired(unsigned high) { return 0x10000 + ((high - HIGH_HALVES) << 10); }

    // Gives 16 or more for any other byte.
    __device__ static unsigned hex_digit(unsigned byte) {
        const unsigned letter = (byte | 0x20) - 'a';
        if (byte - '0' < 10) return byte - '0';
        return letter < 6 ? letter + 10 : 16;
    }

    // Only the leads E0 and F0 carry no bit, and so could begin a form that is longer than it need be.
    __device__ unsigned least_in_utf8() const { return bits == 12 ? 0x800 : 0x10000; }

    __device__ Character with_continuation(unsigned byte) const {
        const unsigned left = bits - 6;
        const unsigned longer = code | (byte & 0x3F) << left;
        if (!code && longer < least_in_utf8()) return wrong();
        return {longer, left, left ? CONTINUATION : NO_MORE};
    }

    __device__ Character with_digit(unsigned digit) const {
        const unsigned left = bits - 4;
        const unsigned longer = code | digit << left;
        if (longer >= PAST_ALL_CHARACTERS) return wrong();
        if (!left && longer >= HIGH_HALVES && longer < LOW_HALVES)
            return {paired(longer), 10, PAIR_BACKSLASH};
        return {longer, left, left ? HEX : NO_MORE};
    }
};
