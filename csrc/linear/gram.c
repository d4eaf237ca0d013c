/* The weighted Gram matrix of a changing set of rows, and its factorisation. */
#include "gram.h"

#include <string.h>

#include "../linalg/cholesky.h"
#include "../runtime/pool.h"
#include "../simd/simd.h"

/* Rows are gathered CHUNK at a time into slabs of SLAB columns, two of which fit the near caches.
 */
#define SLAB 48
#define CHUNK 192
#define STEP_COST 3e8
#define PARALLEL_COST 1e6

void fm_gram_init(fm_gram *g, fm_arena *arena, const fm_matrix *X, size_t n_threads) {
    *g = (fm_gram){.X = X, .size = X->n_cols + 1, .n_threads = n_threads};
    g->stride = fm_square_stride(g->size);
    g->sums = FM_NEW(arena, double, g->size * g->stride);
    g->factor = FM_NEW(arena, double, g->size * g->stride);
    size_t n_values = (fm_round_up(g->size, SLAB) + 16) *
                      (fm_is_sparse(X) ? FM_PIVOT_ROWS : FM_MIN(CHUNK, X->n_rows + FM_PIVOT_ROWS));
    g->rows = FM_NEW(arena, double, n_values);
    g->weighted_rows = FM_NEW(arena, double, n_values);
}

void fm_gram_clear(fm_gram *g) { memset(g->sums, 0, g->size * g->stride * sizeof(double)); }

FM_INLINE void add_sparse_row(fm_gram *g, fm_row row, double weight, const fm_dtype dtype) {
    const size_t last = g->size - 1;
    for (size_t a = 0; a < row.count; a++) {
        double *restrict sums = g->sums + (size_t)row.columns[a] * g->stride;
        const double left = weight * fm_get(row.values, dtype, a);
        for (size_t b = a; b < row.count; b++)
            sums[row.columns[b]] += left * fm_get(row.values, dtype, b);
        sums[last] += left;
    }
    g->sums[last * g->stride + last] += weight;
}

typedef struct {
    fm_gram *gram;
    const int32_t *rows;
    const double *weights;
    size_t count, n_slabs;
} chunk;

static void gather_slab(void *context, size_t slab, size_t thread) {
    (void)thread;
    const chunk *c = context;
    const fm_gram *g = c->gram;
    size_t at = slab * c->count * SLAB;
    fm_simd_for(g->X->dtype)
        ->gather_columns(g->X, c->rows, c->weights, c->count, slab * SLAB, SLAB, g->rows + at,
                         g->weighted_rows + at);
}

static void multiply_slabs(void *context, size_t task, size_t thread) {
    (void)thread;
    const chunk *c = context;
    const fm_gram *g = c->gram;
    const fm_simd *simd = fm_simd_for(FM_FLOAT64);
    size_t left = 0, right = task;
    while (right >= c->n_slabs) right -= c->n_slabs - ++left;
    simd->multiply(&(fm_product){
        .n_rows = FM_MIN(SLAB, g->size - left * SLAB),
        .n_cols = FM_MIN(SLAB, g->size - right * SLAB),
        .depth = c->count,
        .a = g->weighted_rows + left * c->count * SLAB,
        .a_row_stride = 1,
        .a_depth_stride = SLAB,
        .b = g->rows + right * c->count * SLAB,
        .b_depth_stride = SLAB,
        .b_panel_stride = simd->panel_cols,
        .out = g->sums + (left * g->stride + right) * SLAB,
        .out_stride = g->stride,
        .first_step = FM_FROM_OUT,
    });
}

bool fm_gram_add(fm_gram *g, const int32_t *rows, const double *weights, size_t count) {
    const double row_cost = (double)g->size * (double)g->size / 2 + 200;
    for (double cost = 0; g->cursor < count && cost < STEP_COST;) {
        if (fm_is_sparse(g->X)) {
            fm_row row = fm_row_of(g->X, (size_t)rows[g->cursor]);
            if (g->X->dtype == FM_FLOAT32) add_sparse_row(g, row, weights[g->cursor++], FM_FLOAT32);
            else add_sparse_row(g, row, weights[g->cursor++], FM_FLOAT64);
            cost += (double)(8 * row.count * row.count + 200);
            continue;
        }
        chunk c = {g, rows + g->cursor, weights + g->cursor, FM_MIN(CHUNK, count - g->cursor),
                   fm_ceil_div(g->size, SLAB)};
        size_t n_threads = row_cost * (double)c.count < PARALLEL_COST ? 1 : g->n_threads;
        fm_parallel_for(c.n_slabs, n_threads, gather_slab, &c);
        fm_parallel_for(c.n_slabs * (c.n_slabs + 1) / 2, n_threads, multiply_slabs, &c);
        g->cursor += c.count;
        cost += row_cost * (double)c.count;
    }
    if (g->cursor < count) return false;
    g->cursor = 0;
    return true;
}

bool fm_gram_factorise(fm_gram *g, size_t size) {
    for (double cost = 0; g->cursor < size && cost < STEP_COST; g->cursor += FM_PIVOT_ROWS)
        cost += fm_cholesky_block((fm_square){g->factor, size, g->stride}, g->cursor, g->rows,
                                  g->n_threads);
    if (g->cursor < size) return false;
    g->cursor = 0;
    return true;
}
