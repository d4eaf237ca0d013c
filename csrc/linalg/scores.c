/* What a linear model says of each row. */
#include "scores.h"

#include <math.h>
#include <stdatomic.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"

/* Multiply-adds in a task: enough to outweigh handing it to another core. */
#define TASK_COST 262144
/* A task's rows come in multiples of this, which fill whole tiles. */
#define SHARED_ROWS 6
/* From this many rows and units on, float32 repays converting the weights and bounding its error.
 */
#define MIN_SCREENED_ROWS 24
#define MIN_SCREENED_UNITS 8
#define WIDENED_VALUES 512

typedef struct {
    const fm_matrix *X;
    fm_linear_model model;
    size_t task_rows;
    double *scores;
    fm_labels labels;
    const fm_screen *screen;
    atomic_bool has_overflowed;
} job;

static size_t rows_per_task(const fm_matrix *X, size_t n_units) {
    /* Adding up a score's lanes costs about as much as 16 more columns. */
    const size_t row_cost = (fm_mean_row_size(X) + 16) * (n_units + 1);
    return fm_round_up(TASK_COST / row_cost + 1, SHARED_ROWS);
}

static fm_matrix some_rows(const fm_matrix *X, size_t first, size_t most) {
    fm_matrix rows = fm_rows_from(X, first);
    rows.n_rows = FM_MIN(rows.n_rows, most);
    return rows;
}

static void score_by_unit(const fm_matrix *X, fm_linear_model m, double *scores) {
    const fm_simd *simd = fm_simd_for(X->dtype);
    if (m.n_units > 1) {
        simd->score_sparse_rows(X, m.coef, m.intercepts, m.n_units, scores);
        return;
    }
    simd->dot_rows(X, NULL, 0, X->n_rows, m.coef, scores);
    for (size_t i = 0; i < X->n_rows; i++) scores[i] += *m.intercepts;
}

/* A row's scores are the sum of its columns' weights, each times the row's value there. */
static void score_by_column(const fm_matrix *X, fm_linear_model m, double *scores) {
    const fm_matrix weights = {X->n_cols, m.n_units, FM_FLOAT64, m.coef, NULL, NULL};
    const fm_simd *simd = fm_simd_for(FM_FLOAT64);
    double values[WIDENED_VALUES];
    for (size_t i = 0; i < X->n_rows; i++, scores += m.n_units) {
        const fm_row row = fm_row_of(X, i);
        memcpy(scores, m.intercepts, m.n_units * sizeof(double));
        for (size_t first = 0; first < row.count; first += WIDENED_VALUES) {
            const size_t count = FM_MIN(row.count - first, WIDENED_VALUES);
            for (size_t e = 0; e < count; e++) values[e] = fm_get(row.values, X->dtype, first + e);
            simd->add_rows(&weights, row.columns + first, 0, count, values, scores);
        }
    }
}

static void score(const fm_matrix *X, fm_linear_model m, double *scores) {
    assert(fm_is_sparse(X) || !m.is_transposed);
    if (m.is_transposed) score_by_column(X, m, scores);
    else if (fm_is_sparse(X)) score_by_unit(X, m, scores);
    else fm_simd_for(FM_FLOAT64)->score_rows(X, m.coef, m.intercepts, m.n_units, scores);
}

static void score_task(void *context, size_t task, void *scratch) {
    (void)scratch;
    const job *j = context;
    const fm_matrix rows = some_rows(j->X, task * j->task_rows, j->task_rows);
    score(&rows, j->model, j->scores + task * j->task_rows * j->model.n_units);
}

void fm_linear_scores(const fm_matrix *X, fm_linear_model model, double *scores, size_t n_threads) {
    job j = {X, model, rows_per_task(X, model.n_units), .scores = scores};
    fm_parallel_for(fm_ceil_div(X->n_rows, j.task_rows), n_threads, score_task, &j);
}

static void place_exactly(job *j, const fm_matrix *rows, double *scores, int64_t *places) {
    const size_t n_units = j->model.n_units;
    score(rows, j->model, scores);
    if (!fm_simd_for(FM_FLOAT64)->all_finite(scores, rows->n_rows * n_units))
        atomic_store(&j->has_overflowed, true);
    for (size_t i = 0; i < rows->n_rows; i++)
        places[i] = (int64_t)fm_best_place(scores, FM_FLOAT64, i, n_units, 0);
}

