/* Newton's method on a working set's free variables. */
#ifndef FM_SMO_NEWTON_H
#define FM_SMO_NEWTON_H

#include "../simd/subproblem.h"

/* Moves the free variables towards their optimum, which an indefinite kernel may turn
 * into a move for the worse. Returns false if memory is short. */
bool fm_newton_on_free(fm_subproblem *p);
/* An upper bound on its work, in kernel values read. */
double fm_newton_cost(size_t n_free);

#endif
