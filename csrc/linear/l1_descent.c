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
    double
        *signed_costs; /* times the target, so that a row has a loss if this times its error > 0 */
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

typedef double pair __attribute__((vector_size(16)));
typedef int64_t pair_mask __attribute__((vector_size(16)));

/* Two of a column's stored values, with their rows. Past its end the second repeats the first, with
 * a value and a cost of zero. */
typedef struct {
    size_t rows[2];
    pair values, errors, signed_costs, costs;
} entries;

FM_INLINE entries entries_at(const l1_state *s, fm_row column, size_t e, const bool is_whole) {
    const double *x = column.values, *errors = s->descent.fit.losses.errors;
    const size_t i = (size_t)column.columns[e], k = (size_t)column.columns[e + is_whole];
    const pair signed_costs = {s->signed_costs[i], is_whole ? s->signed_costs[k] : 0};
    return (entries){{i, k},
                     {x[e], is_whole ? x[e + 1] : 0},
                     {errors[i], errors[k]},
                     signed_costs,
                     (pair)((pair_mask)signed_costs & INT64_MAX)};
}

FM_INLINE pair where_lossy(entries at, pair errors, pair values) {
    return (pair)((pair_mask)(at.signed_costs * errors > 0) & (pair_mask)values);
}

FM_INLINE pair shift_entries(entries at, double move, double *errors) {
    const pair next = at.errors - move * at.values;
    const pair before = where_lossy(at, at.errors, at.errors), after = where_lossy(at, next, next);
    errors[at.rows[1]] = next[1], errors[at.rows[0]] = next[0];
    return at.costs * (after - before) * (after + before);
}

/* Moves a weight, and returns the change in the loss. */
static double shift_errors(const l1_state *s, fm_row column, double move) {
    double *errors = s->descent.fit.losses.errors;
    pair change = {0};
    size_t e = 0;
    for (; e + 2 <= column.count; e += 2)
        change += shift_entries(entries_at(s, column, e, true), move, errors);
    if (e < column.count) change += shift_entries(entries_at(s, column, e, false), move, errors);
    return change[0] + change[1];
}

/* Halves of: minus the loss's slope in a weight, its curvature, and the most that this can be. */
typedef struct {
    pair pull, curvature, largest;
} column_sums;

FM_INLINE column_sums with_entries(column_sums sums, entries at) {
    const pair weighted = at.costs * at.values, lossy = where_lossy(at, at.errors, weighted);
    return (column_sums){sums.pull + lossy * at.errors, sums.curvature + lossy * at.values,
                         sums.largest + weighted * at.values};
}

static bool visit(fm_descent *d, size_t j) {
    l1_state *s = (l1_state *)d;
    const fm_fit *fit = &d->fit;
    const fm_row column = fm_row_of(d->by_coordinate, j);
    const double w = fit->w[j], penalty = fm_l1_factor(fit->options, j);
    column_sums sums = {{0}, {0}, {0}};
    size_t e = 0;
    for (; e + 2 <= column.count; e += 2) sums = with_entries(sums, entries_at(s, column, e, true));
    if (e < column.count) sums = with_entries(sums, entries_at(s, column, e, false));
    const double dual_weight = 2 * (sums.pull[0] + sums.pull[1]);
    const double largest_curvature = 2 * (sums.largest[0] + sums.largest[1]) + 1e-300;
    double curvature = 2 * (sums.curvature[0] + sums.curvature[1]);
    const double violation =
        w == 0 ? fabs(dual_weight) - penalty : fabs(dual_weight - (w > 0 ? penalty : -penalty));
    if (violation <= 0) return violation >= -FM_MIN(d->settled_beyond, 1) / 2;
    fm_note_use(&s->extrapolation, j);
    d->violation = FM_MAX(d->violation, violation);
    d->gap = d->violation * fit->problem->objective / 2;

    /* Newton's step first. Each failure raises the curvature towards the bound that cannot fail. */
    double moved = 0, change = 0;
    for (curvature = FM_MAX(curvature, largest_curvature / 4096);;
         curvature = FM_MIN(4 * curvature, largest_curvature)) {
        double next = fm_shrink(w * curvature + dual_weight, penalty) / curvature;
        change += shift_errors(s, column, next - w - moved);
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
    assert(fit->options->squared && fit->options->classifies);
    assert(!fit->problem->rows && fm_is_sparse(&fit->options->transposed));
    s->dual_weights = fm_empty(&fit->arena, fit->n_cols, sizeof(double));
    s->coefficients = fm_empty(&fit->arena, fit->n_rows, sizeof(double));
    s->signed_costs = fm_empty(&fit->arena, fit->n_rows, sizeof(double));
    for (size_t i = 0; s->signed_costs && i < fit->n_rows; i++)
        s->signed_costs[i] = fit->losses.costs[i] * fit->losses.targets[i];
    fm_extrapolation_init(&s->extrapolation, fit);
    return fm_fit_or_null(fit);
}

const fm_solver fm_l1_descent_solver = {start, fm_descent_step, fm_fit_finish};
