/* Deals the rows of a sweep at random into chunks, by a counting sort. */
#include "chunks.h"

#include <string.h>

#include "../runtime/random.h"

/* Neighbours are dealt together, so that their entries in an array share a cache line. */
#define RUN_ROWS 8
/* Fewer rows in a chunk do not repay dealing them. */
#define MIN_CHUNK_ROWS 4

fm_chunks fm_chunks_new(fm_arena *arena, size_t n_rows, size_t size, uint64_t seed) {
    fm_chunks chunks = {.most = fm_ceil_div(n_rows, FM_MAX(size, MIN_CHUNK_ROWS)), .seed = ~seed};
    chunks.ends = fm_empty(arena, chunks.most, sizeof(size_t));
    if (chunks.most > 1) chunks.undealt = fm_empty(arena, n_rows, sizeof(int32_t));
    return chunks;
}

static size_t chunk_of(const fm_chunks *chunks, int32_t row, uint64_t key) {
    key += (size_t)row / RUN_ROWS;
    return (size_t)((fm_random(&key) >> 32) * chunks->most >> 32);
}

void fm_chunks_deal(fm_chunks *chunks, int32_t *rows, size_t count) {
    const uint64_t key = fm_random(&chunks->seed);
    size_t *ends = chunks->ends;
    if (chunks->most == 1 || 2 * count < MIN_CHUNK_ROWS * chunks->most) {
        ends[0] = count;
        return;
    }
    memcpy(chunks->undealt, rows, count * sizeof *rows);
    memset(ends, 0, chunks->most * sizeof *ends);
    for (size_t i = 0; i < count; i++) ends[chunk_of(chunks, rows[i], key)]++;
    /* Each chunk's end starts at its first place, and moves on as it fills. */
    for (size_t c = 0, first = 0; c < chunks->most; c++) {
        const size_t size = ends[c];
        ends[c] = first, first += size;
    }
    for (size_t i = 0; i < count; i++)
        rows[ends[chunk_of(chunks, chunks->undealt[i], key)]++] = chunks->undealt[i];
}
