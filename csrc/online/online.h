/* Trains linear units by stochastic gradient descent, epoch by epoch. Each unit stops
 * on its own, and its result does not depend on which others share its problem. */
#ifndef FM_ONLINE_H
#define FM_ONLINE_H

#include "../runtime/schedule.h"
#include "../simd/learner.h"
#include "columns.h"

typedef enum {
    FM_NO_AVERAGE,
    FM_AVERAGE_ALL,   /* publish the mean of all iterates */
    FM_AVERAGE_EPOCH, /* that of the last epoch's; and halve the rate when its loss rises */
} fm_averaging;

typedef struct {
    fm_row_loss loss;
    fm_examples examples;
    /* Where progress is measured after each epoch. NULL takes the loss met during the epoch. */
    const fm_examples *evaluated;
    size_t n_units, batch_size;
    bool shuffle, keeps_best, records_path, records_updates;
    uint64_t seed;
    double rate, clock, power, l2, l1; /* see fm_learner */
    bool l1_on_zeros;
    double intercept_step; /* as a share of the step of a feature of value 1; 0 for no intercept */
    fm_averaging averaging;
    double n_averaged;     /* iterates in `sums` on entry */
    uint64_t n_unaveraged; /* rows to learn before FM_AVERAGE_ALL begins */

    /* A unit stops after `patience` epochs that do not lower its loss by tol * its loss_scale, or
     * after a perceptron epoch with no mistake. A negative `tol` runs all max_iter epochs. */
    int64_t max_iter, patience;
    double tol;
    /* Without `evaluated`: a unit that has stalled goes on, for up to `patience` more epochs, until
     * one ends on weights whose loss is no more than that met during it. */
    bool ends_well;
    /* Progress is a fall by tol, in one epoch, below the best so far; and without `evaluated` it is
     * that of the loss plus the penalty. */
    bool tracks_objective;
    /* A unit that stalls goes on at a fifth of its rate. It must have a problem to itself. */
    bool slows_down;
    double divergence; /* it has diverged once its loss is this many times its loss_scale */
} fm_online_options;

/* The vectors hold n_cols weights, the intercept and the centre weight. */
typedef struct {
    int32_t target;
    double class_weights[2], loss_scale;
    double *current; /* in and out: the last iterate */
    double *sums;    /* in and out, with FM_AVERAGE_ALL */
    double *result;  /* out: the weights to publish; may be `current` if they are the same */

    fm_status status;
    int64_t n_epochs;
    /* Out, for the caller to free: for each epoch the loss, the mistakes and, with records_path,
     * the published vector. */
    double *history;
    /* Likewise, with records_updates: for each row or batch that changed the published vector, the
     * rows learnt so far, the last one's number and that vector. */
    double *updates;
    size_t n_updates;
} fm_online_unit;

typedef struct {
    fm_problem base; /* `iterations` counts epochs, and `distance` is the largest scaled loss */
    const fm_online_options *options;
    fm_online_unit *units;
    size_t n_units;
    fm_drift drift; /* out */
} fm_online_problem;

extern const fm_solver fm_online_solver;

/* The share of values that are not zero, in evenly spaced rows of X. */
double fm_density(const fm_matrix *X);

FM_INLINE size_t fm_history_width(const fm_online_options *options) {
    return options->records_path ? options->examples.X.n_cols + 4 : 2;
}

#endif
