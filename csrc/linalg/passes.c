/* Threaded passes over all the rows of a matrix. */
#include "passes.h"

#include <math.h>
#include <stdatomic.h>

#include "../runtime/arena.h"
#include "../runtime/pool.h"
#include "../simd/simd.h"

/* Values that a task reads: enough to outweigh handing it to another core. */
#define TASK_VALUES 32768
/* A sum over rows is cut into at most this many parts, each with a vector of its own. */
#define MAX_PARTS 8
#define CHECKED_ROWS 256

typedef struct pass pass;
struct pass {
    void (*visit)(pass *p, size_t first, size_t end, size_t part);
    size_t count, part_size;
    const fm_simd *simd;
    const fm_matrix *X;
    const int32_t *rows;
    const double *per_row, *per_column;
    double *out, *partial_sums;
    size_t n_sums, n_stored;
    bool absolute;
    atomic_bool found;
};

static void visit_part(void *context, size_t part, void *scratch) {
    (void)scratch;
    pass *p = context;
    p->visit(p, part * p->part_size, FM_MIN(p->count, (part + 1) * p->part_size), part);
}

static void run(pass *p, size_t part_size, size_t n_threads) {
    p->simd = fm_simd_for(p->X->dtype);
    p->part_size = FM_MAX(part_size, 1);
    fm_parallel_for(fm_ceil_div(p->count, p->part_size), n_threads, visit_part, p);
}

static size_t rows_per_task(const fm_matrix *X) { return TASK_VALUES / fm_mean_row_size(X); }

static double *sums_of_part(pass *p, size_t part) {
    return part ? p->partial_sums + (part - 1) * fm_round_up(p->n_sums, 16) : p->out;
}

static bool run_summing(pass *p, size_t n_threads) {
    size_t n_parts = p->count * fm_mean_row_size(p->X) / FM_MAX(TASK_VALUES, 8 * p->n_sums);
    n_parts = n_parts < 2 ? 1 : FM_MIN(n_parts, MAX_PARTS) & ~(size_t)1;
    fm_arena arena = {0};
    if (n_parts > 1)
        p->partial_sums = FM_NEW(&arena, double, (n_parts - 1) * fm_round_up(p->n_sums, 16));
    if (arena.failed) return false;
    run(p, fm_ceil_div(p->count, n_parts), n_threads);
    for (size_t part = 1; part < n_parts; part++) {
        const double *sums = sums_of_part(p, part);
        for (size_t j = 0; j < p->n_sums; j++) p->out[j] += sums[j];
    }
    fm_arena_free(&arena);
    return true;
}

/* Checks the rows as a matrix of their own. */
static void visit_structure(pass *p, size_t first, size_t end, size_t part) {
    (void)part;
    const int64_t *whole = p->X->offsets + first;
    int64_t offsets[CHECKED_ROWS + 1];
    bool is_valid = true;
    for (size_t i = 0; is_valid && i <= end - first; i++)
        if ((is_valid = (uint64_t)whole[i] <= p->n_stored)) offsets[i] = whole[i] - whole[0];
    if (is_valid) {
        fm_matrix rows = *p->X;
        rows.n_rows = end - first, rows.offsets = offsets, rows.columns += whole[0];
        is_valid = fm_is_canonical(&rows, p->n_stored - (size_t)whole[0]);
    }
    if (!is_valid) atomic_store(&p->found, true);
}

bool fm_all_canonical(const fm_matrix *X, size_t n_stored, size_t n_threads) {
    pass p = {.visit = visit_structure, .count = X->n_rows, .X = X, .n_stored = n_stored};
    run(&p, CHECKED_ROWS, n_stored < 4 * TASK_VALUES ? 1 : n_threads);
    return X->offsets[0] == 0 && !atomic_load(&p.found);
}

static void visit_finite(pass *p, size_t first, size_t end, size_t part) {
    (void)part;
    if (!p->simd->all_finite(fm_at(p->X->values, p->X->dtype, first), end - first))
        atomic_store(&p->found, true);
}

