/* The Cholesky factorisation A = U' U of a symmetric matrix, in place in its upper triangle.
 * Unlike LAPACK's it runs inside a solver's steps, with the same bits on any number of threads. */
#ifndef FM_CHOLESKY_H
#define FM_CHOLESKY_H

#include "common.h"

/* Finishes rows [first, end) of U, from which the rows before `first` are already subtracted. */
void fm_cholesky_rows(double *A, size_t n, size_t stride, size_t first, size_t end);

/* Overwrites x with the solution of U' U x = x. */
void fm_cholesky_solve(const double *U, size_t n, size_t stride, double *x);

#endif
