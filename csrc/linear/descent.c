/* Coordinate descent in random order, with settled coordinates set aside between checks of the gap.
 */
#include "descent.h"

#include <math.h>

#include "../runtime/random.h"
#include "../runtime/resume.h"

#define STEP_VALUES 4000000
/* Between checks: at most this many passes' worth of visits, and this fall in the gap. */
#define PASSES_PER_CHECK 10
#define EARLY_PASSES 60
#define FALL_PER_CHECK 100
#define L1_FALL_PER_CHECK 10 /* more of its coordinates come back */
/* Of the rows' mean curvature in the dual. Smaller balances the classes slowly; larger couples all
 * the rows, which costs more the more of them there are. */
#define LEAST_INTERCEPT_SHARE 0.02
#define MOST_INTERCEPT_SHARE 0.1

void *fm_descent_new(fm_problem *base, size_t size, const fm_descent_method *method,
                     bool by_columns, size_t n_threads) {
    fm_linear_problem *p = (fm_linear_problem *)base;
    fm_descent *d = fm_fit_new(p, size, n_threads);
    if (!d) return NULL;
    d->method = method;
    d->by_coordinate = by_columns ? &p->options->transposed : &p->options->X;
    d->coordinate_rows = by_columns ? NULL : p->rows;
    d->n_coordinates = by_columns ? d->by_coordinate->n_rows : p->n_rows;
    const size_t visit_values =
        (fm_mean_row_size(d->by_coordinate) + 20) * FM_MAX(p->options->n_classes, 1);
    d->step_visits = STEP_VALUES / visit_values + 1;
    d->order = fm_empty(&d->fit.arena, d->n_coordinates, sizeof(int32_t));
    d->seed = p->options->seed;
    const fm_matrix *X = d->by_coordinate;
    const bool may_share = !fm_is_sparse(X) && !p->rows && !p->options->n_classes;
    const size_t chunk_size = may_share
                                  ? FM_CHUNK_BYTES / (fm_mean_row_size(X) * fm_size_of(X->dtype))
                                  : d->n_coordinates;
    d->chunks = fm_chunks_new(&d->fit.arena, d->n_coordinates, chunk_size, d->seed);
    d->settled_beyond = INFINITY;
    return fm_fit_or_null(&d->fit);
}

double fm_intercept_feature(const fm_fit *fit) {
    if (!fm_has_free_intercept(fit->options))
        return fit->options->fit_intercept ? 1 / fit->options->intercept_penalty : 0;
    double sum = 0, total_cost = 0;
    for (size_t i = 0; i < fit->n_rows; i++)
        sum += fm_squared_norm(fit, i), total_cost += fit->problem->costs[i];
    const double n = (double)fit->n_rows;
    /* At a small cost, a row's curvature is mostly a squared loss's 1 / (2 cost). */
    if (total_cost > 0) sum = FM_MAX(sum, n * n * fm_softness(fit->options) / total_cost);
    return sum > 0 ? fm_clip(1 / sqrt(n), LEAST_INTERCEPT_SHARE, MOST_INTERCEPT_SHARE) * sum / n
                   : 1;
}

/* Left to the hardware, memory would idle while a long row is summed. */
FM_INLINE void fetch_whole_row(const fm_descent *d, size_t t) {
    const fm_matrix *X = d->by_coordinate;
    const char *values = fm_row_of(X, fm_index(d->coordinate_rows, (size_t)d->order[t])).values;
    for (size_t at = 512; at < X->n_cols * fm_size_of(X->dtype); at += 64)
        __builtin_prefetch(values + at, 0, 2);
}

static bool sweep(fm_descent *d) {
    const size_t chunk_end = d->chunks.ends[d->chunk];
    const size_t end = FM_MIN(chunk_end, d->cursor + d->step_visits);
    fm_shuffle(d->order, chunk_end, d->cursor, end, &d->seed);
    if (d->method->visit_many) d->method->visit_many(d, end);
    for (size_t t = d->cursor; t < end; t++) {
        int32_t coordinate = d->order[t];
        if (t + 2 < end)
            fm_prefetch_row(d->by_coordinate,
                            fm_index(d->coordinate_rows, (size_t)d->order[t + 2]));
        if (t + 1 < end && !fm_is_sparse(d->by_coordinate) && !d->has_warm_rows)
            fetch_whole_row(d, t + 1);
        if (d->method->visit(d, (size_t)coordinate)) d->order[d->n_kept++] = coordinate;
    }
    d->cursor = end;
    d->chunk += end == chunk_end;
    return end == d->n_active;
}

fm_status fm_descent_step(void *state) {
    fm_descent *d = state;
    fm_linear_problem *p = d->fit.problem;
    const size_t n = d->n_coordinates;
    FM_RESUME(d->place) {
        FM_UNTIL(d->place, d->method->begin(d));
        for (;;) {
            FM_UNTIL(d->place, d->method->measure(d));
            if (d->fit.arena.failed) return FM_NO_MEMORY;
            if (!isfinite(p->objective)) return FM_DIVERGED;
            /* The objective is as far off as the gap allows, unlike Newton's. Early on, a further
             * digit is cheap. */
            bool is_last = p->base.iterations >= p->max_iter;
            double aim = p->options->l1 || d->n_visits == 0 || p->base.iterations > EARLY_PASSES
                             ? p->tol
                             : p->tol / 10;
            if (p->base.distance <= aim) return FM_CONVERGED;
            if (is_last) return p->base.distance <= p->tol ? FM_CONVERGED : FM_MAX_ITER;
            double fall = FM_MIN(1.5 * p->base.distance / aim,
                                 p->options->l1 ? L1_FALL_PER_CHECK : FALL_PER_CHECK);
            d->goal = p->objective * p->duality_gap / fall;
            d->next_check = d->n_visits +
                            n * (size_t)FM_MIN(PASSES_PER_CHECK, p->max_iter - p->base.iterations);
            for (d->n_active = 0; d->n_active < n; d->n_active++)
                d->order[d->n_active] = (int32_t)d->n_active;
            do {
                d->violation = d->gap = 0;
                d->cursor = d->n_kept = 0;
                fm_chunks_deal(&d->chunks, d->order, d->n_active);
                FM_UNTIL(d->place, sweep(d));
                d->n_sweeps++, d->chunk = 0;
                if (d->method->end_sweep) d->method->end_sweep(d);
                d->n_visits +=
                    FM_MAX(d->n_active, n / 1000 + 1); /* even an empty sweep has to count */
                d->n_active = d->n_kept;
                d->settled_beyond = d->violation;
                p->base.iterations = FM_MIN((int64_t)fm_ceil_div(d->n_visits, n), p->max_iter);
                FM_PAUSE(d->place);
            } while (d->n_active && d->gap > d->goal && d->n_visits < d->next_check);
        }
    }
    return FM_RUNNING;
}
