/* The dual problem on a working set, with all other variables fixed, as the vector code sees it. */
#ifndef FM_SUBPROBLEM_H
#define FM_SUBPROBLEM_H

#include "../runtime/common.h"

enum { FM_MAX_WORKING_SET = 2048, FM_MAX_GROUPS = 2 };

typedef struct {
    size_t size, n_threads;
    fm_dtype dtype;
    const void *kernel; /* (size, stride), finite up to a whole number of vectors */
    size_t stride;
    double ridge; /* on the diagonal, it outweighs the kernel's rounding */
    double *beta, *lower, *upper;
    double *gradient; /* less a constant for each group, so that it is of the size of `gap` */
    uint8_t *groups;
    size_t n_groups;
    double gap, tol;
    int64_t max_iter;
    int64_t iterations; /* out: pairs moved */
    double gain;        /* out: how far the objective fell */
    double violation;   /* out: what is left of `gap` */

    /* Working memory, which would not fit on a small stack. */
    double *earlier, *moves, *changes, *weights, *pair_state;
    const void **rows;
} fm_subproblem;

FM_INLINE bool fm_is_free_member(const fm_subproblem *p, size_t i) {
    return (p->lower[i] < p->beta[i]) & (p->beta[i] < p->upper[i]);
}

#endif
