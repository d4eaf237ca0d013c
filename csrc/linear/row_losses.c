/* The losses of a range of a problem's rows. */
#include "row_losses.h"

#include <assert.h>
#include <float.h>
#include <math.h>

fm_row_totals fm_losses_init(fm_losses *l, double *memory, const fm_linear_problem *p, size_t first,
                             size_t n_rows, const int32_t *order) {
    const fm_linear_options *options = p->options;
    assert(first + n_rows <= p->n_rows && !options->n_classes);
    *l = (fm_losses){.n_rows = n_rows,
                     .count = fm_round_up(n_rows, FM_LOSS_PADDING),
                     .epsilon = options->epsilon,
                     .softness = fm_softness(options)};
    double **arrays[FM_LOSS_ARRAYS] = {&l->targets, &l->costs,       &l->lower,  &l->upper,
                                       &l->errors,  &l->multipliers, &l->lengths};
    for (size_t k = 0; k < FM_LOSS_ARRAYS; k++) *arrays[k] = memory + k * fm_array_stride(n_rows);
    const double limit = options->squared ? DBL_MAX : 1;
    fm_row_totals totals = {0};
    for (size_t i = 0; i < n_rows; i++) {
        const size_t at = first + fm_index(order, i);
        const double target = p->targets[at], cost = p->costs[at], coef = p->coef[at];
        l->targets[i] = l->errors[i] = target;
        l->costs[i] = cost;
        l->lower[i] = -limit * (!options->classifies | (target < 0));
        l->upper[i] = limit * (!options->classifies | (target > 0));
        if (coef != 0 && cost != 0)
            l->multipliers[i] = fm_clip(coef / cost, l->lower[i], l->upper[i]);
        l->lengths[i] = options->row_lengths[fm_index(p->rows, at)];
        totals.longest_row = FM_MAX(totals.longest_row, l->lengths[i]);
        totals.target_size += fabs(target);
        totals.cost += cost;
    }
    return totals;
}

void fm_losses_subtract_scores(const fm_losses *l, double intercept) {
    for (size_t i = 0; i < l->n_rows; i++)
        l->errors[i] = l->targets[i] - (l->errors[i] + intercept);
}

void fm_losses_write(const fm_losses *l, const fm_linear_problem *p, size_t first,
                     const int32_t *order) {
    const double intercept = p->weights[p->options->X.n_cols];
    for (size_t i = 0; i < l->n_rows; i++) {
        const size_t at = first + fm_index(order, i);
        p->coef[at] = l->costs[i] * l->multipliers[i];
        if (p->scores) p->scores[at] = l->targets[i] - l->errors[i] - intercept;
    }
}

double fm_kkt_violation(const fm_losses *l) {
    double worst = 0;
    for (size_t i = 0; i < l->n_rows; i++) {
        double a = l->multipliers[i], error = l->errors[i], counts = l->costs[i] > 0;
        double too_low = (error - (a >= 0 ? l->epsilon : -l->epsilon)) * (a < l->upper[i]);
        double too_high = ((a > 0 ? l->epsilon : -l->epsilon) - error) * (a > l->lower[i]);
        worst = FM_MAX(worst, counts * FM_MAX(too_low, too_high));
    }
    return 2 * worst;
}
