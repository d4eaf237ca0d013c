/* A group of linear units that learn from the same rows, as the vector code sees it. */
#ifndef FM_LEARNER_H
#define FM_LEARNER_H

#include "../runtime/matrix.h"
#include "../runtime/units.h"

/* A step is the rate times the loss's downward slope. With target t and output o: */
typedef enum {
    FM_MISTAKES,      /* the perceptron rule: 1 if t o <= 0, with the slope of a hinge */
    FM_HINGE,         /* max(0, margin - t o) */
    FM_SQUARED_ERROR, /* the delta rule: (t - o)^2, with half its slope */
    FM_LOG_LOSS,      /* log(1 + exp(-t o)) */
    FM_SHORTFALL,     /* a function of the excess 1 - t o */
    FM_DISTANCE,      /* a function of the excess |t - o| - margin */
} fm_loss_kind;

/* A function of an excess e > 0 has the slope min(curvature e, max_slope). One that is `aggressive`
 * is e itself, and takes the step that would remove e, up to that of max_slope. */
typedef struct {
    fm_loss_kind kind;
    double margin, curvature, max_slope;
    bool aggressive;
    bool counts_alike; /* in the sum of the losses, every row that has a weight counts once */
    bool is_unwatched; /* the value of FM_LOG_LOSS is not needed, and is left at 0 */
} fm_row_loss;

/* With `labels`, a unit's target is 1 for its class and -1 for the others. */
typedef struct {
    fm_matrix X;
    const int32_t *labels;
    const double *targets; /* (n_rows, n_targets), if there are no labels */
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
    double loss, mistakes;         /* the weighted loss; the steps of FM_MISTAKES or FM_HINGE */
} fm_unit;

typedef struct {
    fm_row_loss loss;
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

    /* A row's rate is its unit's times its pace, clock^-power. The clock counts rows. */
    double clock, power;
    double *paces; /* room for those of one call, or NULL if the power is 0 */

    /* Weight decay costs nothing per row: the true weights are `scale` times the stored ones.
     * The units of a penalised learner share one rate. */
    double scale, l2;

    /* The L1 penalty falls due when a feature next appears (Tsuruoka, Tsujii and Ananiadou, 2009).
     * `l1_paid` is laid out as the weights, or NULL. */
    double l1, l1_owed;
    bool l1_on_zeros; /* a zero in a dense row counts as an appearance */
    double *l1_paid;

    /* Averaging is lazy too: the sum of all iterates is scale_sum * stored - lags. */
    double scale_sum, n_averaged;
    double *lags; /* laid out as the weights, or NULL */

    /* `scale` and `scale_sum` as they would have been at the last flush, had there been none. */
    double flushed_scale, flushed_scale_sum;

    fm_units published; /* what evaluate_rows scores: the weights that a user would get */
} fm_learner;

/* Whether narrow_rows.h takes the rows. Longer ones need the two running sums of unit_dots. */
FM_INLINE bool fm_is_narrow(const fm_matrix *X) { return !fm_is_sparse(X) && X->n_cols <= 128; }

FM_INLINE void fm_count_iterate(fm_learner *learner) {
    learner->scale_sum += learner->scale;
    learner->n_averaged++;
}

/* Applies the outstanding L1 penalty to `count` adjacent weights, stopping at 0. */
FM_INLINE void fm_pay_l1(const fm_learner *learner, size_t first, size_t count) {
    double *restrict weights = learner->units.weights + first;
    double *restrict paid = learner->l1_paid + first;
    double *restrict lags = learner->lags ? learner->lags + first : NULL;
    const double scale = learner->scale, owed = learner->l1_owed, scale_sum = learner->scale_sum;
    const double to_stored = scale > 0 ? 1 / scale : 0;
    for (size_t k = 0; k < count; k++) {
        const double before = weights[k] * scale, most = owed + paid[k], least = paid[k] - owed;
        const double capped = FM_MIN(before, most), due = FM_MAX(capped, least);
        const double stored = due == before && scale > 0 ? 0 : weights[k] - due * to_stored;
        paid[k] -= due;
        if (lags) lags[k] += scale_sum * (stored - weights[k]);
        weights[k] = stored;
    }
}

/* Pays all penalties and resets `scale` and `scale_sum`, so that the weights are as stored and
 * the sum of the iterates is -lags. */
void fm_learner_flush(fm_learner *learner);

#endif
