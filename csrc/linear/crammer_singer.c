/* Coordinate descent on the dual of Crammer and Singer's machine, one row at a time:
 *     minimise sum_m |w_m|^2 / 2 + sum_i cost_i (max_m (s_im + [m != y_i]) - s_iy).
 * A row's coefficients are its cost times [m == y] - p_m, for a distribution p over the classes. */
#include <math.h>
#include <string.h>

#include "../simd/simd.h"
#include "descent.h"

typedef struct {
    fm_descent descent;
    const fm_simd *simd;
    size_t n_classes;
    fm_units units;
    double *intercepts, *totals, *scores, *proposed;
    double intercept_feature, loss, complementarity;
    bool has_begun;
} joint_state;

static double largest(const double *values, size_t n) {
    double most = values[0];
    for (size_t m = 1; m < n; m++) most = FM_MAX(values[m], most);
    return most;
}

static fm_row row_of(const joint_state *s, size_t i) {
    return fm_row_of(&s->descent.fit.options->X, fm_index(s->descent.fit.problem->rows, i));
}

static void add_to_class(joint_state *s, fm_row x, size_t m, double coefficient) {
    s->simd->unit_add(x, coefficient, &s->units, m);
    s->intercepts[m] += s->intercept_feature * coefficient;
    s->totals[m] += coefficient;
}

/* The rows of the next piece of a pass. */
static size_t piece_end(const fm_descent *d) {
    return FM_MIN(d->fit.n_rows, d->fit.cursor + d->step_visits);
}

static bool begin(fm_descent *d) {
    joint_state *s = (joint_state *)d;
    fm_fit *fit = &d->fit;
    const size_t k = s->n_classes;
    if (!s->has_begun) {
        s->has_begun = true;
        s->intercept_feature = fm_intercept_feature(fit);
        for (size_t m = 0; fm_has_free_intercept(fit->options) && m < k; m++)
            s->intercepts[m] = fit->w[m * (fit->n_cols + 1) + fit->n_cols];
    }
    for (size_t end = piece_end(d); fit->cursor < end; fit->cursor++) {
        for (size_t m = 0; m < k; m++) {
            double coefficient = fit->problem->coef[fit->cursor * k + m];
            if (coefficient != 0) add_to_class(s, row_of(s, fit->cursor), m, coefficient);
        }
    }
    return (fit->cursor %= fit->n_rows) == 0;
}

typedef struct {
    double highest, own, mean; /* of the scores with their margins; the mean is under p */
} row_scores;

static row_scores score_row(joint_state *s, size_t i) {
    const fm_linear_problem *p = s->descent.fit.problem;
    const size_t k = s->n_classes, y = (size_t)p->targets[i];
    const double *coef = p->coef + i * k, cost = FM_MAX(p->costs[i], 1e-300);
    double *scores = s->scores;
    s->simd->unit_dots(row_of(s, i), &s->units, scores);
    for (size_t m = 0; m < k; m++) scores[m] += s->intercepts[m] + 1;
    scores[y] -= 1;
    return (row_scores){largest(scores, k), scores[y], scores[y] - fm_dot(coef, scores, k) / cost};
}

static bool measure(fm_descent *d) {
    joint_state *s = (joint_state *)d;
    fm_fit *fit = &d->fit;
    fm_linear_problem *p = fit->problem;
    if (fit->cursor == 0) s->loss = s->complementarity = 0;
    for (size_t end = piece_end(d); fit->cursor < end; fit->cursor++) {
        row_scores row = score_row(s, fit->cursor);
        s->loss += p->costs[fit->cursor] * (row.highest - row.own);
        s->complementarity += p->costs[fit->cursor] * (row.highest - row.mean);
    }
    if (fit->cursor %= fit->n_rows) return false;
    double squares = 0, imbalance = 0;
    for (size_t m = 0; m < s->n_classes; m++) {
        double *w = fit->w + m * (fit->n_cols + 1);
        for (size_t j = 0; j < fit->n_cols; j++)
            w[j] = s->units.weights[m * s->units.unit_stride + j * s->units.feature_stride];
        w[fit->n_cols] = s->intercepts[m];
        squares += fm_dot(w, w, fit->n_cols) +
                   fit->options->intercept_penalty * s->intercepts[m] * s->intercepts[m];
        imbalance += fm_has_free_intercept(fit->options) * fabs(s->totals[m]) / 2;
    }
    p->objective = squares / 2 + s->loss;
    p->base.distance = p->duality_gap =
        (s->complementarity + imbalance) / FM_MAX(p->objective, 1e-300);
    return true;
}

