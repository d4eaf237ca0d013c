/* Coordinate descent on the dual: one row's multiplier at a time, with w kept equal to X'c. */
#include <string.h>

#include "../runtime/random.h"
#include "dual_batches.h"

/* Later visits take back a part of each step, so it overshoots. Any factor below 2 descends. */
#define OVERSHOOT 1.4
/* The outstanding rows may add this share to a sweep's visits, if that gives each of them
 * MIN_REVISITS, until their violation has fallen by REVISIT_FALL. */
#define REVISIT_SHARE 0.05
#define MIN_REVISITS 4
#define REVISIT_FALL 100

typedef struct {
    fm_dual dual;
    const fm_simd *simd;
    fm_batches *batches; /* NULL if the rows go one by one */
    bool has_begun, is_cold;
} dual_state;

static bool begin(fm_descent *d) {
    dual_state *s = (dual_state *)d;
    fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    if (s->batches && !fm_batches_prepare(s->batches)) return false;
    if (!s->has_begun) {
        s->has_begun = s->is_cold = true;
        s->dual.intercept_feature = fm_intercept_feature(fit);
        for (size_t i = 0; i < fit->n_rows; i++) {
            s->dual.total += l->errors[i] = l->costs[i] * l->multipliers[i];
            s->is_cold &= l->errors[i] == 0;
        }
        memset(fit->w, 0, fit->n_cols * sizeof(double));
        if (!fm_has_free_intercept(fit->options))
            fit->w[fit->n_cols] = s->dual.intercept_feature * s->dual.total;
    }
    return s->is_cold || fm_fit_add(fit, l->errors, fit->w);
}

static bool measure(fm_descent *d) {
    dual_state *s = (dual_state *)d;
    fm_fit *fit = &d->fit;
    /* At a cold start the errors hold zeros, which are X w already. */
    if (s->is_cold) fm_losses_subtract_scores(&fit->losses, fit->w[fit->n_cols]);
    else if (!fm_fit_errors(fit)) return false;
    s->is_cold = false;
    fm_fit_measure(fit, fit->w);
    s->dual.squared_norm = fm_dot(fit->w, fit->w, fit->n_cols);
    return true;
}

static bool visit(fm_descent *d, size_t i) {
    dual_state *s = (dual_state *)d;
    const fm_fit *fit = &d->fit;
    const fm_row x = fm_row_of(&fit->options->X, fm_index(fit->problem->rows, i));
    fm_prefetch_step(&fit->losses, i);
    const fm_row_step step = fm_step_row(&s->dual, i, s->simd->row_dot(&x, fit->w));
    if (step.change != 0) s->simd->row_add(&x, step.change, fit->w);
    return step.keeps;
}

static void visit_batches(fm_descent *d, size_t end) {
    fm_batches *batches = ((dual_state *)d)->batches;
    if (batches) fm_batches_visit(batches, end);
}

/* Rows that are nearly copies of each other converge slowly, and keep all the rest astir. They are
 * few, so visiting them often costs little. */
static void revisit_outstanding(fm_dual *dual) {
    fm_descent *d = &dual->descent;
    const size_t count = dual->n_outstanding;
    const double n_visits = FM_MIN(REVISIT_SHARE * (double)d->n_active, (double)d->step_visits);
    const size_t n_sweeps = count ? (size_t)n_visits / count : 0;
    const double gap = d->gap, violation = d->violation;
    for (size_t sweep = 0; n_sweeps >= MIN_REVISITS && sweep < n_sweeps; sweep++) {
        fm_shuffle(dual->outstanding, count, 0, count, &d->seed);
        d->violation = 0;
        for (size_t k = 0; k < count; k++) {
            visit(d, (size_t)dual->outstanding[k]);
            dual->n_outstanding = count;
        }
        if (d->violation < violation / REVISIT_FALL) break;
    }
    d->gap = gap, d->violation = violation;
    dual->n_outstanding = 0;
}

static void end_sweep(fm_descent *d) {
    fm_dual *dual = (fm_dual *)d;
    revisit_outstanding(dual);
    if (!fm_has_free_intercept(d->fit.options)) return;
    d->fit.w[d->fit.n_cols] += dual->intercept_feature * dual->total;
    d->gap += fabs(dual->total) * (d->fit.totals.target_size / (double)d->fit.n_rows);
}

static void *start(fm_problem *base, size_t n_threads) {
    static const fm_descent_method method = {begin, measure, visit, end_sweep, visit_batches};
    dual_state *s = fm_descent_new(base, sizeof *s, &method, false, n_threads);
    if (!s) return NULL;
    fm_fit *fit = &s->dual.descent.fit;
    /* A few long, dense rows hardly touch each other's steps. */
    s->dual.damping = fm_mean_row_size(&fit->options->X) > fit->n_rows ? 1 : 1 / OVERSHOOT;
    s->dual.outstanding = fm_empty(&fit->arena, fit->n_rows + 1, sizeof(int32_t));
    s->simd = fm_simd_for(fit->options->X.dtype);
    s->batches = fm_batches_new(&s->dual);
    return fm_fit_or_null(fit);
}

const fm_solver fm_dual_descent_solver = {start, fm_descent_step, fm_fit_finish};
