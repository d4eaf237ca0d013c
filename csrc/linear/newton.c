/* The rounds of the augmented Lagrangian. Each smooths the loss around the current multipliers,
 * less than the last round did, and minimises that by Newton steps with a line search. A squared
 * loss is smooth already, and with Cholesky's method takes one round. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "../simd/simd.h"
#include "newton_state.h"

/* Sigma is in units of 1 / target. The first round smooths over the whole range of the errors. */
#define FIRST_SIGMA 1
#define WARM_SIGMA 8
#define SIGMA_GROWTH 3
/* Conjugate gradients take more steps the less the loss is smoothed, so sigma then grows slowly,
 * except after a round of fewer steps than EASY_STEPS. */
#define SLOW_GROWTH 1.15
#define EASY_GROWTH 2
#define EASY_STEPS 8
/* They also suffer from long rows, so none adds a curvature of more than this many sigmas. */
#define MAX_ROW_CURVATURE 200
#define MAX_SIGMA 1e7
/* A round ends when its own error is this share of the gap that smoothing leaves. */
#define ROUND_SHARE 1
#define MAX_SEARCH_STEPS 50
/* A line search ends where the slope is this share of what it was at the start. */
#define SLOPE_SHARE 0.05
#define PATIENCE 150
/* The share of the tolerance that the rounding of updates may take up unchecked. */
#define ROUNDING_SHARE 1e-2

static void *start(fm_problem *base, size_t n_threads) {
    newton_state *s = fm_fit_new((fm_linear_problem *)base, sizeof *s, n_threads);
    if (!s) return NULL;
    fm_arena *arena = &s->fit.arena;
    const size_t n = s->fit.losses.count, size = s->fit.n_cols + 1;
    s->smoothing.offsets = s->offsets = FM_NEW(arena, double, n);
    s->changes = FM_NEW(arena, double, n);
    s->proposed = fm_empty(arena, n, sizeof(double));
    s->factors = fm_empty(arena, n + 1, sizeof(double));
    s->listed = fm_empty(arena, n + 1, sizeof(int32_t));
    s->pull = FM_NEW(arena, double, size);
    s->gradient = FM_NEW(arena, double, size);
    s->direction = FM_NEW(arena, double, size);
    s->best_distance = INFINITY;
    fm_newton_prepare(s);
    return fm_fit_or_null(&s->fit);
}

/* Lists the rows whose coefficients change, from `before` (NULL for zeros) to `after`. */
static void list_changes(newton_state *s, const double *before, const double *after) {
    const double *costs = s->fit.losses.costs;
    const int32_t *rows = s->fit.problem->rows;
    size_t n_listed = 0;
    for (size_t i = 0, n = s->fit.n_rows; i < n; i++) {
        double change = costs[i] * (after[i] - (before ? before[i] : 0));
        s->listed[n_listed] = (int32_t)fm_index(rows, i);
        s->factors[n_listed] = change;
        n_listed += change != 0;
    }
    s->n_listed = n_listed;
}

/* Moves along the direction and brings the multipliers into line. The pull has yet to follow. */
static void move(newton_state *s, double step) {
    fm_losses *l = &s->fit.losses;
    for (size_t j = 0; step != 0 && j <= s->fit.n_cols; j++) s->fit.w[j] += step * s->direction[j];
    fm_simd_for(FM_FLOAT64)->step_losses(l, s->smoothing, s->changes, step, s->proposed);
    list_changes(s, l->multipliers, s->proposed);
    double *old = l->multipliers;
    l->multipliers = s->proposed;
    s->proposed = old;
    const size_t d = s->fit.n_cols;
    const double length = sqrt(fm_dot(s->direction, s->direction, d));
    s->updated +=
        s->fit.longest_row * (s->fit.sums.reach + step * length) + step * fabs(s->direction[d]);
}

