/* Repairs a starting point for the solver. */
#include <math.h>

#include "smo.h"

void fm_make_feasible(double *beta, const double *lower, const double *upper, size_t n,
                      double total) {
    double excess = -total, size = 0;
    for (size_t i = 0; i < n; i++) {
        assert(!(lower[i] < upper[i]) || (lower[i] <= 0 && 0 <= upper[i]));
        /* Scaling leaves values a rounding error short of their bounds. */
        if (beta[i] <= lower[i] * (1 - 1e-12)) beta[i] = lower[i];
        if (beta[i] >= upper[i] * (1 - 1e-12)) beta[i] = upper[i];
        excess += beta[i];
        size += fabs(beta[i]);
    }
    /* Free variables give way first, then other support vectors, then the rest. */
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < n && fabs(excess) > 1e-14 * size; i++) {
            bool is_free = lower[i] < beta[i] && beta[i] < upper[i];
            if (round < (is_free ? 0 : beta[i] != 0 ? 1 : 2)) continue;
            double moved = fm_clip(beta[i] - excess, lower[i], upper[i]);
            excess += moved - beta[i];
            beta[i] = moved;
        }
    }
}
