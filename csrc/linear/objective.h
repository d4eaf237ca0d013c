/* The objective of a linear machine and its duality gap, from sums over the rows. */
#ifndef FM_OBJECTIVE_H
#define FM_OBJECTIVE_H

#include <math.h>

#include "../simd/losses.h"
#include "linear.h"

/* Sets the problem's objective, gap and distance. `dual_weights` is X'c for the dual coefficients
 * c, and `violation` counts only if there is a `score_unit`. Returns the excess: the part of the
 * gap that is due to w and b not being the best for c. */
double fm_measure_gap(fm_linear_problem *problem, fm_loss_sums sums, const double *dual_weights,
                      double violation, double longest_row);

FM_INLINE bool fm_has_free_intercept(const fm_linear_options *options) {
    return options->fit_intercept && options->intercept_penalty == 0;
}

/* The factor of |w_j| in the L1 penalty. The intercept is the last weight. */
FM_INLINE double fm_l1_factor(const fm_linear_options *options, size_t j) {
    return j < options->X.n_cols ? 1 : sqrt(options->intercept_penalty);
}

#endif