static double next_sigma(const newton_state *s) {
    if (s->sigma == 0) return s->n_listed && s->factorises ? WARM_SIGMA : FIRST_SIGMA;
    const bool was_easy = s->round_steps <= 1 && s->n_inner < EASY_STEPS;
    const double growth = s->factorises ? SIGMA_GROWTH : was_easy ? EASY_GROWTH : SLOW_GROWTH;
    return FM_MIN(s->sigma * growth, 1e200);
}

static void open_round(newton_state *s) {
    const fm_losses *l = &s->fit.losses;
    s->sigma = next_sigma(s);
    const double inverse =
        l->softness > 0 ? 0 : FM_MAX(s->fit.target_scale, 1e-150) / FM_MIN(s->sigma, MAX_SIGMA);
    s->smoothing.gain = 1 / (l->softness + inverse);
    s->smoothing.gains = s->factorises ? NULL : s->gains;
    if (s->factorises) {
        for (size_t i = 0; i < l->count; i++) s->offsets[i] = inverse * l->multipliers[i];
    } else {
        for (size_t i = 0; i < s->fit.n_rows; i++) {
            const double least =
                l->costs[i] * fm_squared_norm(&s->fit, i) / (MAX_ROW_CURVATURE * s->sigma);
            const double own = FM_MAX(inverse, least - l->softness);
            s->offsets[i] = own * l->multipliers[i];
            s->gains[i] = 1 / (l->softness + own);
        }
    }
    s->n_settled = s->round_steps = 0;
    move(s, 0);
}

static bool is_round_over(const newton_state *s) {
    if (s->sigma == 0) return true;
    return (!s->fit.options->squared || !s->factorises) &&
           (s->excess <= ROUND_SHARE * s->fit.sums.complementarity || s->n_settled >= 2);
}

/* Of the smooth part of the objective. */
static void find_gradient(newton_state *s) {
    const fm_fit *fit = &s->fit;
    const double smooth = !fit->options->l1,
                 total = fm_dot(fit->losses.costs, fit->losses.multipliers, fit->n_rows);
    for (size_t j = 0; j < fit->n_cols; j++) s->gradient[j] = smooth * fit->w[j] - s->pull[j];
    s->gradient[fit->n_cols] =
        fit->options->fit_intercept *
        (smooth * fit->options->intercept_penalty * fit->w[fit->n_cols] - total);
}

/* The penalty's slope just short of `step` along the direction, and its curvature. */
static void slope_of_penalty(const newton_state *s, double step, double *slope, double *curvature) {
    const size_t d = s->fit.n_cols;
    const double *w = s->fit.w, *direction = s->direction, rho = s->fit.options->intercept_penalty;
    *slope = *curvature = 0;
    if (s->fit.options->l1) {
        for (size_t j = 0; j <= d; j++) {
            double at = w[j] + step * (1 - 1e-9) * direction[j];
            *slope += (j < d ? 1 : sqrt(rho)) * (at == 0  ? fabs(direction[j])
                                                 : at > 0 ? direction[j]
                                                          : -direction[j]);
        }
    } else {
        *curvature = fm_dot(direction, direction, d) + rho * direction[d] * direction[d];
        *slope = fm_dot(w, direction, d) + rho * w[d] * direction[d] + step * *curvature;
    }
}

/* Newton's method on the slope, which is piecewise linear and rises, kept within a bracket. */
static double search_line(newton_state *s) {
    const bool l1 = s->fit.options->l1;
    double slope, curvature, loss_slope, loss_curvature, low = 0, high = INFINITY, step = 1;
    slope_of_penalty(s, 0, &slope, &curvature);
    s->decrement = -fm_dot(s->gradient, s->direction, s->fit.n_cols + 1) - l1 * slope;
    if (!(s->decrement > 0)) return 0;
    for (int k = 0; k < MAX_SEARCH_STEPS; k++) {
        slope_of_penalty(s, step, &slope, &curvature);
        fm_simd_for(FM_FLOAT64)
            ->slope_of_losses(&s->fit.losses, s->smoothing, s->changes, step, &loss_slope,
                              &loss_curvature);
        slope += loss_slope;
        curvature += loss_curvature;
        /* A slope that is slightly positive may have been so for a long way, unless the curvature
         * puts the minimum close by. */
        const double most = SLOPE_SHARE * FM_MIN(s->decrement, curvature * step);
        /* Only a whole step leaves L1's zeros exact. */
        if (slope <= most && (slope >= -SLOPE_SHARE * s->decrement || (l1 && step == 1)))
            return step;
        *(slope < 0 ? &low : &high) = step;
        step -= slope / curvature;
        if (!(step > low && step < high))
            step = high == INFINITY ? 4 * low : low == 0 ? high / 8 : (low + high) / 2;
        if (high - low < 1e-3 * low) break;
    }
    return low;
}

