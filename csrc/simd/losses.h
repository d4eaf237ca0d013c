/* The losses of the linear machines, as data for one loop. With the error e = target - score,
 *     loss(e) = max over lower <= a <= upper of  a e - epsilon |a| - softness a^2 / 2,
 * and a row's dual coefficient is its cost times its multiplier a. The bounds are 0 and the
 * target for a hinge, and -1 and 1 for a tube; they are infinite on those sides if it is squared.
 */
#ifndef FM_LOSSES_H
#define FM_LOSSES_H

#include "../runtime/common.h"

enum { FM_LOSS_PADDING = 16 };

/* The arrays have `count` entries: n_rows, padded at cost 0 to a multiple of FM_LOSS_PADDING. */
typedef struct {
    size_t n_rows, count;
    double epsilon, softness;
    double *targets, *costs, *lower, *upper;
    double *errors, *multipliers;
    double *lengths; /* of the rows */
} fm_losses;

typedef struct {
    double loss;            /* sum of cost * loss */
    double complementarity; /* that less the same sum at the multipliers, instead of the maximum */
    double linear;          /* sum of cost * (a t - epsilon |a|) */
    double quadratic;       /* sum of cost * softness a^2 / 2 */
    double total;           /* sum of cost * a */
    double absolute_total;  /* sum of cost * |a| */
    double total_length;    /* sum of cost * |a| * length */
} fm_loss_sums;

/* The loss smoothed around earlier multipliers, by a further term -(a - earlier)^2 / (2 sigma):
 * its best a is clip(gain * shrink(e + offset, epsilon)), with offset = earlier / sigma. */
typedef struct {
    const double *offsets;
    double gain;         /* 1 / (softness + 1 / sigma) */
    const double *gains; /* takes its place, unless NULL, if each row has its own sigma */
} fm_smoothing;

FM_INLINE double fm_shrink(double x, double amount) { return x - fm_clip(x, -amount, amount); }

#endif
