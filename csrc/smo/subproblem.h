/* The contract of the inner solver, which optimises a working set with all else held still. */
#ifndef FM_SUBPROBLEM_H
#define FM_SUBPROBLEM_H

#include "../runtime/common.h"

enum { FM_MAX_WORKING_SET = 2048, FM_MAX_GROUPS = 2 };

/* Moves `beta` within its bounds, keeping each group's sum, until the KKT violation is at most
 * `tol` or `max_iter` pairs have moved. */
typedef struct {
    size_t size;
    const void *kernel; /* (size, stride), finite up to a whole number of vectors */
    size_t stride;
    double *beta;
    const double *lower, *upper;
    const double *gradient; /* less a constant for each group, so that it is of the size of `gap` */
    const uint8_t *groups;
    size_t n_groups;
    double gap, tol;
    int64_t max_iter;
    int64_t iterations; /* out */
    double gain;        /* out: how far the objective fell */
} fm_subproblem;

#endif