static fm_status verdict(newton_state *s) {
    fm_linear_problem *p = s->fit.problem;
    s->excess = fm_fit_measure(&s->fit, s->pull);
    if (s->fit.arena.failed) return FM_NO_MEMORY;
    if (!isfinite(p->objective)) return FM_DIVERGED;
    if (p->base.distance <= p->tol) return FM_CONVERGED;
    if (p->base.distance < s->best_distance / 2)
        s->best_distance = p->base.distance, s->best_iteration = p->base.iterations;
    if (p->base.iterations >= p->max_iter) return FM_MAX_ITER;
    if (s->fit.options->l1 && s->n_inner == FM_MAX_L1_SWEEPS) return FM_STALLED;
    bool is_stuck = s->n_settled >= 2 && p->base.iterations > s->best_iteration + PATIENCE;
    return is_stuck || p->base.iterations > s->best_iteration + 10 * PATIENCE ? FM_STALLED
                                                                              : FM_RUNNING;
}

/* Whether the updates' rounding could show in the verdict. */
static bool has_drifted(const newton_state *s) {
    const fm_fit *fit = &s->fit;
    double scale = FM_MIN(fit->target_scale, fit->problem->objective / fit->total_cost);
    if (fit->problem->score_unit > 0) scale = FM_MIN(scale, fit->problem->score_unit);
    return DBL_EPSILON * s->updated > ROUNDING_SHARE * fit->problem->tol * scale;
}

static fm_status step(void *state) {
    newton_state *s = state;
    fm_fit *fit = &s->fit;
    fm_status status;
    FM_RESUME(s->place) {
        if (fm_dot(fit->w, fit->w, fit->n_cols + 1) != 0) FM_UNTIL(s->place, fm_fit_errors(fit));
        list_changes(s, NULL, fit->losses.multipliers);
        for (;;) {
            FM_UNTIL(s->place, fm_fit_add(fit, s->listed, s->n_listed, s->factors, s->pull));
            if ((status = verdict(s)) != FM_RUNNING && status != FM_NO_MEMORY && has_drifted(s)) {
                s->updated = 0;
                FM_UNTIL(s->place, fm_fit_errors(fit));
                memset(s->pull, 0, fit->n_cols * sizeof(double));
                list_changes(s, NULL, fit->losses.multipliers);
                continue;
            }
            if (status != FM_RUNNING) return status;
            FM_PAUSE(s->place);
            if (is_round_over(s)) {
                open_round(s);
                FM_UNTIL(s->place, fm_fit_add(fit, s->listed, s->n_listed, s->factors, s->pull));
            }
            find_gradient(s);
            FM_UNTIL(s->place, fm_newton_direction(s) != FM_RUNNING);
            FM_UNTIL(s->place,
                     fm_fit_dots(fit, fit->problem->rows, fit->n_rows, s->direction, s->changes));
            for (size_t i = 0, n = fit->n_rows; i < n; i++)
                s->changes[i] += s->direction[fit->n_cols];
            move(s, search_line(s));
            bool has_settled = s->round_steps++ && s->n_switched == 0 &&
                               !(s->decrement > 1e-9 * fit->problem->objective);
            s->n_settled = has_settled ? s->n_settled + 1 : 0;
            fit->problem->base.iterations++;
        }
    }
    return FM_RUNNING;
}

const fm_solver fm_newton_solver = {start, step, fm_fit_finish};
