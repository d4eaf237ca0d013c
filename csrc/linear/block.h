/* A block of rows: all that Newton's method keeps for each row, and the sums that it needs of them.
 *
 * A row's dual coefficient is c = cost * multiplier, and z is the row with a 1 appended, so vectors
 * over the features have the intercept's entry last. Sums that are vectors or matrices are added
 * to what the caller passes. `dual_weights` alone has no entry for the intercept. */
#ifndef FM_LINEAR_BLOCK_H
#define FM_LINEAR_BLOCK_H

#include "gram.h"
#include "row_losses.h"

typedef struct {
    const fm_linear_problem *problem;
    size_t first, n_threads;
    const int32_t *order; /* as fm_losses_init takes it */
    const int32_t *rows;  /* of X, in that order; NULL for those from `first` on */
    fm_losses losses;
    fm_row_totals totals;
    fm_smoothing smoothing;
    double *offsets, *gains;
    double *changes; /* of the scores, along the direction */
    double *scratch;
    bool *is_free, *was_free; /* now, and when the free rows were last listed */

    /* Rows of X with a factor each: the changes of c, or the rows of the Hessian. */
    int32_t *listed;
    double *factors;
    size_t n_listed, n_in_gram;
    bool lacked_memory; /* stays set: a sum is incomplete */
} fm_row_block;

typedef struct {
    double slope, curvature;
} fm_derivatives;

/* A row is free where its smoothed loss is curved. */
typedef struct {
    size_t n_free, n_switched;
} fm_free_counts;

/* The block is rows [first, first + n_rows) of the problem, with the errors of zero weights. It
 * borrows the problem and `memory`, which is fm_block_size(n_rows) doubles, all zero. */
size_t fm_block_size(size_t n_rows);
void fm_block_init(fm_row_block *block, double *memory, const fm_linear_problem *problem,
                   size_t first, size_t n_rows, size_t n_threads);

/* errors = targets - Z w. */
void fm_block_set_weights(fm_row_block *block, const double *w);
/* dual_weights += X'c. */
void fm_block_add_dual_weights(fm_row_block *block, double *dual_weights);
fm_loss_sums fm_block_sum_losses(const fm_row_block *block);

/* Smooths the loss around the present multipliers, and takes the best ones for the result. A finite
 * `max_curvature` gives each row its own sigma, so that cost * gain * |x|^2 is at most that.
 * dual_weights += the change of X'c. Returns the sum of c. */
double fm_block_smooth(fm_row_block *block, double inverse_sigma, double max_curvature,
                       double *dual_weights);

/* The line w + step * direction, and the smoothed loss along it. */
void fm_block_set_direction(fm_row_block *block, const double *direction);
fm_derivatives fm_block_derivatives(const fm_row_block *block, double step);
/* Moves there and takes the best multipliers. dual_weights += the change of X'c. */
void fm_block_move(fm_row_block *block, double step, double *dual_weights);

/* Lists the free rows, or only those that have switched since the last call, for the three sums
 * below. The list lasts until one of the functions above takes `dual_weights`. A row's factor h is
 * its cost, negated if it is no longer free, times its gain if it has its own. A common gain is
 * left to the caller, so that a Gram matrix outlasts it. */
fm_free_counts fm_block_list_free(fm_row_block *block, bool only_switched);
/* gram += sum h z z', about `budget` multiply-adds a call. Returns true once all rows are in. */
bool fm_block_add_gram(fm_row_block *block, const fm_gram *gram, double budget);
/* diagonal += that of sum h z z', or with `only_intercept` its last entry alone. */
void fm_block_add_diagonal(const fm_row_block *block, bool only_intercept, double *diagonal);
/* product += sum h z (z . vector). */
void fm_block_add_product(fm_row_block *block, const double *vector, double *product);

#endif
