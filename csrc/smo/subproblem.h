/* The inner solver, which optimises a working set with all else held still. */
#ifndef FM_SMO_SUBPROBLEM_H
#define FM_SMO_SUBPROBLEM_H

#include "../runtime/arena.h"
#include "../simd/subproblem.h"

/* SMO gets this many before a Newton step. A well-conditioned set needs about one. */
enum { FM_ITERATIONS_PER_MEMBER = 10 };

/* With all its arrays, for at most `capacity` variables. Lack of memory shows in the arena. */
fm_subproblem fm_subproblem_new(fm_arena *arena, size_t capacity);

/* Moves `beta` within its bounds, keeping each group's sum, until the KKT violation is at most
 * `tol`, `max_iter` pairs have moved or the work, in kernel values read, is used up. Spoils
 * `gradient`. Returns false if memory is short. */
bool fm_optimise_subproblem(fm_subproblem *p, double work);

/* Returns K moves, in `changes`. */
const double *fm_block_times(const fm_subproblem *p, const double *moves);

#endif
