/* The state of coordinate descent with an L1 penalty, shared by its two files. */
#ifndef FM_L1_STATE_H
#define FM_L1_STATE_H

#include "descent.h"

enum { FM_PAST_SWEEPS = 4 };

/* A point of the descent: the weights in the order of `used`, and the rows' errors. */
typedef struct {
    double *weights, *errors;
} l1_point;

typedef struct {
    fm_descent descent;
    double *pull, *coefficients;
    bool is_measuring, has_leapt;

    /* The coordinates whose weight has ever been other than zero. */
    int32_t *used;
    bool *is_used;
    size_t n_used, n_sweeps;
    l1_point past[FM_PAST_SWEEPS], trial;
} l1_state;

FM_INLINE double slack_of(const fm_losses *l, size_t i, double error) {
    return fm_clip(error, l->lower[i], l->upper[i]);
}

FM_INLINE double penalty_on(const fm_fit *fit, size_t j) {
    return j < fit->n_cols ? 1 : __builtin_sqrt(fit->options->intercept_penalty);
}

/* Ends a sweep with a leap to the best point in the span of the last few, if that is any better. */
void fm_l1_extrapolate(fm_descent *descent);

#endif
