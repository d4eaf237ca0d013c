/* The weighted Gram matrix of sparse rows that each have a 1 appended. */
#include "sparse_gram.h"

#include "../runtime/pool.h"

#define BAND_BYTES 200000
/* Of a row's values, on average: enough to repay finding them. */
#define VALUES_PER_BAND 8
/* In a dense product's multiply-adds: a row's own cost, and that for its length squared. */
#define ROW_COST 200
#define TERM_COST 5
#define PARALLEL_COST 1e6

size_t fm_count_bands(const fm_matrix *X) {
    const size_t most = fm_mean_row_size(X) / VALUES_PER_BAND;
    return FM_MAX(FM_MIN(X->n_cols * X->n_cols * sizeof(double) / BAND_BYTES, most), 1);
}

/* Adds the products of the row's values from `first` on with the first n of those, n <= 4. A few
 * land below the diagonal. */
FM_INLINE void add_products(fm_square sums, fm_row row, size_t first, double weight,
                            const fm_dtype dtype, const size_t n) {
    double *lines[4], left[4];
    for (size_t k = 0; k < n; k++) {
        lines[k] = sums.values + (size_t)row.columns[first + k] * sums.stride;
        left[k] = weight * fm_get(row.values, dtype, first + k);
        lines[k][sums.size - 1] += left[k];
    }
    for (size_t e = first; e < row.count; e++) {
        const size_t column = (size_t)row.columns[e];
        const double right = fm_get(row.values, dtype, e);
        for (size_t k = 0; k < n; k++) lines[k][column] += left[k] * right;
    }
}

typedef struct {
    const fm_matrix *X;
    fm_square sums;
    const int32_t *rows;
    const double *weights;
    size_t count, n_bands;
} summing;

FM_INLINE void sum_band_of(const summing s, size_t band, const fm_dtype dtype) {
    const int32_t top = (int32_t)(band * s.X->n_cols / s.n_bands),
                  bottom = (int32_t)((band + 1) * s.X->n_cols / s.n_bands);
    for (size_t i = 0; i < s.count; i++) {
        const fm_row row = fm_row_of(s.X, (size_t)s.rows[i]);
        if (i + 2 < s.count) fm_prefetch_row(s.X, (size_t)s.rows[i + 2]);
        size_t e = band > 0 ? fm_count_below(row, top) : 0;
        const size_t end = band + 1 < s.n_bands ? fm_count_below(row, bottom) : row.count;
        for (; e + 4 <= end; e += 4) add_products(s.sums, row, e, s.weights[i], dtype, 4);
        if (end - e == 3) add_products(s.sums, row, e, s.weights[i], dtype, 3);
        else if (end - e == 2) add_products(s.sums, row, e, s.weights[i], dtype, 2);
        else if (end - e == 1) add_products(s.sums, row, e, s.weights[i], dtype, 1);
    }
}

static void sum_band(void *context, size_t band, void *scratch) {
    (void)scratch;
    const summing *s = context;
    if (s->X->dtype == FM_FLOAT32) sum_band_of(*s, band, FM_FLOAT32);
    else sum_band_of(*s, band, FM_FLOAT64);
}

size_t fm_sparse_gram_add(const fm_matrix *X, fm_square sums, const int32_t *rows,
                          const double *weights, size_t count, double budget, size_t n_threads) {
    assert(fm_is_sparse(X) && sums.size == X->n_cols + 1);
    summing s = {X, sums, rows, weights, 0, fm_count_bands(X)};
    double cost = 0;
    for (; s.count < count && cost < budget; s.count++) {
        const size_t n = fm_row_of(X, (size_t)rows[s.count]).count;
        cost += (double)(TERM_COST * n * n + ROW_COST);
        sums.values[X->n_cols * sums.stride + X->n_cols] += weights[s.count];
    }
    /* In order, since the first bands are the longest. */
    fm_run_loop(&(fm_loop){
        s.n_bands, cost < PARALLEL_COST ? 1 : n_threads, sum_band, &s, {NULL, 0}, n_threads});
    return s.count;
}
