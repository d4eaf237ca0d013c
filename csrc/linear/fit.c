/* The state that the linear solvers share, and its duality gap. */
#include "fit.h"

#include <float.h>
#include <math.h>

#include "../linalg/passes.h"
#include "../simd/simd.h"

#define STEP_VALUES 16000000
/* No sum of rows in float64 is nearer than this share of their total length. */
#define SUM_ROUNDING (4 * DBL_EPSILON)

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
    double **arrays[] = {&l->targets, &l->costs,       &l->lower,  &l->upper,
                         &l->errors,  &l->multipliers, &l->lengths};
    const size_t n_arrays = sizeof arrays / sizeof *arrays;
    double *memory = FM_NEW(&fit->arena, double, n_arrays *(l->count + 8));
    if (!fm_fit_or_null(fit)) return NULL;
    for (size_t k = 0; k < n_arrays; k++) *arrays[k] = memory + k * (l->count + 8);
    const double limit = options->squared ? DBL_MAX : 1;
    double total_size = 0, total_cost = 0, longest_row = 0;
    for (size_t i = 0; i < p->n_rows; i++) {
        double target = l->targets[i] = l->errors[i] = p->targets[i];
        l->costs[i] = p->costs[i];
        l->lower[i] = -limit * (!options->classifies | (target < 0));
        l->upper[i] = limit * (!options->classifies | (target > 0));
        l->multipliers[i] = p->coef[i] == 0 || p->costs[i] == 0
                                ? 0
                                : fm_clip(p->coef[i] / p->costs[i], l->lower[i], l->upper[i]);
        l->lengths[i] = options->row_lengths[fm_index(p->rows, i)];
        longest_row = FM_MAX(longest_row, l->lengths[i]);
        total_size += fabs(target), total_cost += p->costs[i];
    }
    fit->target_scale = total_size / (double)p->n_rows;
    fit->total_cost = total_cost, fit->longest_row = longest_row;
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
    for (size_t i = 0; l->count && i < fit->n_rows; i++)
        p->coef[i] = l->costs[i] * l->multipliers[i];
    for (size_t i = 0; l->count && p->scores && i < fit->n_rows; i++)
        p->scores[i] = l->targets[i] - l->errors[i] - fit->w[fit->n_cols];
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

/* With a free intercept, only dual coefficients that sum to zero bound the optimum. Shrinking those
 * of the heavier sign by this share makes them so. That moves the pull by at most share * reach,
 * and, as each row's part of the gap is convex in its multiplier, adds at most share * loss. */
static double balancing_share(const fm_fit *fit) {
    const double imbalance = fabs(fit->sums.total);
    if (!fm_has_free_intercept(fit->options) || imbalance == 0) return 0;
    return 2 * imbalance / (fit->sums.size + imbalance);
}

/* The dual objective under an L1 penalty, at the multipliers scaled down until they are feasible:
 * until the pull is at most 1 on every weight. */
static double l1_dual(const fm_fit *fit, const double *pull) {
    const fm_loss_sums sums = fit->sums;
    const double rho = fit->options->intercept_penalty, share = balancing_share(fit);
    double strongest = rho > 0 ? fabs(sums.total) / sqrt(rho) : 0;
    for (size_t j = 0; j < fit->n_cols; j++) strongest = FM_MAX(strongest, fabs(pull[j]));
    strongest = FM_MAX(1, strongest + share * sums.reach);
    return (sums.linear - (share > 0) * fabs(sums.total) - sums.quadratic / strongest) / strongest;
}

double fm_fit_measure(fm_fit *fit, const double *pull) {
    const fm_linear_options *options = fit->options;
    fm_linear_problem *p = fit->problem;
    const fm_loss_sums sums = fit->sums = fm_simd_for(FM_FLOAT64)->sum_losses(&fit->losses);
    const double *w = fit->w, b = w[fit->n_cols], rho = options->intercept_penalty;
    double excess, mismatch = 0; /* the latter bounds |w - pull| */
    if (options->l1) {
        p->objective = sums.loss + sqrt(rho) * fabs(b);
        for (size_t j = 0; j < fit->n_cols; j++) p->objective += fabs(w[j]);
        excess = p->objective - l1_dual(fit, pull) - sums.complementarity;
    } else {
        const double share = balancing_share(fit);
        p->objective = sums.loss + (fm_dot(w, w, fit->n_cols) + rho * b * b) / 2;
        for (size_t j = 0; pull != w && j < fit->n_cols; j++)
            mismatch += (w[j] - pull[j]) * (w[j] - pull[j]);
        mismatch = sqrt(mismatch) + share * sums.reach;
        excess = mismatch * mismatch / 2 + share * sums.loss;
        if (rho > 0) excess += (rho * b - sums.total) * (rho * b - sums.total) / (2 * rho);
    }
    /* No objective is below 0, so a gap is never above 1. */
    p->duality_gap =
        p->objective == 0 ? 0 : fmin(fabs(sums.complementarity + excess) / p->objective, 1);
    p->base.distance = p->duality_gap;
    if (p->score_unit > 0) {
        /* The caller balances the coefficients by moving a free one, which may be any row's. */
        mismatch += fm_has_free_intercept(options) * fabs(sums.total) * fit->longest_row;
        const double apart = fit->longest_row * (mismatch - SUM_ROUNDING * sums.reach);
        const double violation = FM_MAX(kkt_violation(&fit->losses, fit->n_rows), 2 * apart);
        p->base.distance = FM_MAX(violation / p->score_unit, p->duality_gap);
    }
    return excess;
}