/* The threshold for which max(0, values - threshold) sums to 1 (Michelot, 1986). The largest value
 * is 0. */
static double simplex_threshold(const double *values, size_t n) {
    for (double threshold = -1;;) {
        double sum = -1, count = 0;
        for (size_t m = 0; m < n; m++)
            if (values[m] > threshold) sum += values[m], count++;
        if (!(sum / count > threshold)) return threshold;
        threshold = sum / count;
    }
}

static bool visit(fm_descent *d, size_t i) {
    joint_state *s = (joint_state *)d;
    const fm_linear_problem *p = d->fit.problem;
    const size_t k = s->n_classes, y = (size_t)p->targets[i];
    const double cost = p->costs[i];
    if (cost == 0) return false;
    double *coef = p->coef + i * k;
    const row_scores row = score_row(s, i);
    const double violation = row.highest - row.mean;
    if (violation <= 1e-14) {
        size_t n_near = 0;
        for (size_t m = 0; m < k; m++)
            n_near += s->scores[m] >= row.highest - d->settled_beyond - 1e-9;
        return n_near > 1;
    }
    d->violation = FM_MAX(d->violation, violation);
    d->gap += cost * violation;

    const double inverse_curvature =
                     1 / (fm_squared_norm(&d->fit, i) + s->intercept_feature + 1e-100),
                 per_cost = 1 / cost;
    for (size_t m = 0; m < k; m++)
        s->proposed[m] = ((s->scores[m] - row.highest) * inverse_curvature - coef[m]) * per_cost;
    s->proposed[y] += 1;
    const double top = largest(s->proposed, k);
    for (size_t m = 0; m < k; m++) s->proposed[m] -= top;
    const double threshold = simplex_threshold(s->proposed, k);
    for (size_t m = 0; m < k; m++) {
        double next = cost * ((m == y) - FM_MAX(s->proposed[m] - threshold, 0));
        if (next == coef[m]) continue;
        add_to_class(s, row_of(s, i), m, next - coef[m]);
        coef[m] = next;
    }
    return true;
}

static void end_sweep(fm_descent *d) {
    joint_state *s = (joint_state *)d;
    for (size_t m = 0; fm_has_free_intercept(d->fit.options) && m < s->n_classes; m++) {
        s->intercepts[m] += s->intercept_feature * s->totals[m];
        d->gap += fabs(s->totals[m]) / 2;
    }
}

static void *start(fm_problem *base, size_t n_threads) {
    static const fm_descent_method method = {begin, measure, visit, end_sweep, NULL};
    joint_state *s = fm_descent_new(base, sizeof *s, &method, false, n_threads);
    if (!s) return NULL;
    fm_fit *fit = &s->descent.fit;
    const size_t k = s->n_classes = fit->options->n_classes;
    const bool sparse = fm_is_sparse(&fit->options->X);
    s->simd = fm_simd_for(fit->options->X.dtype);
    s->units = (fm_units){k, FM_NEW(&fit->arena, double, k * fit->n_cols + FM_UNIT_PADDING),
                          sparse ? 1 : fit->n_cols, sparse ? k : 1};
    s->intercepts = FM_NEW(&fit->arena, double, k);
    s->totals = FM_NEW(&fit->arena, double, k);
    s->scores = FM_NEW(&fit->arena, double, k + FM_UNIT_PADDING);
    s->proposed = FM_NEW(&fit->arena, double, k);
    return fm_fit_or_null(fit);
}

const fm_solver fm_crammer_singer_solver = {start, fm_descent_step, fm_fit_finish};
