/* A read-only view of the samples, dense or sparse. */
#ifndef FM_MATRIX_H
#define FM_MATRIX_H

#include "common.h"

/* Dense is C-contiguous. Sparse is CSR with sorted columns and no duplicates. */
typedef struct {
    size_t n_rows, n_cols;
    fm_dtype dtype;
    const void *values;
    const int32_t *columns; /* NULL when dense */
    const int64_t *offsets; /* NULL when dense */
} fm_matrix;

typedef struct {
    size_t count;
    const void *values;
    const int32_t *columns; /* NULL when dense */
} fm_row;

FM_INLINE bool fm_is_sparse(const fm_matrix *X) { return X->offsets != NULL; }

FM_INLINE size_t fm_row_start(const fm_matrix *X, size_t i) {
    return fm_is_sparse(X) ? (size_t)X->offsets[i] : i * X->n_cols;
}

FM_INLINE fm_row fm_row_of(const fm_matrix *X, size_t i) {
    assert(i < X->n_rows);
    size_t start = fm_row_start(X, i);
    return (fm_row){fm_row_start(X, i + 1) - start, fm_at(X->values, X->dtype, start),
                    fm_is_sparse(X) ? X->columns + start : NULL};
}

/* The view without its first rows. */
FM_INLINE fm_matrix fm_rows_from(const fm_matrix *X, size_t first) {
    assert(first <= X->n_rows);
    fm_matrix rest = *X;
    rest.n_rows -= first;
    if (fm_is_sparse(X)) rest.offsets += first;
    else rest.values = fm_at(X->values, X->dtype, first * X->n_cols);
    return rest;
}

/* Stored values in an average row, at least 1: the unit in which solvers size their steps. */
FM_INLINE size_t fm_mean_row_size(const fm_matrix *X) {
    return (fm_row_start(X, X->n_rows) - fm_row_start(X, 0)) / FM_MAX(X->n_rows, 1) + 1;
}

/* The number of a sparse row's columns that are below `column`. */
FM_INLINE size_t fm_count_below(fm_row row, int32_t column) {
    size_t low = 0, n = row.count;
    for (; n > 1; n -= n / 2) low += row.columns[low + n / 2 - 1] < column ? n / 2 : 0;
    return low + (n && row.columns[low] < column);
}

/* Starts to fetch a row that is needed soon. The hardware follows on from the first lines. */
FM_INLINE void fm_prefetch_row(const fm_matrix *X, size_t i) {
    fm_row row = fm_row_of(X, i);
    size_t bytes = FM_MIN(row.count * fm_size_of(X->dtype), 512);
    for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch((const char *)row.values + at);
    __builtin_prefetch((const char *)row.values + bytes - (bytes > 0));
    if (!row.columns) return;
    for (size_t at = 0; at < FM_MIN(row.count, 128); at += 16) __builtin_prefetch(row.columns + at);
}

/* Whether a CSR structure with `n_stored` entries is valid, sorted and free of duplicates. */
bool fm_is_canonical(const fm_matrix *X, size_t n_stored);

size_t fm_widest_row(const fm_matrix *X);

/* Writes X - shift as CSR with double values. With `columns` NULL it only fills `offsets`.
 * `shifted` lists the columns, ascending, whose shift is not zero. */
void fm_compress(const fm_matrix *X, const double *shift, const int32_t *shifted, size_t n_shifted,
                 int64_t *offsets, int32_t *columns, double *values);

#endif
