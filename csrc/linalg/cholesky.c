/* The Cholesky factorisation A = U' U of a symmetric matrix. */
#include "cholesky.h"

#include <float.h>
#include <math.h>

#include "../runtime/pool.h"
#include "vectors.h"

#define PARALLEL_COST 1e6
/* The columns of the pivot rows that one task finishes. */
#define TASK_COLUMNS 96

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
    double *negated;
} pivot_block;

/* Finishes some columns of the block's rows, to the right of its finished triangle. */
static void solve_columns(void *context, size_t task, void *scratch) {
    (void)scratch;
    const pivot_block *p = context;
    const size_t left = p->end + task * TASK_COLUMNS, stride = p->A.stride;
    const size_t width = FM_MIN(TASK_COLUMNS, p->A.size - left);
    for (size_t i = p->first; i < p->end; i++) {
        double *row = p->A.values + i * stride, *negated = p->negated + (i - p->first) * stride;
        for (size_t k = p->first; k < i; k++) {
            const double *above = p->A.values + k * stride;
            fm_add_multiple(row + left, -above[i], above + left, width);
        }
        const double inverse = 1 / row[i];
        for (size_t j = left; j < left + width; j++) negated[j] = -(row[j] *= inverse);
    }
}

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
    fm_cholesky_rows((fm_square){A.values, end, A.stride}, first, end);
    const double cost = (double)n_left * (double)n_left * FM_PIVOT_ROWS / 2;
    pivot_block block = {A, first, end, panel};
    if (cost < PARALLEL_COST) n_threads = 1;
    fm_parallel_for(fm_ceil_div(n_left, TASK_COLUMNS), n_threads, solve_columns, &block);
    fm_parallel_for(fm_ceil_div(n_left, FM_PIVOT_ROWS), n_threads, eliminate, &block);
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
