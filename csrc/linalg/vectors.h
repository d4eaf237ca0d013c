/* Arithmetic on plain vectors of doubles. */
#ifndef FM_VECTORS_H
#define FM_VECTORS_H

#include "../simd/simd.h"

/* Shorter loops are over before a call into the vector code has paid. */
enum { FM_SHORT_VECTOR = 16 };

FM_INLINE double fm_dot(const double *a, const double *b, size_t n) {
    if (n > FM_SHORT_VECTOR) return fm_simd_for(FM_FLOAT64)->row_dot(&(fm_row){n, a, NULL}, b);
    double sum = 0;
    for (size_t j = 0; j < n; j++) sum += a[j] * b[j];
    return sum;
}

/* dots[r] = x . rows[r], with room for FM_UNIT_PADDING values more. */
FM_INLINE void fm_dots(const double *x, size_t n, double *rows, size_t stride, size_t n_rows,
                       double *dots) {
    fm_simd_for(FM_FLOAT64)
        ->unit_dots((fm_row){n, x, NULL}, &(fm_units){n_rows, rows, stride, 1}, dots);
}

FM_INLINE void fm_add_multiple(double *restrict to, double factor, const double *restrict from,
                               size_t n) {
    if (n > FM_SHORT_VECTOR) fm_simd_for(FM_FLOAT64)->row_add(&(fm_row){n, from, NULL}, factor, to);
    else
        for (size_t j = 0; j < n; j++) to[j] += factor * from[j];
}

#endif
