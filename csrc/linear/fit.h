/* The state that the linear solvers share, and its duality gap. */
#ifndef FM_FIT_H
#define FM_FIT_H

#include "../runtime/arena.h"
#include "../linalg/vectors.h"
#include "linear.h"
#include "losses.h"

typedef struct {
    fm_arena arena;
    fm_linear_problem *problem;
    const fm_linear_options *options;
    size_t n_rows, n_cols, n_threads;
    double *w; /* the problem's weights: w[n_cols] is the intercept */
    fm_losses losses;
    fm_loss_sums sums;
    double target_scale, total_cost, longest_row;
    size_t cursor; /* of the pass under way */
} fm_fit;

/* Allocates a solver's state of `size` bytes, which starts with an fm_fit. NULL if memory is short.
 */
void *fm_fit_new(fm_linear_problem *problem, size_t size, size_t n_threads);
/* Returns the state, or frees it and returns NULL if one of its allocations has failed. */
void *fm_fit_or_null(fm_fit *fit);
/* Writes the problem's outputs and frees the state. */
void fm_fit_finish(void *fit);

/* Passes over rows of X. Each call does a bounded piece and returns true after the last. A pass
 * that runs out of memory shows in the arena. */
bool fm_fit_dots(fm_fit *fit, const int32_t *rows, size_t count, const double *w, double *dots);
bool fm_fit_add(fm_fit *fit, const int32_t *rows, size_t count, const double *factors, double *sum);
/* A pass that computes the errors afresh from the weights. */
bool fm_fit_errors(fm_fit *fit);

/* Sets `sums` and the problem's objective, gap and distance, given `pull`, the sum of the rows
 * times their dual coefficients. Returns the part of the gap that is due to w and b not being
 * the best for those coefficients. */
double fm_fit_measure(fm_fit *fit, const double *pull);

FM_INLINE double fm_squared_norm(const fm_fit *fit, size_t i) {
    const double length = fit->options->row_lengths[fm_index(fit->problem->rows, i)];
    return length * length;
}

FM_INLINE bool fm_has_free_intercept(const fm_linear_options *options) {
    return options->fit_intercept && options->intercept_penalty == 0;
}

FM_INLINE bool fm_is_free(const fm_losses *l, size_t i) {
    double a = l->multipliers[i];
    return (a > l->lower[i]) & (a < l->upper[i]) & ((a != 0) | (l->epsilon == 0)) &
           (l->costs[i] > 0);
}

#endif
