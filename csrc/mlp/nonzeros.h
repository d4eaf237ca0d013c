/* Weighs the rows that are not zero in some columns, to tell which units suit those. */
#ifndef FM_NONZEROS_H
#define FM_NONZEROS_H

#include "../runtime/matrix.h"

/* sums[j] += the weights of the rows i with X[i, columns[j]] != 0, for a dense X.
 * Returns false if memory is short. */
bool fm_weigh_nonzeros(const fm_matrix *X, const double *weights, const int32_t *columns,
                       size_t n_columns, double *sums, size_t n_threads);

#endif
