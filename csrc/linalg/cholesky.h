/* The Cholesky factorisation A = U' U of a symmetric matrix, in place in its upper triangle.
 * Unlike LAPACK's it runs inside a solver's steps, with the same bits on any number of threads. */
#ifndef FM_CHOLESKY_H
#define FM_CHOLESKY_H

#include "../runtime/common.h"

enum { FM_PIVOT_ROWS = 24 };

typedef struct {
    double *values; /* (size, stride) */
    size_t size, stride;
} fm_square;

/* A stride with room for whole vectors, and an odd number of cache lines. */
FM_INLINE size_t fm_square_stride(size_t size) { return (fm_round_up(size, 8) + 8) | 8; }

/* Finishes rows [first, end) of U, from which the rows before `first` are already subtracted. */
void fm_cholesky_rows(fm_square A, size_t first, size_t end);

/* The same for the next FM_PIVOT_ROWS rows, which it then subtracts from all the rest. The stride
 * is at least fm_square_stride(size), and `panel` is (FM_PIVOT_ROWS, stride) working memory.
 * Returns the multiply-adds done. */
double fm_cholesky_block(fm_square A, size_t first, double *panel, size_t n_threads);

/* Overwrite x with the solution of U' x = x, of U x = x, and of U' U x = x. */
void fm_solve_lower(fm_square U, double *x);
void fm_solve_upper(fm_square U, double *x);
void fm_cholesky_solve(fm_square U, double *x);

#endif
