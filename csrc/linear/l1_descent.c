/* Coordinate descent on the weights, for the squared hinge with an L1 penalty. The transposed X
 * ends with a row of ones if there is an intercept. */
#include <assert.h>
#include <string.h>

#include "descent.h"
#include "l1_extrapolation.h"

typedef struct {
    fm_descent descent;
    fm_extrapolation extrapolation;
    double *dual_weights, *coefficients;
    bool is_measuring, has_extrapolated;
} l1_state;

static bool begin(fm_descent *d) {
    if (!fm_fit_errors(&d->fit)) return false;
    for (size_t j = 0; j < d->n_coordinates; j++)
        if (d->fit.w[j] != 0) fm_note_use(&((l1_state *)d)->extrapolation, j);
    return true;
}

static bool measure(fm_descent *d) {
    l1_state *s = (l1_state *)d;
    fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    /* Extrapolation magnifies the rounding in the errors, so they are computed afresh. */
    if (s->has_extrapolated) {
        if (!fm_fit_errors(fit)) return false;
        s->has_extrapolated = false, s->extrapolation.n_sweeps = 0;
    }
    if (!s->is_measuring) {
        memset(s->dual_weights, 0, fit->n_cols * sizeof(double));
        for (size_t i = 0; i < fit->n_rows; i++)
            s->coefficients[i] =
                l->costs[i] * (l->multipliers[i] = 2 * fm_slack(l, i, l->errors[i]));
    }
    s->is_measuring = !fm_fit_add(fit, s->coefficients, s->dual_weights);
    if (!s->is_measuring) fm_fit_measure(fit, s->dual_weights);
    return !s->is_measuring;
}

/* Moves a weight, and returns the change in the loss. */
static double shift_errors(const fm_losses *l, fm_row column, double move) {
    const double *x = column.values;
    double change = 0;
    for (size_t e = 0; e < column.count; e++) {
        size_t i = (size_t)column.columns[e];
        double before = fm_slack(l, i, l->errors[i]),
               after = fm_slack(l, i, l->errors[i] -= move * x[e]);
        change += l->costs[i] * (after - before) * (after + before);
    }
    return change;
}

static bool visit(fm_descent *d, size_t j) {
    const fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    const fm_row column = fm_row_of(d->by_coordinate, j);
    const double *x = column.values, w = fit->w[j];
    const double penalty = fm_l1_factor(fit->options, j);
    /* Minus the loss's slope in w_j, its curvature there, and the most that it can have. */
    double dual_weight = 0, curvature = 0, largest_curvature = 1e-300;
    for (size_t e = 0; e < column.count; e++) {
        size_t i = (size_t)column.columns[e];
        double slack = fm_slack(l, i, l->errors[i]), weighted = 2 * l->costs[i] * x[e];
        dual_weight += weighted * slack;
        curvature += weighted * x[e] * (slack != 0);
        largest_curvature += weighted * x[e];
    }
    const double violation =
        w == 0 ? fabs(dual_weight) - penalty : fabs(dual_weight - (w > 0 ? penalty : -penalty));
    if (violation <= 0) return violation >= -FM_MIN(d->settled_beyond, 1) / 2;
    fm_note_use(&((l1_state *)d)->extrapolation, j);
    d->violation = FM_MAX(d->violation, violation);
    d->gap = d->violation * fit->problem->objective / 2;

    /* Newton's step first. Each failure raises the curvature towards the bound that cannot fail. */
    double moved = 0, change = 0;
    for (curvature = FM_MAX(curvature, largest_curvature / 4096);;
         curvature = FM_MIN(4 * curvature, largest_curvature)) {
        double next = fm_shrink(w * curvature + dual_weight, penalty) / curvature;
        change += shift_errors(l, column, next - w - moved);
        moved = next - w;
        fit->w[j] = next;
        if (change + penalty * (fabs(next) - fabs(w)) <= 0 || !(curvature < largest_curvature))
            return true;
    }
}

static void end_sweep(fm_descent *d) {
    l1_state *s = (l1_state *)d;
    s->has_extrapolated |= fm_extrapolate(&s->extrapolation);
}

static void *start(fm_problem *base, size_t n_threads) {
    static const fm_descent_method method = {begin, measure, visit, end_sweep, NULL};
    l1_state *s = fm_descent_new(base, sizeof *s, &method, true, n_threads);
    if (!s) return NULL;
    fm_fit *fit = &s->descent.fit;
    assert(fit->options->squared && !fit->problem->rows && fm_is_sparse(&fit->options->transposed));
    s->dual_weights = fm_empty(&fit->arena, fit->n_cols, sizeof(double));
    s->coefficients = fm_empty(&fit->arena, fit->n_rows, sizeof(double));
    fm_extrapolation_init(&s->extrapolation, fit);
    return fm_fit_or_null(fit);
}

const fm_solver fm_l1_descent_solver = {start, fm_descent_step, fm_fit_finish};
