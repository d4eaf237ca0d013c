/* The weighted Gram matrix of rows that each have a 1 appended. */
#ifndef FM_GRAM_H
#define FM_GRAM_H

#include "../linalg/cholesky.h"
#include "../runtime/matrix.h"

typedef struct {
    const fm_matrix *X;
    fm_square sums;  /* of size n_cols + 1; only the upper triangle counts */
    double *scratch; /* fm_gram_scratch_size(X) doubles */
    size_t n_threads;
} fm_gram;

FM_INLINE fm_square fm_gram_square(const fm_matrix *X, double *values) {
    return (fm_square){values, X->n_cols + 1, fm_square_stride(X->n_cols + 1)};
}

FM_INLINE size_t fm_gram_entries(const fm_matrix *X) {
    return (X->n_cols + 1) * fm_square_stride(X->n_cols + 1);
}

size_t fm_gram_scratch_size(const fm_matrix *X);

/* sums += weight * x x' for the leading rows, until about `budget` multiply-adds are done. Returns
 * the number of those rows. Where the calls part the list does not change the bits. */
size_t fm_gram_add(const fm_gram *gram, const int32_t *rows, const double *weights, size_t count,
                   double budget);

#endif
