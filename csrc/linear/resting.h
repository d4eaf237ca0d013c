/* When Newton's method rests the rows that lie far from any kink of their loss, and wakes them. The
 * loss of a resting row is linear, so its score need not be followed. How far the scores have moved
 * is judged from the rows that are awake, which may be wrong: no fit ends before a review. */
#ifndef FM_RESTING_H
#define FM_RESTING_H

#include "linear.h"

typedef struct {
    bool is_allowed, is_stale; /* the latter if resting rows have missed a step */
    size_t n_rows, n_resting;
    double reach;     /* the least distance of a resting row from a kink, at the last review */
    double travelled; /* by the scores since then */
    double pace;      /* their recent move in a step */
    double caution;   /* a factor of the reach */
} fm_resting;

fm_resting fm_resting_new(const fm_linear_problem *problem);
/* Notes a step that would change a score by up to `move`. Returns false if that is too far to take
 * while rows rest. */
bool fm_resting_allows(fm_resting *resting, double move);
bool fm_resting_needs_review(const fm_resting *resting);
double fm_resting_next_reach(const fm_resting *resting);
void fm_resting_note_review(fm_resting *resting, size_t n_resting);

#endif