bool fm_all_finite(const void *values, fm_dtype dtype, size_t count, size_t n_threads) {
    fm_matrix column = {count, 1, dtype, values, NULL, NULL};
    pass p = {.visit = visit_finite, .count = count, .X = &column};
    run(&p, 4 * TASK_VALUES, n_threads);
    return !atomic_load(&p.found);
}

static void visit_norms(pass *p, size_t first, size_t end, size_t part) {
    (void)part;
    for (size_t i = first; i < end; i++)
        p->out[i] = p->simd->row_norm(fm_row_of(p->X, i), p->per_column, p->absolute);
}

void fm_row_norms(const fm_matrix *X, const double *shift, bool absolute, double *norms,
                  size_t n_threads) {
    assert(!shift || !fm_is_sparse(X));
    pass p = {.visit = visit_norms,
              .count = X->n_rows,
              .X = X,
              .per_column = shift,
              .out = norms,
              .absolute = absolute};
    run(&p, rows_per_task(X), n_threads);
}

static void visit_lengths(pass *p, size_t first, size_t end, size_t part) {
    visit_norms(p, first, end, part);
    for (size_t i = first; i < end; i++) p->out[i] = sqrt(p->out[i]);
}

void fm_row_lengths(const fm_matrix *X, double *lengths, size_t n_threads) {
    pass p = {.visit = visit_lengths, .count = X->n_rows, .X = X, .out = lengths};
    run(&p, rows_per_task(X), n_threads);
}

static void visit_dots(pass *p, size_t first, size_t end, size_t part) {
    (void)part;
    p->simd->dot_rows(p->X, p->rows, first, end, p->per_column, p->out);
}

void fm_dot_rows(const fm_matrix *X, const int32_t *rows, size_t count, const double *w,
                 double *out, size_t n_threads) {
    pass p = {
        .visit = visit_dots, .count = count, .X = X, .rows = rows, .per_column = w, .out = out};
    run(&p, fm_round_up(rows_per_task(X) + 1, FM_ROWS_AT_ONCE), n_threads);
}

static void visit_additions(pass *p, size_t first, size_t end, size_t part) {
    p->simd->add_rows(p->X, p->rows, first, end, p->per_row, sums_of_part(p, part));
}

bool fm_add_rows(const fm_matrix *X, const int32_t *rows, size_t count, const double *factors,
                 double *w, size_t n_threads) {
    pass p = {.visit = visit_additions,
              .count = count,
              .X = X,
              .rows = rows,
              .per_row = factors,
              .out = w,
              .n_sums = X->n_cols};
    return run_summing(&p, n_threads);
}

static void visit_moments(pass *p, size_t first, size_t end, size_t part) {
    p->simd->add_moments(p->X, first, end, p->per_row, p->per_column, sums_of_part(p, part));
}

bool fm_column_moments(const fm_matrix *X, const double *weights, double total, const double *shift,
                       double *moments, size_t n_threads) {
    pass p = {.visit = visit_moments,
              .count = X->n_rows,
              .X = X,
              .per_row = weights,
              .per_column = shift,
              .out = moments,
              .n_sums = 3 * X->n_cols};
    if (!run_summing(&p, n_threads)) return false;
    double *sums = moments, *squares = sums + X->n_cols, *stored = squares + X->n_cols;
    for (size_t j = 0; j < X->n_cols; j++) {
        const double unstored = fm_is_sparse(X) ? total - stored[j] : 0;
        const double zeros = unstored > 1e-12 * total ? unstored * shift[j] : 0;
        const double mean = (sums[j] - zeros) / total;
        const double variance = (squares[j] + zeros * shift[j]) / total - mean * mean;
        sums[j] = shift[j] + mean;
        squares[j] = variance < 0 ? 0 : variance;
    }
    return true;
}
