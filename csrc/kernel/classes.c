/* The kernel values within each class, which every pair that has the class would compute alike. */
#include "classes.h"

#include <stdatomic.h>
#include <string.h>

#include "../runtime/pool.h"

struct fm_class {
    const int32_t *rows;
    size_t count, n_users;
    fm_dtype dtype;
    atomic_bool is_claimed;
    _Atomic(void *) values; /* (count, count); NULL until they are all there */
    fm_arena arena;
    fm_class *earlier;
};

struct fm_classes {
    fm_arena arena;
    fm_class **by_first_row, *latest;
    fm_dtype dtype;
    size_t values_left;
};

fm_classes *fm_classes_new(size_t n_rows, fm_dtype dtype, size_t bytes) {
    fm_arena arena = {0};
    fm_classes *all = FM_NEW(&arena, fm_classes, 1);
    fm_class **by_first_row = FM_NEW(&arena, fm_class *, n_rows);
    if (arena.failed) {
        fm_arena_free(&arena);
        return NULL;
    }
    *all = (fm_classes){arena, by_first_row, NULL, dtype, bytes / fm_size_of(dtype)};
    return all;
}

void fm_classes_free(fm_classes *all) {
    if (!all) return;
    for (fm_class *own = all->latest; own; own = own->earlier) fm_arena_free(&own->arena);
    fm_arena_free(&all->arena);
}

static fm_class *enter(fm_classes *all, const int32_t *rows, size_t count) {
    if (!count) return NULL;
    fm_class *own = all->by_first_row[rows[0]];
    if (!own) {
        if (count * count > all->values_left) return NULL;
        if (!(own = FM_NEW(&all->arena, fm_class, 1))) return NULL;
        own->rows = rows, own->count = count, own->dtype = all->dtype, own->earlier = all->latest;
        all->by_first_row[rows[0]] = all->latest = own;
        all->values_left -= count * count;
    }
    if (own->count != count || memcmp(own->rows, rows, count * sizeof *rows)) return NULL;
    own->n_users++;
    return own;
}

fm_class_pair fm_classes_add(fm_classes *all, const int32_t *rows, const double *signs,
                             size_t count) {
    fm_class_pair pair = {0};
    while (pair.n_first < count && signs[pair.n_first] == signs[0]) pair.n_first++;
    pair.classes[0] = enter(all, rows, pair.n_first);
    pair.classes[1] = enter(all, rows + pair.n_first, count - pair.n_first);
    return pair;
}

size_t fm_class_users(const fm_class *own, fm_dtype dtype) {
    return own && own->dtype == dtype ? own->n_users : 1;
}

typedef struct {
    const fm_class *own;
    void *to;
    const void *from;
    size_t to_stride, from_stride;
} copying;

static void copy_row(void *context, size_t row, void *scratch) {
    (void)scratch;
    const copying *job = context;
    const fm_dtype dtype = job->own->dtype;
    memcpy(fm_at(job->to, dtype, row * job->to_stride),
           fm_at(job->from, dtype, row * job->from_stride), job->own->count * fm_size_of(dtype));
}

bool fm_class_fetch(const fm_class *own, fm_dtype dtype, void *block, size_t stride,
                    size_t n_threads) {
    const void *values = fm_class_users(own, dtype) > 1 ? atomic_load(&own->values) : NULL;
    if (!values) return false;
    fm_parallel_for(own->count, n_threads, copy_row,
                    &(copying){own, block, values, stride, own->count});
    return true;
}

void fm_class_offer(fm_class *own, fm_dtype dtype, const void *block, size_t stride,
                    size_t n_threads) {
    if (fm_class_users(own, dtype) < 2 || atomic_exchange(&own->is_claimed, true)) return;
    /* If memory is short, the other pairs compute the values for themselves. */
    void *values = fm_empty(&own->arena, own->count * own->count, fm_size_of(dtype));
    if (!values) return;
    fm_parallel_for(own->count, n_threads, copy_row,
                    &(copying){own, values, block, own->count, stride});
    atomic_store(&own->values, values);
}
