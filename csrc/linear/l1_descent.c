/* Coordinate descent on the weights, for the squared hinge with an L1 penalty. The transposed X
 * ends with a row of ones if there is an intercept. */
#include <math.h>
#include <string.h>

#include "l1_state.h"

static void note_use(l1_state *s, size_t j) {
    if (!s->is_used[j]) s->used[s->n_used++] = (int32_t)j;
    s->is_used[j] = true;
}

static bool begin(fm_descent *d) {
    if (!fm_fit_errors(&d->fit)) return false;
    for (size_t j = 0; j < d->n_coordinates; j++)
        if (d->fit.w[j] != 0) note_use((l1_state *)d, j);
    return true;
}

static bool measure(fm_descent *d) {
    l1_state *s = (l1_state *)d;
    fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    /* A leap magnifies the rounding in the errors, so they are computed afresh. */
    if (s->has_leapt) {
        if (!fm_fit_errors(fit)) return false;
        s->has_leapt = false, s->n_sweeps = 0;
    }
    if (!s->is_measuring) {
        memset(s->pull, 0, fit->n_cols * sizeof(double));
        for (size_t i = 0; i < fit->n_rows; i++)
            s->coefficients[i] =
                l->costs[i] * (l->multipliers[i] = 2 * slack_of(l, i, l->errors[i]));
    }
    s->is_measuring = !fm_fit_add(fit, NULL, fit->n_rows, s->coefficients, s->pull);
    if (!s->is_measuring) fm_fit_measure(fit, s->pull);
    return !s->is_measuring;
}

/* Moves a weight, and returns the change in the loss. */
static double shift_errors(const fm_losses *l, fm_row column, double move) {
    const double *x = column.values;
    double change = 0;
    for (size_t e = 0; e < column.count; e++) {
        size_t i = (size_t)column.columns[e];
        double before = slack_of(l, i, l->errors[i]),
               after = slack_of(l, i, l->errors[i] -= move * x[e]);
        change += l->costs[i] * (after - before) * (after + before);
    }
    return change;
}

static bool visit(fm_descent *d, size_t j) {
    const fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    const fm_row column = fm_row_of(d->by_coordinate, j);
    const double *x = column.values, w = fit->w[j];
    const double weight = penalty_on(fit, j);
    double pull = 0, curvature = 0, largest_curvature = 1e-300;
    for (size_t e = 0; e < column.count; e++) {
        size_t i = (size_t)column.columns[e];
        double slack = slack_of(l, i, l->errors[i]), weighted = 2 * l->costs[i] * x[e];
        pull += weighted * slack;
        curvature += weighted * x[e] * (slack != 0);
        largest_curvature += weighted * x[e];
    }
    const double violation = w == 0 ? fabs(pull) - weight : fabs(pull - (w > 0 ? weight : -weight));
    if (violation <= 0) return violation >= -FM_MIN(d->settled_beyond, 1) / 2;
    note_use((l1_state *)d, j);
    d->violation = FM_MAX(d->violation, violation);
    d->gap = d->violation * fit->problem->objective / 2;

    /* Newton's step first. Each failure raises the curvature towards the bound that cannot fail. */
    double moved = 0, change = 0;
    for (curvature = FM_MAX(curvature, largest_curvature / 4096);;
         curvature = FM_MIN(4 * curvature, largest_curvature)) {
        double next = fm_shrink(w * curvature + pull, weight) / curvature;
        change += shift_errors(l, column, next - w - moved);
        moved = next - w;
        fit->w[j] = next;
        if (change + weight * (fabs(next) - fabs(w)) <= 0 || !(curvature < largest_curvature))
            return true;
    }
}

static void *start(fm_problem *base, size_t n_threads) {
    static const fm_descent_method method = {begin, measure, visit, fm_l1_extrapolate};
    l1_state *s = fm_descent_new(base, sizeof *s, &method, true, n_threads);
    if (!s) return NULL;
    fm_fit *fit = &s->descent.fit;
    s->pull = fm_empty(&fit->arena, fit->n_cols, sizeof(double));
    s->coefficients = fm_empty(&fit->arena, fit->n_rows, sizeof(double));
    const size_t n_coordinates = s->descent.n_coordinates;
    s->used = fm_empty(&fit->arena, n_coordinates, sizeof(int32_t));
    s->is_used = FM_NEW(&fit->arena, bool, n_coordinates);
    for (size_t a = 0; a <= FM_PAST_SWEEPS; a++) {
        l1_point *point = a < FM_PAST_SWEEPS ? &s->past[a] : &s->trial;
        point->weights = FM_NEW(&fit->arena, double, n_coordinates);
        point->errors = fm_empty(&fit->arena, fit->n_rows, sizeof(double));
    }
    return fm_fit_or_null(fit);
}

const fm_solver fm_l1_descent_solver = {start, fm_descent_step, fm_fit_finish};
