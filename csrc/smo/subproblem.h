/* The inner solver, which optimises a working set with all else held still. */
#ifndef FM_SUBPROBLEM_H
#define FM_SUBPROBLEM_H

#include "../runtime/arena.h"

enum { FM_MAX_WORKING_SET = 2048, FM_MAX_GROUPS = 2 };
/* SMO gets this many before a Newton step. A well-conditioned set needs about one. */
enum { FM_ITERATIONS_PER_MEMBER = 10 };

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

    /* Working memory, which would not fit on a small stack. */
    double *earlier, *moves, *changes, *weights, *pair_state;
    const void **rows;
} fm_subproblem;

/* With all its arrays, for at most `capacity` variables. Lack of memory shows in the arena. */
fm_subproblem fm_subproblem_new(fm_arena *arena, size_t capacity);

FM_INLINE bool fm_is_free_member(const fm_subproblem *p, size_t i) {
    return (p->lower[i] < p->beta[i]) & (p->beta[i] < p->upper[i]);
}

/* Moves `beta` within its bounds, keeping each group's sum, until the KKT violation is at most
 * `tol`, `max_iter` pairs have moved or the work, in kernel values read, is used up. Spoils
 * `gradient`. Returns false if memory is short. */
bool fm_optimise_subproblem(fm_subproblem *p, double work);

/* Returns K moves, in `changes`. */
const double *fm_block_times(const fm_subproblem *p, const double *moves);

/* newton.c. Moves the free variables towards their optimum, which an indefinite kernel may turn
 * into a move for the worse. Returns false if memory is short. */
bool fm_newton_on_free(fm_subproblem *p);
/* At most, in the unit of `work`. */
double fm_newton_cost(size_t n_free);

#endif
