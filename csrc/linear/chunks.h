/* Deals the rows of a sweep at random into chunks. Problems with the same seed deal them alike in
 * the same sweep, so a chunk can stay in a core's cache from one problem to the next. */
#ifndef FM_CHUNKS_H
#define FM_CHUNKS_H

#include "../runtime/arena.h"

typedef struct {
    size_t most;  /* the chunks of a sweep, unless it has few rows */
    size_t *ends; /* of this sweep's chunks, in its list of rows */
    int32_t *undealt;
    uint64_t seed;
} fm_chunks;

/* Chunks of about `size` of all the rows. Lack of memory shows in the arena. */
fm_chunks fm_chunks_new(fm_arena *arena, size_t n_rows, size_t size, uint64_t seed);

/* Groups a sweep's rows by their chunks, which differ from those of the last: rows that stayed
 * together would converge more slowly. */
void fm_chunks_deal(fm_chunks *chunks, int32_t *rows, size_t count);

#endif
