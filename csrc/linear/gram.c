/* The weighted Gram matrix of rows that each have a 1 appended. */
#include "gram.h"

#include <assert.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"
#include "sparse_gram.h"

/* Rows are gathered CHUNK at a time into slabs of SLAB columns, two of which fit the near caches.
 */
#define SLAB 48
#define CHUNK 192
#define PARALLEL_COST 1e6

/* Half holds a chunk's rows, and half the same times their weights. */
size_t fm_gram_scratch_size(const fm_matrix *X) {
    if (fm_is_sparse(X)) return 0;
    return 2 * (fm_round_up(X->n_cols + 1, SLAB) + 16) * FM_MIN(CHUNK, X->n_rows + 8);
}

typedef struct {
    const fm_gram *gram;
    const int32_t *rows;
    const double *weights;
    double *plain, *weighted;
    size_t count, n_slabs;
} chunk;

static void gather_slab(void *context, size_t slab, void *scratch) {
    (void)scratch;
    const chunk *c = context;
    const fm_gram *g = c->gram;
    size_t at = slab * c->count * SLAB;
    fm_simd_for(g->X->dtype)
        ->gather_columns(g->X, c->rows, c->weights, c->count, slab * SLAB, SLAB, c->plain + at,
                         c->weighted + at);
}

static void multiply_slabs(void *context, size_t task, void *scratch) {
    (void)scratch;
    const chunk *c = context;
    const fm_gram *g = c->gram;
    const fm_simd *simd = fm_simd_for(FM_FLOAT64);
    size_t left = 0, right = task;
    while (right >= c->n_slabs) right -= c->n_slabs - ++left;
    const size_t n_rows = FM_MIN(SLAB, g->sums.size - left * SLAB),
                 n_cols = FM_MIN(SLAB, g->sums.size - right * SLAB);
    /* On the diagonal, each panel stops where it leaves the upper triangle. */
    const size_t width = left == right ? simd->panel_cols : SLAB;
    for (size_t first = 0; first < n_cols; first += width)
        simd->multiply(&(fm_product){
            .n_rows = FM_MIN(n_rows, first + width),
            .n_cols = FM_MIN(width, n_cols - first),
            .depth = c->count,
            .a = c->weighted + left * c->count * SLAB,
            .a_row_stride = 1,
            .a_depth_stride = SLAB,
            .b = c->plain + right * c->count * SLAB + first,
            .b_depth_stride = SLAB,
            .b_panel_stride = simd->panel_cols,
            .out = g->sums.values + (left * g->sums.stride + right) * SLAB + first,
            .out_stride = g->sums.stride,
            .first_step = FM_FROM_OUT,
        });
}

size_t fm_gram_add(const fm_gram *g, const int32_t *rows, const double *weights, size_t count,
                   double budget) {
    const size_t size = g->sums.size, half = fm_gram_scratch_size(g->X) / 2;
    assert(size == g->X->n_cols + 1 && budget > 0);
    if (fm_is_sparse(g->X))
        return fm_sparse_gram_add(g->X, g->sums, rows, weights, count, budget, g->n_threads);
    const double row_cost = (double)size * (double)size / 2 + 200;
    size_t done = 0;
    while (done < count && budget > 0) {
        chunk c = {g,
                   rows + done,
                   weights + done,
                   g->scratch,
                   g->scratch + half,
                   FM_MIN(FM_MIN(CHUNK, g->X->n_rows), count - done),
                   fm_ceil_div(size, SLAB)};
        size_t n_threads = row_cost * (double)c.count < PARALLEL_COST ? 1 : g->n_threads;
        fm_parallel_for(c.n_slabs, n_threads, gather_slab, &c);
        fm_parallel_for(c.n_slabs * (c.n_slabs + 1) / 2, n_threads, multiply_slabs, &c);
        done += c.count;
        budget -= row_cost * (double)c.count;
    }
    return done;
}
