/* The state that the coordinate methods share. */
#include "fit.h"

#include "../linalg/passes.h"
#include "../simd/simd.h"

#define STEP_VALUES 16000000

void *fm_fit_new(fm_linear_problem *p, size_t size, size_t n_threads) {
    const fm_linear_options *options = p->options;
    fm_arena arena = {0};
    fm_fit *fit = fm_zeros(&arena, 1, size);
    if (!fit) return NULL;
    *fit = (fm_fit){.arena = arena,
                    .problem = p,
                    .options = options,
                    .n_rows = p->n_rows,
                    .n_cols = options->X.n_cols,
                    .n_threads = n_threads,
                    .w = p->weights};
    if (options->n_classes) return fit;
    double *memory = FM_NEW(&fit->arena, double, FM_LOSS_ARRAYS *fm_array_stride(p->n_rows));
    if (!fm_fit_or_null(fit)) return NULL;
    fit->totals = fm_losses_init(&fit->losses, memory, p, 0, p->n_rows, NULL);
    return fit;
}

void *fm_fit_or_null(fm_fit *fit) {
    if (!fit->arena.failed) return fit;
    fm_arena_free(&fit->arena);
    return NULL;
}

void fm_fit_finish(void *state) {
    fm_fit *fit = state;
    fm_losses_write(&fit->losses, fit->problem, 0, NULL);
    fm_arena_free(&fit->arena);
}

/* The next piece of a pass, as a matrix and a list of its rows. */
typedef struct {
    fm_matrix X;
    const int32_t *rows;
    size_t first, count;
    bool is_last;
} piece;

static piece next_piece(fm_fit *fit, size_t n_values) {
    const int32_t *rows = fit->problem->rows;
    const size_t count = fit->n_rows;
    piece p = {fit->options->X, rows ? rows + fit->cursor : NULL, fit->cursor, 0, false};
    p.count = FM_MIN(count - p.first, n_values / fm_mean_row_size(&p.X) + 1);
    p.is_last = p.first + p.count == count;
    fit->cursor = p.is_last ? 0 : p.first + p.count;
    if (!rows) p.X = fm_rows_from(&p.X, p.first);
    return p;
}

bool fm_fit_add(fm_fit *fit, const double *factors, double *sum) {
    const piece p = next_piece(fit, STEP_VALUES);
    fit->arena.failed |=
        !fm_add_rows(&p.X, p.rows, p.count, factors + p.first, sum, fit->n_threads);
    return p.is_last;
}

bool fm_fit_errors(fm_fit *fit) {
    const size_t chunk_values = FM_CHUNK_BYTES / fm_size_of(fit->options->X.dtype);
    const piece p = next_piece(fit, fit->is_in_team ? chunk_values : STEP_VALUES);
    fm_dot_rows(&p.X, p.rows, p.count, fit->w, fit->losses.errors + p.first, fit->n_threads);
    if (p.is_last) fm_losses_subtract_scores(&fit->losses, fit->w[fit->n_cols]);
    return p.is_last;
}

void fm_fit_measure(fm_fit *fit, const double *dual_weights) {
    const fm_loss_sums sums = fm_simd_for(FM_FLOAT64)->sum_losses(&fit->losses);
    const double violation = fit->problem->score_unit > 0 ? fm_kkt_violation(&fit->losses) : 0;
    fm_measure_gap(fit->problem, sums, dual_weights, violation, fit->totals.longest_row);
}
