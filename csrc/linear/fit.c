/* The state that the linear solvers share, and its duality gap. */
#include "fit.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "../runtime/passes.h"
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
    fm_losses *l = &fit->losses;
    *l = (fm_losses){.count = fm_round_up(p->n_rows, 16),
                     .epsilon = options->epsilon,
                     .softness = options->squared ? 0.5 : 0};
    double **arrays[] = {&l->targets, &l->costs, &l->lower, &l->upper, &l->errors, &l->multipliers};
    double *memory = FM_NEW(&fit->arena, double, 6 * (l->count + 8));
    if (!fm_fit_or_null(fit)) return NULL;
    for (size_t k = 0; k < 6; k++) *arrays[k] = memory + k * (l->count + 8);
    const double limit = options->squared ? DBL_MAX : 1;
    for (size_t i = 0; i < p->n_rows; i++) {
        double target = l->targets[i] = l->errors[i] = p->targets[i];
        l->costs[i] = p->costs[i];
        l->lower[i] = -limit * (!options->classifies | (target < 0));
        l->upper[i] = limit * (!options->classifies | (target > 0));
        l->multipliers[i] = fm_clip(p->multipliers[i], l->lower[i], l->upper[i]);
        fit->target_scale += fabs(target) / (double)p->n_rows;
    }
    return fit;
}

void *fm_fit_or_null(fm_fit *fit) {
    if (!fit->arena.failed) return fit;
    fm_arena_free(&fit->arena);
    return NULL;
}

void fm_fit_finish(void *state) {
    fm_fit *fit = state;
    const fm_losses *l = &fit->losses;
    fm_linear_problem *p = fit->problem;
    if (l->count) memcpy(p->multipliers, l->multipliers, fit->n_rows * sizeof(double));
    for (size_t i = 0; l->count && p->scores && i < fit->n_rows; i++)
        p->scores[i] = l->targets[i] - l->errors[i];
    fm_arena_free(&fit->arena);
}

/* The next piece of a pass, as a matrix and a list of its rows. */
typedef struct {
    fm_matrix X;
    const int32_t *rows;
    size_t first, count;
    bool is_last;
} piece;

static piece next_piece(fm_fit *fit, const int32_t *rows, size_t count) {
    piece p = {fit->options->X, rows ? rows + fit->cursor : NULL, fit->cursor, 0, false};
    p.count = FM_MIN(count - p.first, STEP_VALUES / fm_mean_row_size(&p.X) + 1);
    p.is_last = p.first + p.count == count;
    fit->cursor = p.is_last ? 0 : p.first + p.count;
    if (!rows) p.X = fm_rows_from(&p.X, p.first);
    return p;
}

bool fm_fit_dots(fm_fit *fit, const int32_t *rows, size_t count, const double *w, double *dots) {
    piece p = next_piece(fit, rows, count);
    fm_dot_rows(&p.X, p.rows, p.count, w, dots + p.first, fit->n_threads);
    return p.is_last;
}

bool fm_fit_add(fm_fit *fit, const int32_t *rows, size_t count, const double *factors,
                double *sum) {
    piece p = next_piece(fit, rows, count);
    fit->arena.failed |=
        !fm_add_rows(&p.X, p.rows, p.count, factors + p.first, sum, fit->n_threads);
    return p.is_last;
}

bool fm_fit_squared_norms(fm_fit *fit, double *squared_norms) {
    piece p = next_piece(fit, fit->problem->rows, fit->n_rows);
    for (size_t i = 0; i < p.count; i++)
        squared_norms[p.first + i] =
            fm_simd_for(p.X.dtype)->row_norm(fm_row_of(&p.X, fm_index(p.rows, i)), NULL, false);
    return p.is_last;
}

bool fm_fit_errors(fm_fit *fit) {
    const fm_losses *l = &fit->losses;
    if (!fm_fit_dots(fit, fit->problem->rows, fit->n_rows, fit->w, l->errors)) return false;
    const double intercept = fit->w[fit->n_cols];
    for (size_t i = 0; i < fit->n_rows; i++)
        l->errors[i] = l->targets[i] - (l->errors[i] + intercept);
    return true;
}

/* As the kernel machines define it: twice the distance of any error from those that its multiplier
 * fits. */
static double kkt_violation(const fm_losses *l, size_t n_rows) {
    double worst = 0;
    for (size_t i = 0; i < n_rows; i++) {
        double a = l->multipliers[i], error = l->errors[i], counts = l->costs[i] > 0;
        double too_low = (error - (a >= 0 ? l->epsilon : -l->epsilon)) * (a < l->upper[i]);
        double too_high = ((a > 0 ? l->epsilon : -l->epsilon) - error) * (a > l->lower[i]);
        worst = FM_MAX(worst, counts * FM_MAX(too_low, too_high));
    }
    return 2 * worst;
}

double fm_fit_measure(fm_fit *fit, const double *pull, double known_excess) {
    const fm_linear_options *options = fit->options;
    fm_linear_problem *p = fit->problem;
    const fm_loss_sums sums = fit->sums = fm_simd_for(FM_FLOAT64)->sum_losses(&fit->losses);
    const double *w = fit->w, b = w[fit->n_cols], rho = options->intercept_penalty;
    double penalty = 0, excess = 0, imbalance = 0;
    if (options->l1) {
        /* The dual is feasible once the pull is at most 1 on every weight. */
        double strongest = rho > 0 ? FM_MAX(1, fabs(sums.total) / sqrt(rho)) : 1;
        for (size_t j = 0; j < fit->n_cols; j++)
            penalty += fabs(w[j]), strongest = FM_MAX(strongest, fabs(pull[j]));
        penalty += sqrt(rho) * fabs(b);
        excess = penalty + sums.loss - (sums.linear - sums.quadratic / strongest) / strongest -
                 sums.complementarity;
        if (fm_has_free_intercept(options)) excess += b * sums.total / strongest;
    } else {
        penalty = (fm_dot(w, w, fit->n_cols) + rho * b * b) / 2;
        for (size_t j = 0; pull != w && j < fit->n_cols; j++)
            excess += (w[j] - pull[j]) * (w[j] - pull[j]) / 2;
        if (rho > 0) excess += (rho * b - sums.total) * (rho * b - sums.total) / (2 * rho);
    }
    /* Coefficients that do not add up to zero bound the optimum only for intercepts near this one.
     */
    if (fm_has_free_intercept(options)) imbalance = fabs(sums.total) * fit->target_scale;
    excess = known_excess >= 0 ? known_excess : excess + imbalance;
    p->objective = penalty + sums.loss;
    p->duality_gap = p->objective == 0 ? 0 : fabs(sums.complementarity + excess) / p->objective;
    p->base.distance = p->duality_gap;
    if (options->stops_on_kkt) {
        /* The dual coefficients have to give the same model as the weights do. */
        double mismatch = p->objective == 0 ? 0 : 1e3 * excess / p->objective;
        double violation = kkt_violation(&fit->losses, fit->n_rows);
        p->base.distance = FM_MAX(violation, FM_MAX(mismatch, p->duality_gap));
    }
    return excess;
}
