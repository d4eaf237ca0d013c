/* The objective of a linear machine and its duality gap, from sums over the rows. */
#include "objective.h"

#include <float.h>

#include "../linalg/vectors.h"

/* No sum of rows in float64 is nearer than this share of their total length. */
#define SUM_ROUNDING (4 * DBL_EPSILON)

/* With a free intercept, only dual coefficients that sum to zero bound the optimum. Shrinking those
 * of the heavier sign by this share makes them so. That moves X'c by at most share * total_length,
 * and, as each row's part of the gap is convex in its multiplier, adds at most share * loss. */
static double balancing_share(const fm_linear_options *options, fm_loss_sums sums) {
    const double imbalance = fabs(sums.total);
    if (!fm_has_free_intercept(options) || imbalance == 0) return 0;
    return 2 * imbalance / (sums.absolute_total + imbalance);
}

/* The dual objective under an L1 penalty, at c / scale, which is feasible: |X'c|_inf <= scale. */
static double l1_dual(const fm_linear_options *options, fm_loss_sums sums,
                      const double *dual_weights) {
    const double rho = options->intercept_penalty, share = balancing_share(options, sums);
    double scale = rho > 0 ? fabs(sums.total) / sqrt(rho) : 0;
    for (size_t j = 0; j < options->X.n_cols; j++) scale = FM_MAX(scale, fabs(dual_weights[j]));
    scale = FM_MAX(1, scale + share * sums.total_length);
    return (sums.linear - (share > 0) * fabs(sums.total) - sums.quadratic / scale) / scale;
}

/* Under the L2 penalty,
 *     gap = complementarity + |w - X'c|^2 / 2 + (rho b - sum c)^2 / (2 rho). */
double fm_measure_gap(fm_linear_problem *p, fm_loss_sums sums, const double *dual_weights,
                      double violation, double longest_row) {
    const fm_linear_options *options = p->options;
    const size_t d = options->X.n_cols;
    const double *w = p->weights, b = w[d], rho = options->intercept_penalty;
    double excess, mismatch = 0, balancing = 0; /* `mismatch` bounds |w - X'c| */
    if (options->l1) {
        p->objective = sums.loss + sqrt(rho) * fabs(b);
        for (size_t j = 0; j < d; j++) p->objective += fabs(w[j]);
        excess = p->objective - l1_dual(options, sums, dual_weights) - sums.complementarity;
    } else {
        const double share = balancing_share(options, sums);
        p->objective = sums.loss + (fm_dot(w, w, d) + rho * b * b) / 2;
        for (size_t j = 0; dual_weights != w && j < d; j++)
            mismatch += (w[j] - dual_weights[j]) * (w[j] - dual_weights[j]);
        excess = mismatch / 2 + share * sums.loss;
        const double move = share * sums.total_length;
        balancing = move * (sqrt(mismatch) + move / 2);
        mismatch = sqrt(mismatch) + move;
        if (rho > 0) excess += (rho * b - sums.total) * (rho * b - sums.total) / (2 * rho);
    }
    /* No objective is below 0, so a gap is never above 1. */
    p->duality_gap = p->objective == 0
                         ? 0
                         : fmin(fabs(sums.complementarity + excess + balancing) / p->objective, 1);
    p->base.distance = p->duality_gap;
    if (p->score_unit > 0) {
        /* The caller balances the coefficients by moving a free one, which may be any row's. */
        mismatch += fm_has_free_intercept(options) * fabs(sums.total) * longest_row;
        const double apart = longest_row * (mismatch - SUM_ROUNDING * sums.total_length);
        p->base.distance = FM_MAX(FM_MAX(violation, 2 * apart) / p->score_unit, p->duality_gap);
    }
    return excess;
}
