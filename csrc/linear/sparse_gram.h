/* The weighted Gram matrix of sparse rows that each have a 1 appended. */
#ifndef FM_SPARSE_GRAM_H
#define FM_SPARSE_GRAM_H

#include "../linalg/cholesky.h"
#include "../runtime/matrix.h"

/* The bands of the matrix's rows that are summed apart, each within a core's cache. */
size_t fm_count_bands(const fm_matrix *X);

/* As fm_gram_add. */
size_t fm_sparse_gram_add(const fm_matrix *X, fm_square sums, const int32_t *rows,
                          const double *weights, size_t count, double budget, size_t n_threads);

#endif
