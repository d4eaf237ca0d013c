/* Leaves out of an update the targets that its sources provably cannot matter to. Sources and
 * targets are places in `rows`, along which the cells' numbers never fall. */
#ifndef FM_SKIPPING_H
#define FM_SKIPPING_H

#include "cells.h"

typedef struct {
    const fm_cells *cells;
    const int32_t *rows;
    /* For each cell, a bound on all that its scores have missed. None ever exceeds the budget. */
    double *missed, budget;

    const int32_t *targets;
    size_t *cell_starts, *target_starts; /* (count + 1): among all the rows, and the targets */
    double *bounds, *trial_bounds;       /* (count): of what some sources add to a cell's scores */
    int32_t *near;                       /* the targets that matter */
    size_t n_near;
} fm_skipping;

/* Lack of memory shows in the arena. */
void fm_skipping_init(fm_skipping *skipping, fm_arena *arena, const fm_cells *cells,
                      const int32_t *rows, size_t n_rows, double budget);

/* The targets ascend, and stay borrowed. */
void fm_skipping_aim(fm_skipping *skipping, const int32_t *targets, size_t n_targets);

/* Takes leading sources, in units of `unit`, for as long as they share their near targets, and
 * lists those in `near`. `weights` is (count, n_folds). Returns how many it took. */
size_t fm_skipping_take(fm_skipping *skipping, const int32_t *sources, const double *weights,
                        size_t count, size_t n_folds, size_t unit);

double fm_most_missed(const fm_skipping *skipping);

#endif
