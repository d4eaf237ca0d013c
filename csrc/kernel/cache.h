/* Keeps kernel rows that would be costly to compute again. */
#ifndef FM_CACHE_H
#define FM_CACHE_H

#include "../runtime/arena.h"

/* A slot holds one row's values against `columns`, which are the active rows of some time ago.
 * Slots are given out until none is left and taken back only from rows that turn inactive: a
 * solver cycles through its rows, and a cycle defeats least-recently-used eviction.
 * Every index is into the problem's rows. */
typedef struct {
    fm_dtype dtype;
    void *values; /* (n_slots, stride) */
    size_t bytes, stride;
    int32_t *columns, *slot_rows;
    size_t n_columns, n_slots;
    int32_t *column_of, *slot_of; /* -1 for none */
    int32_t *active_in_column;    /* the column's row, or -1 if that is inactive */
    int32_t *extras;              /* active rows with no column */
    size_t n_extras;

    /* While slots move up to close the gaps: where each slot and column was. */
    int32_t *old_slots, *old_columns;
    size_t old_stride, n_moved;
} fm_cache;

void fm_cache_init(fm_cache *cache, fm_arena *arena, size_t n_rows, size_t bytes);
void fm_cache_clear(fm_cache *cache, fm_dtype dtype);

/* Adapts to a new, ascending list of active rows. Call fm_cache_step until it is not busy. */
void fm_cache_follow(fm_cache *cache, const int32_t *active, size_t n_active);
void fm_cache_step(fm_cache *cache, size_t n_threads);
FM_INLINE bool fm_cache_busy(const fm_cache *cache) { return cache->n_moved < cache->n_slots; }

/* Gives the row the next slot, for the caller to fill. Returns false if there is none. */
bool fm_cache_admit(fm_cache *cache, int32_t row);

bool fm_cache_can_hold_all(const fm_cache *cache, size_t n_rows);
/* Makes rows[i] both slot i and column i, for the caller to fill. */
void fm_cache_hold_all(fm_cache *cache, const int32_t *rows, size_t n_rows);

/* values[i] = the row's value in columns[i]. */
void fm_cache_fetch(const fm_cache *cache, int32_t row, const int32_t *columns, size_t count,
                    void *values);

FM_INLINE void *fm_cache_row(const fm_cache *cache, int32_t row) {
    assert(!fm_cache_busy(cache) && cache->slot_of[row] >= 0);
    return fm_at(cache->values, cache->dtype, (size_t)cache->slot_of[row] * cache->stride);
}

FM_INLINE void *fm_cache_at(const fm_cache *cache, int32_t row, int32_t column) {
    return fm_at(fm_cache_row(cache, row), cache->dtype, (size_t)column);
}

#endif
