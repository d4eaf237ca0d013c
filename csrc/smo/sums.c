/* The sums over a solution's rows from which its objective and its duality gap follow. */
#include <math.h>

#include "smo.h"

fm_dual_sums fm_sum_dual(size_t n_rows, const double *targets, const double *costs,
                         const double *coef, const double *scores, double intercept, double margin,
                         bool is_tube) {
    fm_dual_sums sums = {0};
    for (size_t i = 0; i < n_rows; i++) {
        const double value = is_tube ? targets[i] : 0, error = value - (scores[i] + intercept);
        const double slack = FM_MAX((is_tube ? fabs(error) : targets[i] * error) + margin, 0);
        sums.squared_norm += coef[i] * scores[i];
        sums.size += fabs(coef[i]);
        sums.linear += coef[i] * value;
        sums.gap += costs[i] * slack - coef[i] * error - margin * fabs(coef[i]);
    }
    return sums;
}
