/* The state that the coordinate methods share, and their passes over all the rows. */
#ifndef FM_FIT_H
#define FM_FIT_H

#include "../runtime/arena.h"
#include "../linalg/vectors.h"
#include "objective.h"
#include "row_losses.h"

/* Problems that take turns on the same rows do so in chunks that fit a core's cache. */
enum { FM_CHUNK_BYTES = 200000 };

typedef struct {
    fm_arena arena;
    fm_linear_problem *problem;
    const fm_linear_options *options;
    size_t n_rows, n_cols, n_threads;
    double *w; /* the problem's weights: w[n_cols] is the intercept */
    fm_losses losses;
    fm_row_totals totals;
    size_t cursor; /* of the pass under way */
    bool is_in_team;
} fm_fit;

/* Allocates a state of `size` bytes, which starts with an fm_fit. NULL if memory is short. */
void *fm_fit_new(fm_linear_problem *problem, size_t size, size_t n_threads);
/* Returns the state, or frees it and returns NULL if one of its allocations has failed. */
void *fm_fit_or_null(fm_fit *fit);
/* Writes the problem's outputs and frees the state. */
void fm_fit_finish(void *fit);

/* sum += X' factors, and errors = targets - X w - b. Each call does a bounded piece and returns
 * true after the last. A pass that runs out of memory shows in the arena. */
bool fm_fit_add(fm_fit *fit, const double *factors, double *sum);
bool fm_fit_errors(fm_fit *fit);

/* Sets the problem's objective, gap and distance. */
void fm_fit_measure(fm_fit *fit, const double *dual_weights);

FM_INLINE double fm_squared_norm(const fm_fit *fit, size_t i) {
    const double length = fit->options->row_lengths[fm_index(fit->problem->rows, i)];
    return length * length;
}

#endif
