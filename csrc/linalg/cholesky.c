/* The Cholesky factorisation A = U' U of a symmetric matrix. */
#include "cholesky.h"

#include <float.h>
#include <math.h>

#include "../runtime/pool.h"
#include "vectors.h"

#define PARALLEL_COST 1e6

void fm_cholesky_rows(fm_square A, size_t first, size_t end) {
    assert(first <= end && end <= A.size && A.size <= A.stride);
    for (size_t i = first; i < end; i++) {
        double *row = A.values + i * A.stride;
        /* Rounding may take a pivot below 0. */
        double lowest = DBL_EPSILON * fabs(row[i]) + DBL_MIN;
        for (size_t k = first; k < i; k++) {
            const double *above = A.values + k * A.stride + i;
            fm_add_multiple(row + i, -above[0], above, A.size - i);
        }
        double pivot = sqrt(FM_MAX(row[i], lowest)), inverse = 1 / pivot;
        for (size_t j = i + 1; j < A.size; j++) row[j] *= inverse;
        row[i] = pivot;
    }
}

typedef struct {
    fm_square A;
    size_t first, end;
    const double *negated;
} pivot_block;

/* Takes the block's rows of the factor out of a slab of the rows below. */
static void eliminate(void *context, size_t slab, void *scratch) {
    (void)scratch;
    const pivot_block *p = context;
    const fm_simd *simd = fm_simd_for(FM_FLOAT64);
    const size_t top = p->end + slab * FM_PIVOT_ROWS, stride = p->A.stride;
    simd->multiply(&(fm_product){
        .n_rows = FM_MIN(FM_PIVOT_ROWS, p->A.size - top),
        .n_cols = p->A.size - top,
        .depth = p->end - p->first,
        .a = p->negated + top,
        .a_row_stride = 1,
        .a_depth_stride = stride,
        .b = p->A.values + p->first * stride + top,
        .b_depth_stride = stride,
        .b_panel_stride = simd->panel_cols,
        .out = p->A.values + top * stride + top,
        .out_stride = stride,
        .first_step = FM_FROM_OUT,
    });
}

double fm_cholesky_block(fm_square A, size_t first, double *panel, size_t n_threads) {
    assert(first < A.size && A.stride >= fm_square_stride(A.size));
    const size_t end = FM_MIN(A.size, first + FM_PIVOT_ROWS), n_left = A.size - end;
    fm_cholesky_rows(A, first, end);
    for (size_t i = first; i < end; i++)
        for (size_t j = end; j < A.size; j++)
            panel[(i - first) * A.stride + j] = -A.values[i * A.stride + j];
    const double cost = (double)n_left * (double)n_left * FM_PIVOT_ROWS / 2;
    fm_parallel_for(fm_ceil_div(n_left, FM_PIVOT_ROWS), cost < PARALLEL_COST ? 1 : n_threads,
                    eliminate, &(pivot_block){A, first, end, panel});
    return cost;
}

void fm_solve_lower(fm_square U, double *x) {
    for (size_t i = 0; i < U.size; i++) {
        if (x[i] == 0) continue;
        const double *row = U.values + i * U.stride;
        x[i] /= row[i];
        fm_add_multiple(x + i + 1, -x[i], row + i + 1, U.size - i - 1);
    }
}

/* A few rows at a time, whose products with the solved part overlap. */
void fm_solve_upper(fm_square U, double *x) {
    for (size_t end = U.size, first; end > 0; end = first) {
        first = end - FM_MIN(end, 4);
        double dots[4 + FM_UNIT_PADDING];
        fm_dots(x + end, U.size - end, U.values + first * U.stride + end, U.stride, end - first,
                dots);
        for (size_t i = end; i-- > first;) {
            const double *row = U.values + i * U.stride;
            x[i] = (x[i] - dots[i - first] - fm_dot(row + i + 1, x + i + 1, end - i - 1)) / row[i];
        }
    }
}

void fm_cholesky_solve(fm_square U, double *x) {
    fm_solve_lower(U, x);
    fm_solve_upper(U, x);
}
