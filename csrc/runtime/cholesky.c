/* The Cholesky factorisation A = U' U of a symmetric matrix. */
#include "cholesky.h"

#include <float.h>
#include <math.h>

#include "../simd/simd.h"

FM_INLINE void subtract_row(double *restrict to, double factor, const double *restrict from,
                            size_t n) {
    if (n > 32) fm_simd_for(FM_FLOAT64)->row_add((fm_row){n, from, NULL}, -factor, to);
    else
        for (size_t j = 0; j < n; j++) to[j] -= factor * from[j];
}

void fm_cholesky_rows(double *A, size_t n, size_t stride, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        double *row = A + i * stride;
        double lowest =
            DBL_EPSILON * fabs(row[i]) + DBL_MIN; /* rounding may take a pivot below 0 */
        for (size_t k = first; k < i; k++)
            subtract_row(row + i, A[k * stride + i], A + k * stride + i, n - i);
        double pivot = sqrt(FM_MAX(row[i], lowest)), inverse = 1 / pivot;
        for (size_t j = i + 1; j < n; j++) row[j] *= inverse;
        row[i] = pivot;
    }
}

void fm_cholesky_solve(const double *U, size_t n, size_t stride, double *x) {
    for (size_t i = 0; i < n; i++) {
        x[i] /= U[i * stride + i];
        subtract_row(x + i + 1, x[i], U + i * stride + i + 1, n - i - 1);
    }
    for (size_t i = n; i-- > 0;) {
        double sum = x[i];
        for (size_t j = i + 1; j < n; j++) sum -= U[i * stride + j] * x[j];
        x[i] = sum / U[i * stride + i];
    }
}
