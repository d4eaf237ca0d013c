/* Sparse rows cut into stripes of columns. */
#include "stripes.h"

#include <string.h>

#include "../runtime/pool.h"
#include "vectors.h"

/* The least of a row's values that repay a stripe, and of a visit's that repay the threads. */
#define STRIPE_VALUES 8
#define PARALLEL_VALUES 2000
/* The stripes are balanced on a histogram of this many rows' columns. */
#define SAMPLE_ROWS 128
#define N_BINS 4096

static void balance(fm_stripes *s) {
    const size_t width = fm_ceil_div(s->X->n_cols, N_BINS);
    uint32_t counts[N_BINS] = {0};
    size_t total = 0, seen = 0, stripe = 1;
    for (size_t i = 0; i < s->n_rows; i += s->n_rows / SAMPLE_ROWS + 1) {
        const fm_row row = fm_row_of(s->X, fm_index(s->rows, i));
        for (size_t e = 0; e < row.count; e++) counts[(uint32_t)row.columns[e] / (uint32_t)width]++;
        total += row.count;
    }
    for (size_t bin = 0; bin < N_BINS; bin++)
        for (seen += counts[bin]; stripe < s->count && seen * s->count >= total * stripe; stripe++)
            s->first_columns[stripe] = (int32_t)((bin + 1) * width);
}

void fm_stripes_init(fm_stripes *s, fm_arena *arena, const fm_matrix *X, const int32_t *rows,
                     size_t n_rows, size_t n_threads) {
    assert(fm_is_sparse(X) && n_threads > 0);
    const size_t most = FM_MIN(fm_ceil_div(fm_mean_row_size(X), STRIPE_VALUES), FM_MAX_STRIPES);
    *s = (fm_stripes){.X = X, .rows = rows, .n_rows = n_rows, .count = FM_MIN(n_threads, most)};
    s->cuts = fm_empty(arena, n_rows * (s->count + 1), sizeof(int64_t));
    s->partial_dots = fm_empty(arena, s->count * FM_MAX_STRIPED_ROWS, sizeof(double));
    if (s->count > 1) balance(s);
}

void fm_stripes_cut(const fm_stripes *s, size_t first, size_t end) {
    assert(first <= end && end <= s->n_rows);
    for (size_t i = first; i < end; i++) {
        const fm_row row = fm_row_of(s->X, fm_index(s->rows, i));
        int64_t *cuts = s->cuts + i * (s->count + 1);
        cuts[0] = row.columns - s->X->columns;
        for (size_t k = 1; k < s->count; k++)
            cuts[k] = cuts[0] + (int64_t)fm_count_below(row, s->first_columns[k]);
        cuts[s->count] = cuts[0] + (int64_t)row.count;
    }
}

typedef struct {
    const fm_stripes *stripes;
    const int32_t *places;
    const double *factors;
    size_t count, width; /* of a task, in stripes */
    double limit, *w;
} visit;

static void visit_stripe(void *context, size_t task, void *scratch) {
    (void)scratch;
    const visit *v = context;
    const fm_stripes *s = v->stripes;
    fm_span spans[FM_MAX_STRIPED_ROWS];
    for (size_t k = 0; k < v->count; k++) {
        const int64_t *cuts = s->cuts + (size_t)v->places[k] * (s->count + 1) + task;
        spans[k] = (fm_span){(size_t)cuts[0], (size_t)cuts[v->width]};
    }
    fm_simd_for(s->X->dtype)
        ->dot_and_add_spans(s->X, spans, fm_mean_row_size(s->X) * v->width / s->count, v->factors,
                            v->count, v->limit, v->w, s->partial_dots + task * FM_MAX_STRIPED_ROWS);
}

void fm_stripes_visit(const fm_stripes *s, const int32_t *places, const double *factors,
                      size_t count, double limit, double *w, double *restrict dots) {
    assert(count <= FM_MAX_STRIPED_ROWS);
    const size_t n_tasks = count * fm_mean_row_size(s->X) < PARALLEL_VALUES ? 1 : s->count;
    fm_parallel_for(n_tasks, s->count, visit_stripe,
                    &(visit){s, places, factors, count, s->count / n_tasks, limit, w});
    memcpy(dots, s->partial_dots, count * sizeof *dots);
    for (size_t task = 1; task < n_tasks; task++)
        fm_add_multiple(dots, 1, s->partial_dots + task * FM_MAX_STRIPED_ROWS, count);
}
