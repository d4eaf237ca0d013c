/* Seeded random numbers (the SplitMix64 generator), the same on every platform. */
#ifndef FM_RANDOM_H
#define FM_RANDOM_H

#include "common.h"

FM_INLINE uint64_t fm_random(uint64_t *state) {
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* Steps [first, end) of a Fisher-Yates shuffle of n items, after which items[:end] are final.
 * Shuffling in pieces keeps each piece of a solver's work short. */
static inline void fm_shuffle(int32_t *items, size_t n, size_t first, size_t end, uint64_t *state) {
    assert(first <= end && end <= n);
    /* Drawing a batch of places before the swaps lets the compiler vectorise the generator. */
    enum { BATCH = 64 };
    uint32_t places[BATCH];
    uint64_t local = *state;
    for (; first < end; first += BATCH) {
        const size_t count = FM_MIN(BATCH, end - first);
        for (size_t k = 0; k < count; k++)
            places[k] = (uint32_t)(first + k + ((fm_random(&local) >> 32) * (n - first - k) >> 32));
        for (size_t k = 0; k < count; k++) {
            const int32_t drawn = items[places[k]];
            items[places[k]] = items[first + k];
            items[first + k] = drawn;
        }
    }
    *state = local;
}

#endif
