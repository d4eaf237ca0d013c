/* Fills long arrays on the threads. */
#include "fills.h"

#include <string.h>

#include "../runtime/pool.h"

/* Enough to outweigh waking another core. */
#define TASK_VALUES 65536

typedef struct {
    const double *values;
    double *out;
    size_t count, n_tables, width;
    const int32_t *places;
} fill;

static void copy_part(void *context, size_t task, void *scratch) {
    (void)scratch;
    const fill *f = context;
    const size_t first = task * TASK_VALUES, count = FM_MIN(TASK_VALUES, f->count - first);
    memcpy(f->out + first, f->values + first, count * sizeof(double));
}

void fm_copy_values(const double *values, size_t count, double *out, size_t n_threads) {
    fm_parallel_for(fm_ceil_div(count, TASK_VALUES), n_threads, copy_part,
                    &(fill){.values = values, .out = out, .count = count});
}

static void look_up_part(void *context, size_t task, void *scratch) {
    (void)scratch;
    const fill f = *(const fill *)context;
    const size_t first = task * TASK_VALUES, end = FM_MIN(first + TASK_VALUES, f.count);
    for (size_t t = 0; t < f.n_tables; t++)
        for (size_t i = first; i < end; i++)
            f.out[t * f.count + i] =
                f.values[t * f.width + FM_MIN((size_t)f.places[i], f.width - 1)];
}

void fm_look_up(const double *tables, size_t n_tables, size_t width, const int32_t *places,
                size_t count, double *out, size_t n_threads) {
    assert(width > 0);
    fm_parallel_for(fm_ceil_div(count, TASK_VALUES), n_threads, look_up_part,
                    &(fill){tables, out, count, n_tables, width, places});
}
