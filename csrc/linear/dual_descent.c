/* Coordinate descent on the dual: one row's multiplier at a time, with w kept equal to X'c. */
#include <math.h>
#include <string.h>

#include "../simd/simd.h"
#include "descent.h"

/* Later visits take back a part of each step, so it overshoots. Any factor below 2 descends. */
#define OVERSHOOT 1.4

typedef struct {
    fm_descent descent;
    const fm_simd *simd;
    double intercept_feature, total, damping;
    bool has_begun;
} dual_state;

static bool begin(fm_descent *d) {
    dual_state *s = (dual_state *)d;
    fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    if (!s->has_begun) {
        s->has_begun = true;
        s->intercept_feature = fm_intercept_feature(fit);
        for (size_t i = 0; i < fit->n_rows; i++)
            s->total += l->errors[i] = l->costs[i] * l->multipliers[i];
        memset(fit->w, 0, fit->n_cols * sizeof(double));
        if (!fm_has_free_intercept(fit->options))
            fit->w[fit->n_cols] = s->intercept_feature * s->total;
    }
    return fm_fit_add(fit, l->errors, fit->w);
}

static bool measure(fm_descent *d) {
    if (!fm_fit_errors(&d->fit)) return false;
    fm_fit_measure(&d->fit, d->fit.w);
    return true;
}

static bool visit(fm_descent *d, size_t i) {
    dual_state *s = (dual_state *)d;
    const fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    const double cost = l->costs[i], a = l->multipliers[i], lower = l->lower[i],
                 upper = l->upper[i];
    if (cost == 0) return false;
    const fm_row x = fm_row_of(&fit->options->X, fm_index(fit->problem->rows, i));
    const double error = l->targets[i] - s->simd->row_dot(&x, fit->w) - fit->w[fit->n_cols];
    const double slope = error - l->softness * a;
    /* Look-ups, where branches would be coin tosses. */
    const double edges[2] = {-l->epsilon, l->epsilon}, barriers[2] = {INFINITY, 0};
    const double rise = slope - edges[a >= 0] - barriers[a < upper];
    const double fall = edges[a > 0] - slope - barriers[a > lower];
    const double violation = FM_MAX(rise, fall);
    if (violation <= 0) return violation >= -d->settled_beyond;
    d->violation = FM_MAX(d->violation, violation);
    const double rooms[2] = {a - lower, upper - a};
    d->gap += cost * violation * (l->softness > 0 ? violation : rooms[rise > 0]);

    /* next = clip(shrink(error + curvature * a, epsilon) / (curvature + softness)) */
    const double curvature =
        cost * (l->lengths[i] * l->lengths[i] + s->intercept_feature) * s->damping + 1e-300;
    const double inverse =
        1 / (curvature + l->softness); /* apart, as it need not wait for the error */
    const double next =
        fm_clip(fm_shrink(error + curvature * a, l->epsilon) * inverse, lower, upper);
    const double change = cost * (next - a);
    l->multipliers[i] = next;
    s->simd->row_add(&x, change, fit->w);
    fit->w[fit->n_cols] += s->intercept_feature * change;
    s->total += change;
    return true;
}

static void end_sweep(fm_descent *d) {
    dual_state *s = (dual_state *)d;
    if (!fm_has_free_intercept(d->fit.options)) return;
    d->fit.w[d->fit.n_cols] += s->intercept_feature * s->total;
    d->gap += fabs(s->total) * (d->fit.totals.target_size / (double)d->fit.n_rows);
}

static void *start(fm_problem *base, size_t n_threads) {
    static const fm_descent_method method = {begin, measure, visit, end_sweep};
    dual_state *s = fm_descent_new(base, sizeof *s, &method, false, n_threads);
    if (!s) return NULL;
    fm_fit *fit = &s->descent.fit;
    /* A few long, dense rows hardly touch each other's steps. */
    s->damping = fm_mean_row_size(&fit->options->X) > fit->n_rows ? 1 : 1 / OVERSHOOT;
    s->simd = fm_simd_for(fit->options->X.dtype);
    return fm_fit_or_null(fit);
}

const fm_solver fm_dual_descent_solver = {start, fm_descent_step, fm_fit_finish};
