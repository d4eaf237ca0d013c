/* A group of linear units that learn from the same rows, as the vector code sees it. */
#ifndef FM_LEARNER_H
#define FM_LEARNER_H

#include "../runtime/matrix.h"
#include "../runtime/units.h"

typedef enum {
    FM_PERCEPTRON_RULE, /* step = rate * target, if target * output <= 0 */
    FM_DELTA_RULE,      /* step = rate * (target - output) */
} fm_rule;

/* The perceptron rule takes `labels`: a unit's target is 1 for its class and -1 for the others. */
typedef struct {
    fm_matrix X;
    const int32_t *labels;
    const double *targets; /* (n_rows, n_targets), for the delta rule */
    size_t n_targets;
    const double *weights;   /* may be NULL */
    const double *max_rates; /* may be NULL: the rate that would just fit each row */

    /* Rows are centred on a vector m without being made dense. The unit's weights are then
     * w - centre_weight * m, and centre_dots holds x . m for each row. May be NULL. */
    const double *centre_dots;
    double centre_norm; /* m . m */
} fm_examples;

typedef struct {
    double intercept, centre_weight;
    double intercept_lag, centre_lag; /* see `lags` */
    double published_intercept, published_centre_weight;
    double rate, class_weights[2]; /* for targets of -1 and 1 */
    int32_t target;                /* its class, or its column of the targets */
    double loss, mistakes;         /* weighted mistakes or squared errors; plain mistakes */
} fm_unit;

typedef struct {
    fm_rule rule;
    const fm_examples *examples;
    int32_t *order;
    uint64_t *seed;        /* shuffles the order, or is NULL */
    double intercept_step; /* as a share of the step of a feature of value 1 */
    fm_units units;
    size_t n_fit_units; /* in all the groups: it may choose a loop, as threads do not change it */
    fm_unit *states;
    double *dots;
    double mistake_rate; /* of a lone unit, in the last call */
    double *steps;       /* (batch_size, count) if steps wait for the end of a batch, else NULL */
    size_t batch_start;

    /* Weight decay costs nothing per row: the true weights are `scale` times the stored ones. */
    double scale, decay;

    /* The L1 penalty falls due when a feature next appears (Tsuruoka, Tsujii and Ananiadou, 2009).
     * `l1_paid` is laid out as the weights, or NULL. */
    double l1_step, l1_owed;
    double *l1_paid;

    /* Averaging is lazy too: the sum of all iterates is scale_sum * stored - lags. */
    double scale_sum, n_averaged;
    double *lags; /* laid out as the weights, or NULL */

    fm_units published; /* what evaluate_rows scores: the weights that a user would get */
} fm_learner;

/* Whether narrow_rows.h takes the rows. Longer ones need the two running sums of unit_dots. */
FM_INLINE bool fm_is_narrow(const fm_matrix *X) { return !fm_is_sparse(X) && X->n_cols <= 128; }

FM_INLINE void fm_count_iterate(fm_learner *learner) {
    learner->scale_sum += learner->scale;
    learner->n_averaged++;
}

/* Applies the outstanding L1 penalty to one weight, stopping at 0. */
FM_INLINE void fm_pay_l1(const fm_learner *learner, size_t at) {
    double *weight = &learner->units.weights[at], *paid = &learner->l1_paid[at];
    double before = *weight * learner->scale, after = before;
    if (before > 0) after = FM_MAX(0, before - (learner->l1_owed + *paid));
    if (before < 0) after = FM_MIN(0, before + (learner->l1_owed - *paid));
    if (after == before) return;
    *paid += after - before;
    if (learner->lags) learner->lags[at] += learner->scale_sum * (after - before) / learner->scale;
    *weight = after / learner->scale;
}

/* Pays all penalties and resets `scale` and `scale_sum`, so that the weights are as stored and
 * the sum of the iterates is -lags. */
void fm_learner_flush(fm_learner *learner);

#endif
