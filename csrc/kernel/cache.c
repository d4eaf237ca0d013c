/* Keeps kernel rows that would be costly to compute again. */
#include "cache.h"

#include <string.h>

#include "../runtime/pool.h"

#define STEP_VALUES 4000000

/* Whole vectors, and an odd number of cache lines so that slots do not share cache sets. */
static size_t stride_for(size_t n_columns) { return fm_round_up(n_columns, 16) | 16; }

void fm_cache_init(fm_cache *c, fm_arena *arena, size_t n_rows, size_t bytes) {
    *c = (fm_cache){.bytes = FM_MIN(bytes, n_rows * stride_for(n_rows) * sizeof(double))};
    c->values = fm_empty(arena, c->bytes, 1);
    int32_t **lists[] = {&c->columns,          &c->slot_rows, &c->column_of, &c->slot_of,
                         &c->active_in_column, &c->extras,    &c->old_slots, &c->old_columns};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        *lists[i] = fm_empty(arena, n_rows, sizeof(int32_t));
    if (arena->failed) return;
    for (size_t i = 0; i < n_rows; i++) c->column_of[i] = c->slot_of[i] = -1;
}

void fm_cache_clear(fm_cache *c, fm_dtype dtype) {
    for (size_t i = 0; i < c->n_columns; i++) c->column_of[c->columns[i]] = -1;
    for (size_t i = 0; i < c->n_slots; i++) c->slot_of[c->slot_rows[i]] = -1;
    c->n_columns = c->n_slots = c->n_moved = c->n_extras = 0;
    c->dtype = dtype;
}

static void start_afresh(fm_cache *c, const int32_t *active, size_t n_active) {
    fm_cache_clear(c, c->dtype);
    for (size_t i = 0; i < n_active; i++) {
        c->columns[i] = c->active_in_column[i] = active[i];
        c->column_of[active[i]] = (int32_t)i;
    }
    c->n_columns = n_active;
    c->stride = stride_for(n_active);
}

static void drop_inactive(fm_cache *c) {
    size_t n_columns = 0, n_slots = 0;
    for (size_t i = 0; i < c->n_columns; i++) {
        int32_t row = c->columns[i];
        c->column_of[row] = c->active_in_column[i] < 0 ? -1 : (int32_t)n_columns;
        if (c->column_of[row] < 0) continue;
        c->old_columns[n_columns] = (int32_t)i;
        c->columns[n_columns] = c->active_in_column[n_columns] = row;
        n_columns++;
    }
    for (size_t i = 0; i < c->n_slots; i++) {
        int32_t row = c->slot_rows[i];
        c->slot_of[row] = c->column_of[row] < 0 ? -1 : (int32_t)n_slots;
        if (c->slot_of[row] < 0) continue;
        c->old_slots[n_slots] = (int32_t)i;
        c->slot_rows[n_slots++] = row;
    }
    c->n_columns = n_columns;
    c->n_slots = n_slots;
    c->n_moved = 0;
    c->old_stride = c->stride;
    c->stride = stride_for(n_columns);
}

void fm_cache_follow(fm_cache *c, const int32_t *active, size_t n_active) {
    assert(!fm_cache_busy(c));
    for (size_t i = 0; i < c->n_columns; i++) c->active_in_column[i] = -1;
    c->n_extras = 0;
    for (size_t i = 0; i < n_active; i++) {
        int32_t column = c->column_of[active[i]];
        if (column < 0) c->extras[c->n_extras++] = active[i];
        else c->active_in_column[column] = active[i];
    }
    /* Extras are recomputed in every round, and inactive columns add to the cost of a new slot. */
    if (c->n_extras * 8 > n_active) start_afresh(c, active, n_active);
    else if ((n_active - c->n_extras) * 4 < c->n_columns * 3) drop_inactive(c);
}

/* `to` may be `from`, or before it, if the columns ascend. */
FM_INLINE void gather_of(char *to, const char *from, const int32_t *columns, size_t count,
                         const size_t size) {
    for (size_t i = 0; i < count; i++)
        memmove(to + i * size, from + (size_t)columns[i] * size, size);
}

static void gather(fm_dtype dtype, void *to, const void *from, const int32_t *columns,
                   size_t count) {
    if (dtype == FM_FLOAT32) gather_of(to, from, columns, count, sizeof(float));
    else gather_of(to, from, columns, count, sizeof(double));
}

void fm_cache_fetch(const fm_cache *c, int32_t row, const int32_t *columns, size_t count,
                    void *values) {
    gather(c->dtype, values, fm_cache_row(c, row), columns, count);
}

static void move_slots(void *context, size_t task, void *scratch) {
    (void)scratch;
    const fm_cache *c = context;
    const size_t slot = c->n_moved + task;
    gather(c->dtype, fm_at(c->values, c->dtype, slot * c->stride),
           fm_at(c->values, c->dtype, (size_t)c->old_slots[slot] * c->old_stride), c->old_columns,
           c->n_columns);
}

void fm_cache_step(fm_cache *c, size_t n_threads) {
    const size_t end = FM_MIN(c->n_slots, c->n_moved + STEP_VALUES / c->stride + 1);
    while (c->n_moved < end) {
        /* Slots move side by side if all their new places lie before the first's old one. */
        const size_t n_clear = (size_t)c->old_slots[c->n_moved] * c->old_stride / c->stride;
        const size_t next = FM_MAX(FM_MIN(end, n_clear), c->n_moved + 1);
        fm_parallel_for(next - c->n_moved, n_threads, move_slots, c);
        c->n_moved = next;
    }
}

bool fm_cache_can_hold_all(const fm_cache *c, size_t n_rows) {
    return n_rows * stride_for(n_rows) * fm_size_of(c->dtype) <= c->bytes;
}

void fm_cache_hold_all(fm_cache *c, const int32_t *rows, size_t n_rows) {
    assert(fm_cache_can_hold_all(c, n_rows));
    start_afresh(c, rows, n_rows);
    for (size_t i = 0; i < n_rows; i++) fm_cache_admit(c, rows[i]);
}

bool fm_cache_admit(fm_cache *c, int32_t row) {
    assert(!fm_cache_busy(c) && c->slot_of[row] < 0);
    if ((c->n_slots + 1) * c->stride * fm_size_of(c->dtype) > c->bytes) return false;
    c->slot_of[row] = (int32_t)c->n_slots;
    c->slot_rows[c->n_slots++] = row;
    c->n_moved = c->n_slots;
    return true;
}