static void place_by_screen(job *j, const fm_matrix *rows, void *scores, int64_t *places) {
    fm_simd_for(FM_FLOAT32)->screen_rows(rows, j->screen, scores, places);
    for (size_t first = 0, end; first < rows->n_rows; first = end + 1) {
        for (end = first; end < rows->n_rows && places[end] < 0;) end++;
        if (end == first) continue;
        const fm_matrix doubtful = some_rows(rows, first, end - first);
        place_exactly(j, &doubtful, scores, places + first);
    }
}

/* `scratch` holds the rows' places, and then their scores. */
static void label_task(void *context, size_t task, void *scratch) {
    job *j = context;
    const size_t first = task * j->task_rows;
    const fm_matrix rows = some_rows(j->X, first, j->task_rows);
    int64_t *places = scratch;
    void *scores = places + rows.n_rows;
    if (j->screen) place_by_screen(j, &rows, scores, places);
    else place_exactly(j, &rows, scores, places);
    const fm_labels labels = j->labels;
    for (size_t i = 0; i < rows.n_rows; i++) fm_give_label(labels, first + i, (size_t)places[i]);
}

/* Returns false if the weights do not fit in float32, or memory is short. */
static bool make_screen(fm_linear_model m, size_t n_cols, fm_arena *arena, fm_screen *screen) {
    const size_t count = (m.n_units + 1) * (n_cols + 1);
    float *weights = fm_empty(arena, count, sizeof(float));
    if (!weights) return false;
    float *restrict reaches = weights + m.n_units * n_cols, *intercepts = reaches + n_cols;
    /* The least reach covers a weight's underflow, and the last intercept that of all the rest. */
    for (size_t k = 0; k < n_cols; k++) reaches[k] = 0x1p-60f;
    float largest_intercept = 0;
    for (size_t u = 0; u < m.n_units; u++) {
        for (size_t k = 0; k < n_cols; k++) {
            const float weight = weights[u * n_cols + k] = (float)m.coef[u * n_cols + k];
            reaches[k] = FM_MAX(fabsf(weight), reaches[k]);
        }
        intercepts[u] = (float)m.intercepts[u];
        largest_intercept = FM_MAX(fabsf(intercepts[u]), largest_intercept);
    }
    const fm_simd *simd = fm_simd_for(FM_FLOAT32);
    const double reach = simd->row_norm((fm_row){n_cols, reaches, NULL}, NULL, true);
    intercepts[m.n_units] = largest_intercept + (float)(0x1p-100 * ((double)n_cols + reach));
    *screen = (fm_screen){m.n_units, weights, intercepts};
    return simd->all_finite(weights, count);
}

fm_status fm_linear_labels(const fm_matrix *X, fm_linear_model model, fm_labels labels,
                           size_t n_threads) {
    job j = {X, model, rows_per_task(X, model.n_units), .labels = labels};
    fm_arena arena = {0};
    fm_screen screen;
    if (X->dtype == FM_FLOAT32 && !fm_is_sparse(X) && X->n_rows >= MIN_SCREENED_ROWS &&
        model.n_units >= MIN_SCREENED_UNITS &&
        FM_MAX(X->n_cols, model.n_units) <= FM_MAX_SCREENED &&
        make_screen(model, X->n_cols, &arena, &screen))
        j.screen = &screen;
    const size_t n_values = FM_MIN(j.task_rows, X->n_rows) * (1 + model.n_units) + 16;
    const fm_scratch scratch = fm_scratch_new(&arena, n_values * sizeof(double));
    if (!arena.failed)
        fm_parallel_with(scratch, fm_ceil_div(X->n_rows, j.task_rows), n_threads, label_task, &j);
    const fm_status status = arena.failed                     ? FM_NO_MEMORY
                             : atomic_load(&j.has_overflowed) ? FM_DIVERGED
                                                              : FM_CONVERGED;
    fm_arena_free(&arena);
    return status;
}
