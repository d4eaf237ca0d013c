/* Speeds L1 descent along its slow directions, which the last few sweeps have in common. */
#ifndef FM_L1_EXTRAPOLATION_H
#define FM_L1_EXTRAPOLATION_H

#include "fit.h"

enum { FM_PAST_SWEEPS = 4 };

/* A point of the descent: the weights in the order of `used`, and the rows' errors. */
typedef struct {
    double *weights, *errors;
} fm_l1_point;

typedef struct {
    fm_fit *fit;
    /* The coordinates whose weight has ever been other than zero. */
    int32_t *used;
    bool *is_used;
    size_t n_used, n_sweeps;
    fm_l1_point past[FM_PAST_SWEEPS], trial;
} fm_extrapolation;

/* Lack of memory shows in the fit's arena. */
void fm_extrapolation_init(fm_extrapolation *extrapolation, fm_fit *fit);

FM_INLINE void fm_note_use(fm_extrapolation *s, size_t j) {
    if (!s->is_used[j]) s->used[s->n_used++] = (int32_t)j;
    s->is_used[j] = true;
}

/* Ends a sweep with a move to the best point in the span of the last few, if that is any better.
 * Returns whether it was. */
bool fm_extrapolate(fm_extrapolation *extrapolation);

/* The squared hinge is this squared. */
FM_INLINE double fm_slack(const fm_losses *l, size_t i, double error) {
    return fm_clip(error, l->lower[i], l->upper[i]);
}

#endif
