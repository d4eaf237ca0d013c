/* Newton's system solved among the free rows. */
#include "row_space.h"

#include <assert.h>
#include <string.h>

#include "../linalg/passes.h"
#include "../linalg/vectors.h"
#include "../runtime/pool.h"

/* New rows are multiplied with the others this many at a time. */
#define NEW_ROWS 32
#define TASK_ROWS 24

void fm_row_space_init(fm_row_space *s, fm_arena *arena, const fm_matrix *X, fm_square products,
                       size_t n_threads) {
    const size_t size = products.size;
    *s = (fm_row_space){.X = X, .n_threads = n_threads, .products = products};
    s->rows = fm_empty(arena, size, sizeof(int32_t));
    s->places = fm_empty(arena, size, sizeof(int32_t));
    s->factors = fm_empty(arena, size, sizeof(double));
    s->pulls = fm_empty(arena, size, sizeof(double));
    s->shares = fm_empty(arena, size, sizeof(double));
    s->units = FM_NEW(arena, double, NEW_ROWS * X->n_cols);
    if (!fm_is_sparse(X))
        s->scratch = fm_scratch_new(arena, TASK_ROWS * products.stride * sizeof(double));
}

static void mark_as_left(fm_row_space *s, int32_t row, double factor) {
    size_t i = 0;
    while (i < s->count && (s->rows[i] != row || s->factors[i] != factor)) i++;
    assert(i < s->count);
    s->factors[i] = 0;
}

static void close_gaps(fm_row_space *s) {
    assert(s->n_known == s->count);
    size_t n_kept = 0;
    for (size_t i = 0; i < s->count; i++) {
        s->rows[n_kept] = s->rows[i];
        s->places[n_kept] = (int32_t)i;
        s->factors[n_kept] = s->factors[i];
        n_kept += s->factors[i] != 0;
    }
    for (size_t i = 0; n_kept < s->count && i < n_kept; i++) {
        double *to = s->products.values + i * s->products.stride;
        const double *from = s->products.values + (size_t)s->places[i] * s->products.stride;
        for (size_t j = i; j < n_kept; j++) to[j] = from[s->places[j]];
    }
    s->n_known = s->count = n_kept;
}

void fm_row_space_update(fm_row_space *s, const fm_row_list *switched) {
    const double *factors = switched->factors;
    for (size_t k = 0; k < switched->count; k++)
        if (factors[k] < 0) mark_as_left(s, switched->rows[k], -factors[k]);
    close_gaps(s);
    for (size_t k = 0; k < switched->count; k++) {
        if (!(factors[k] > 0)) continue;
        assert(s->count < s->products.size);
        s->rows[s->count] = switched->rows[k];
        s->factors[s->count++] = factors[k];
    }
}

FM_INLINE void copy_row(fm_row row, fm_dtype dtype, double *to, size_t stride) {
    for (size_t e = 0; e < row.count; e++)
        to[fm_index(row.columns, e) * stride] = fm_get(row.values, dtype, e);
}

typedef struct {
    const fm_row_space *space;
    fm_units units; /* the new rows */
} new_rows;

/* `scratch` has room for TASK_ROWS dense rows. */
static void multiply_rows(void *context, size_t task, void *scratch) {
    const new_rows *n = context;
    const fm_row_space *s = n->space;
    const fm_matrix *X = s->X;
    const size_t first = task * TASK_ROWS, stride = s->products.stride;
    const size_t count = FM_MIN(TASK_ROWS, s->n_known + n->units.count - first);
    double *out = s->products.values + first * stride + s->n_known, *copies = scratch;
    for (size_t i = 0; i < count; i++) {
        const fm_row row = fm_row_of(X, (size_t)s->rows[first + i]);
        if (row.columns) fm_simd_for(X->dtype)->unit_dots(row, &n->units, out + i * stride);
        else copy_row(row, X->dtype, copies + i * stride, 1);
    }
    if (fm_is_sparse(X)) return;
    const fm_simd *simd = fm_simd_for(FM_FLOAT64);
    simd->multiply(&(fm_product){
        .n_rows = count,
        .n_cols = n->units.count,
        .depth = X->n_cols,
        .a = copies,
        .a_row_stride = stride,
        .a_depth_stride = 1,
        .b = s->units,
        .b_depth_stride = n->units.feature_stride,
        .b_panel_stride = simd->panel_cols,
        .out = out,
        .out_stride = stride,
    });
}

bool fm_row_space_multiply(fm_row_space *s) {
    const fm_matrix *X = s->X;
    const size_t count = FM_MIN(s->count - s->n_known, NEW_ROWS);
    const size_t width = fm_round_up(count, FM_UNIT_PADDING);
    if (count == 0) return true;
    memset(s->units, 0, width * X->n_cols * sizeof(double));
    for (size_t u = 0; u < count; u++)
        copy_row(fm_row_of(X, (size_t)s->rows[s->n_known + u]), X->dtype, s->units + u, width);
    fm_parallel_with(s->scratch, fm_ceil_div(s->n_known + count, TASK_ROWS), s->n_threads,
                     multiply_rows, &(new_rows){s, {count, s->units, 1, width}});
    s->n_known += count;
    return s->n_known == s->count;
}

void fm_row_space_form(const fm_row_space *s, double gain, fm_square system) {
    assert(system.size == s->count && s->n_known == s->count);
    for (size_t i = 0; i < s->count; i++) {
        double *row = system.values + i * system.stride;
        memcpy(row + i, s->products.values + i * s->products.stride + i,
               (s->count - i) * sizeof(double));
        row[i] += 1 / (gain * s->factors[i]);
    }
}

bool fm_row_space_solve(fm_row_space *s, fm_square factor, const double *gradient,
                        double intercept_curvature, double *direction) {
    const size_t d = s->X->n_cols, count = s->count;
    double *pulls = s->pulls, *shares = s->shares;
    fm_dot_rows(s->X, s->rows, count, gradient, pulls, s->n_threads);
    for (size_t i = 0; i < count; i++) shares[i] = 1;
    fm_solve_lower(factor, pulls);
    fm_solve_lower(factor, shares);
    direction[d] = (fm_dot(shares, pulls, count) - gradient[d]) /
                   (fm_dot(shares, shares, count) + intercept_curvature);
    fm_add_multiple(pulls, -direction[d], shares, count);
    fm_solve_upper(factor, pulls); /* which is then -u */
    for (size_t j = 0; j < d; j++) direction[j] = -gradient[j];
    return fm_add_rows(s->X, s->rows, count, pulls, direction, s->n_threads);
}
