/* Platt's sigmoid, by Newton's method with backtracking (Lin, Lin and Weng, 2007). It works on
 * standardised values and on weights that sum to 1, so the units of neither matter. */
#include <math.h>

#include "pairs.h"

#define MAX_STEPS 100
#define TYPICAL_SLOPE -3.0
/* Values with no signal get this slope, which keeps their order and all but gives the prior. */
#define FLATTEST_SLOPE -1e-3
#define RIDGE 1e-12

typedef struct {
    const double *values, *signed_weights;
    size_t n_rows;
    double total_weight, mean, spread;
    double targets[2];
} sample;

typedef struct {
    double loss, gradient[2], hessian[3];
} local_model;

static sample describe(const double *values, const double *signed_weights, size_t n_rows) {
    sample s = {values, signed_weights, n_rows, 0, 0, 0, {0, 0}};
    double totals[2] = {0, 0}, squares[2] = {0, 0}, counts[2];
    for (size_t i = 0; i < n_rows; i++) s.total_weight += fabs(signed_weights[i]);
    for (size_t i = 0; i < n_rows; i++) {
        const double share = fabs(signed_weights[i]) / s.total_weight;
        totals[signed_weights[i] > 0] += share;
        squares[signed_weights[i] > 0] += share * share;
        s.mean += share * values[i];
    }
    for (size_t i = 0; i < n_rows; i++)
        s.spread += fabs(signed_weights[i]) / s.total_weight * fabs(values[i] - s.mean);
    if (!(s.spread > 1e-14 * fabs(s.mean))) s.spread = 1;
    /* A weight of k is k rows, but a class never counts as fewer than its effective sample size. */
    for (int side = 0; side < 2; side++)
        counts[side] = fmax(totals[side] * s.total_weight, pow(totals[side], 2) / squares[side]);
    /* Targets short of 0 and 1 keep the slope finite when the values separate the classes. */
    s.targets[0] = 1 / (counts[0] + 2), s.targets[1] = 1 - 1 / (counts[1] + 2);
    return s;
}

static local_model evaluate(const sample *s, const double at[2]) {
    local_model m = {0, {0, 0}, {RIDGE, 0, RIDGE}};
    const double per_weight = 1 / s->total_weight, per_spread = 1 / s->spread;
    for (size_t i = 0; i < s->n_rows; i++) {
        double weight = fabs(s->signed_weights[i]) * per_weight;
        double target = s->targets[s->signed_weights[i] > 0];
        double value = (s->values[i] - s->mean) * per_spread;
        double z = at[0] * value + at[1], small = exp(-fabs(z)), share = 1 / (1 + small);
        double residual = weight * (target - (z > 0 ? small : 1) * share);
        double curvature = weight * small * share * share;
        m.loss += weight * ((target - (z < 0)) * z - log(share));
        m.gradient[0] += residual * value, m.gradient[1] += residual;
        m.hessian[0] += curvature * value * value, m.hessian[1] += curvature * value,
            m.hessian[2] += curvature;
    }
    return m;
}

/* Moves `at`, the slope and the offset, to the least loss. */
static void minimise(const sample *s, bool holds_slope, double at[2]) {
    local_model m = evaluate(s, at);
    for (int step = 0; step < MAX_STEPS; step++) {
        if (holds_slope) m.gradient[0] = m.hessian[1] = 0;
        double determinant = m.hessian[0] * m.hessian[2] - m.hessian[1] * m.hessian[1];
        double direction[2] = {
            (m.hessian[1] * m.gradient[1] - m.hessian[2] * m.gradient[0]) / determinant,
            (m.hessian[1] * m.gradient[0] - m.hessian[0] * m.gradient[1]) / determinant};
        double descent = -(direction[0] * m.gradient[0] + direction[1] * m.gradient[1]);
        if (!(descent > 1e-9 * m.loss)) return;
        double length = 1;
        for (; length > 1e-14; length /= 2) {
            double trial[2] = {at[0] + length * direction[0], at[1] + length * direction[1]};
            local_model next = evaluate(s, trial);
            if (!(next.loss < m.loss - 1e-4 * length * descent)) continue;
            m = next, at[0] = trial[0], at[1] = trial[1];
            break;
        }
        if (length <= 1e-14) return;
    }
}

void fm_fit_sigmoid(const double *values, const double *signed_weights, size_t n_rows,
                    double *slope, double *offset) {
    const sample s = describe(values, signed_weights, n_rows);
    double at[2] = {TYPICAL_SLOPE * FM_MIN(s.spread, 1), TYPICAL_SLOPE * fm_clip(s.mean, -1, 1)};
    minimise(&s, false, at);
    if (at[0] > FLATTEST_SLOPE) {
        at[0] = FLATTEST_SLOPE;
        minimise(&s, true, at);
    }
    *slope = at[0] / s.spread, *offset = at[1] - *slope * s.mean;
}
