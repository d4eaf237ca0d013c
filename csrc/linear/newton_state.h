/* The Newton solver's state, shared by its own files alone. */
#ifndef FM_NEWTON_STATE_H
#define FM_NEWTON_STATE_H

#include "../runtime/resume.h"
#include "fit.h"
#include "gram.h"

/* A direction that needs more sweeps than this belongs to a problem too ill-conditioned for them.
 */
enum { FM_MAX_L1_SWEEPS = 1000 };

/* Vectors over the features have the intercept's entry last. */
typedef struct {
    fm_fit fit;
    int place, direction_place;
    double sigma, *offsets;
    fm_smoothing smoothing;
    double *pull, *gradient, *direction;
    double *changes; /* of the scores, along the direction */
    double *proposed;

    /* Rows of X with a factor each: whatever the current pass works on. */
    int32_t *listed;
    double *factors;
    size_t n_listed;

    /* The Hessian is that of the penalty plus the sum of gain * cost * x x' over the free rows. */
    uint8_t *is_counted;
    size_t n_free, n_switched, churn;
    bool factorises; /* for good, once conjugate gradients have proved dearer */
    fm_gram gram;
    double *scales, *residual, *conjugate, *product, *dots;
    double *gains;
    double residual_size, residual_goal;
    size_t n_inner, max_inner;

    /* The errors and the pull are kept by updates. This sums the updates' sizes, in units of the
     * scores, since both were last computed afresh. */
    double updated;

    double excess, decrement;
    int n_settled, round_steps;
    double best_distance;
    int64_t best_iteration;
} newton_state;

/* Allocates what fm_newton_direction needs. */
void fm_newton_prepare(newton_state *s);

/* Works towards the direction that minimises the quadratic model; FM_CONVERGED when it is there. */
fm_status fm_newton_direction(newton_state *s);

#endif
