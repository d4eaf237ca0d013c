/* The losses of a range of a problem's rows: read from the problem, and written back to it. */
#ifndef FM_ROW_LOSSES_H
#define FM_ROW_LOSSES_H

#include "../simd/losses.h"
#include "linear.h"

enum { FM_LOSS_ARRAYS = 7 };

typedef struct {
    double target_size, cost; /* sums of |target| and of the costs */
    double longest_row;
} fm_row_totals;

/* The doubles of one array. The spare line keeps the arrays in different sets of the cache. */
FM_INLINE size_t fm_array_stride(size_t n_rows) { return fm_round_up(n_rows, FM_LOSS_PADDING) + 8; }

FM_INLINE double fm_softness(const fm_linear_options *options) {
    return options->squared ? 0.5 : 0;
}

/* Takes rows [first, first + n_rows), with the errors of zero weights. `memory` is FM_LOSS_ARRAYS
 * arrays of zeros. Unless `order` is NULL, row first + order[i] comes i-th. */
fm_row_totals fm_losses_init(fm_losses *losses, double *memory, const fm_linear_problem *problem,
                             size_t first, size_t n_rows, const int32_t *order);
/* Turns errors that hold x . w into target - x . w - intercept. */
void fm_losses_subtract_scores(const fm_losses *losses, double intercept);
/* Writes those rows' dual coefficients, and their scores if the problem wants them. */
void fm_losses_write(const fm_losses *losses, const fm_linear_problem *problem, size_t first,
                     const int32_t *order);

/* As the kernel machines define it: twice the largest distance of an error from those that its
 * multiplier fits. */
double fm_kkt_violation(const fm_losses *losses);

#endif
