/* The kernel values of a working set against itself, from the cache where it has them. */
#include <stdlib.h>
#include <string.h>

#include "../runtime/pool.h"
#include "scorer.h"
#include "sweep.h"

/* A block whose first n_computed rows, in the order `places`, are computed and the rest fetched. */
typedef struct {
    const fm_cache *cache;
    const int32_t *index;
    size_t count, n_computed, stride;
    void *values;
    int32_t *places, *columns;
    /* Each row's column above its place, ascending: memory is far faster read in order. */
    uint64_t *by_column;
} mixed_block;

FM_INLINE void clear_padding(const mixed_block *b, size_t a, size_t size) {
    memset((char *)b->values + (a * b->stride + b->count) * size, 0,
           (fm_round_up(b->count, 16) - b->count) * size);
}

FM_INLINE void fetch_row(const mixed_block *b, size_t k, const size_t size) {
    const size_t a = (size_t)b->places[k];
    const char *from = fm_cache_row(b->cache, b->index[a]),
               *next = fm_cache_row(b->cache, b->index[b->places[FM_MIN(k + 1, b->count - 1)]]);
    char *to = (char *)b->values + a * b->stride * size;
    for (size_t i = 0, n = b->count; i < n; i++) {
        const size_t column = b->by_column[i] >> 32, place = (uint32_t)b->by_column[i];
        __builtin_prefetch(next + column * size);
        memcpy(to + place * size, from + column * size, size);
    }
    clear_padding(b, a, size);
    /* A row with no column was computed, and the block is symmetric. */
    for (size_t i = 0; i < b->n_computed && b->cache->n_extras; i++) {
        size_t other = (size_t)b->places[i];
        if (b->columns[other] < 0)
            memcpy(to + other * size, (char *)b->values + (other * b->stride + a) * size, size);
    }
}

#define FETCHED_ROWS_PER_TASK 32

static void fetch_rows(void *context, size_t task, void *scratch) {
    (void)scratch;
    const mixed_block *b = context;
    size_t first = b->n_computed + task * FETCHED_ROWS_PER_TASK;
    for (size_t k = first; k < FM_MIN(b->count, first + FETCHED_ROWS_PER_TASK); k++) {
        if (b->cache->dtype == FM_FLOAT32) fetch_row(b, k, sizeof(float));
        else fetch_row(b, k, sizeof(double));
    }
}

/* Fills the block's first rows. Packing a row costs more than streaming it past a pack, so a few
 * rows are packed, and all the members go past them. */
static bool compute_rows(fm_scorer *s, const mixed_block *b, fm_dtype dtype) {
    const bool are_few = 2 * b->n_computed < b->count;
    fm_pack *pack = &s->packs[dtype];
    if (!fm_pack_fill(pack, s->rows, are_few ? s->computed : b->index, NULL,
                      are_few ? b->n_computed : b->count, s->scratch, s->n_threads))
        return false;
    fm_sweep_run(&(fm_sweep){.pack = pack,
                             .rows = s->rows,
                             .index = are_few ? b->index : s->computed,
                             .n_targets = are_few ? b->count : b->n_computed,
                             .scratch = s->scratch,
                             .n_threads = s->n_threads,
                             .by_source = are_few ? b->values : NULL,
                             .by_target = are_few ? NULL : b->values,
                             .stride = b->stride});
    for (size_t k = 0; are_few && k < b->n_computed; k++) clear_padding(b, k, fm_size_of(dtype));
    return true;
}

bool fm_scorer_block(fm_scorer *s, const int32_t *index, size_t count, void *block, size_t stride) {
    assert(!fm_scorer_busy(s) && count <= FM_MAX_PACK && stride >= fm_values_stride(count));
    mixed_block b = {&s->cache, index,     count,      0,           stride,
                     block,     s->places, s->columns, s->by_column};
    const fm_dtype dtype = fm_scorer_dtype_for(s, s->dtype, index, count);
    for (size_t a = 0, back = count; a < count; a++) {
        b.columns[a] = s->has_cache ? s->cache.column_of[index[a]] : -1;
        b.by_column[a] = (uint64_t)FM_MAX(b.columns[a], 0) << 32 | a;
        if (b.columns[a] >= 0 && s->cache.slot_of[index[a]] >= 0) {
            b.places[--back] = (int32_t)a;
        } else {
            s->computed[b.n_computed] = index[a];
            b.places[b.n_computed++] = (int32_t)a;
        }
    }
    if (b.n_computed && !compute_rows(s, &b, dtype)) return false;
    size_t row_bytes = stride * fm_size_of(dtype);
    for (size_t k = b.n_computed; k-- > 0 && (size_t)b.places[k] != k;)
        memcpy((char *)block + (size_t)b.places[k] * row_bytes, (char *)block + k * row_bytes,
               row_bytes);
    if (b.n_computed < count) qsort(b.by_column, count, sizeof *b.by_column, fm_compare_keys);
    fm_parallel_for(fm_ceil_div(count - b.n_computed, FETCHED_ROWS_PER_TASK), s->n_threads,
                    fetch_rows, &b);
    return true;
}
