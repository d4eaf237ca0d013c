/* Weighs the rows that are not zero in some columns, to tell which units suit those. */
#include "nonzeros.h"

#include "../runtime/pool.h"

/* Each part of the rows has sums of its own, and this many rows at least to repay them. */
#define MAX_PARTS 64
#define MIN_PART_ROWS 1024
/* Scattered columns give the processor's own prefetcher nothing to follow. */
#define AHEAD_ROWS 4

typedef struct {
    const fm_matrix *X;
    const double *weights;
    const int32_t *columns;
    size_t n_columns, part_rows, stride;
    double *part_sums;
} census;

static void weigh_part(void *context, size_t part, void *scratch) {
    (void)scratch;
    const census c = *(const census *)context;
    const fm_dtype dtype = c.X->dtype;
    double *sums = c.part_sums + part * c.stride;
    for (size_t i = part * c.part_rows; i < FM_MIN(c.X->n_rows, (part + 1) * c.part_rows); i++) {
        const double weight = c.weights[i];
        const void *row = fm_row_of(c.X, i).values;
        const void *later = fm_row_of(c.X, FM_MIN(i + AHEAD_ROWS, c.X->n_rows - 1)).values;
        for (size_t j = 0; j < c.n_columns; j++) {
            const size_t column = (size_t)c.columns[j];
            __builtin_prefetch((const char *)later + column * fm_size_of(dtype));
            sums[j] += weight * (fm_get(row, dtype, column) != 0);
        }
    }
}

bool fm_weigh_nonzeros(const fm_matrix *X, const double *weights, const int32_t *columns,
                       size_t n_columns, double *sums, size_t n_threads) {
    assert(!fm_is_sparse(X));
    const size_t part_rows = FM_MAX(fm_ceil_div(X->n_rows, MAX_PARTS), MIN_PART_ROWS),
                 n_parts = fm_ceil_div(X->n_rows, part_rows), stride = fm_round_up(n_columns, 16);
    fm_arena arena = {0};
    census c = {
        X, weights, columns, n_columns, part_rows, stride, FM_NEW(&arena, double, n_parts *stride)};
    if (arena.failed) return false;
    fm_parallel_for(n_parts, n_threads, weigh_part, &c);
    for (size_t part = 0; part < n_parts; part++)
        for (size_t j = 0; j < n_columns; j++) sums[j] += c.part_sums[part * stride + j];
    fm_arena_free(&arena);
    return true;
}
