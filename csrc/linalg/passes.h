/* Threaded passes over all the rows of a matrix. Their bits do not depend on the thread count. */
#ifndef FM_PASSES_H
#define FM_PASSES_H

#include "../runtime/matrix.h"

/* fm_is_canonical, on the threads. */
bool fm_all_canonical(const fm_matrix *X, size_t n_stored, size_t n_threads);

bool fm_all_finite(const void *values, fm_dtype dtype, size_t count, size_t n_threads);

/* norms[i] = |x_i - shift|^2, or the L1 norm with `absolute`. `shift` is NULL for sparse rows. */
void fm_row_norms(const fm_matrix *X, const double *shift, bool absolute, double *norms,
                  size_t n_threads);

/* lengths[i] = |x_i|. */
void fm_row_lengths(const fm_matrix *X, double *lengths, size_t n_threads);

/* out[i] = x . w for the i-th of `rows`. */
void fm_dot_rows(const fm_matrix *X, const int32_t *rows, size_t count, const double *w,
                 double *out, size_t n_threads);

/* w += the sum of factors[i] times the i-th of `rows`. Returns false if memory is short. */
bool fm_add_rows(const fm_matrix *X, const int32_t *rows, size_t count, const double *factors,
                 double *w, size_t n_threads);

/* The columns' weighted means and variances, summed about `shift`, in the first two rows of
 * `moments` (3, n_cols), which starts as zeros. `weights` may be NULL, and add up to `total`.
 * Returns false if memory is short. */
bool fm_column_moments(const fm_matrix *X, const double *weights, double total, const double *shift,
                       double *moments, size_t n_threads);

#endif
