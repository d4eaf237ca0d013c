/* Brings a learner's lazily kept weights up to date. */
#include "learner.h"

void fm_learner_flush(fm_learner *learner) {
    const fm_units units = learner->units;
    learner->flushed_scale_sum += learner->flushed_scale * learner->scale_sum;
    learner->flushed_scale *= learner->scale;
    if (learner->scale == 1 && !learner->l1_paid && !learner->lags) return;
    size_t n_cols = learner->examples->X.n_cols;
    size_t count =
        units.feature_stride > 1 ? n_cols * units.feature_stride : units.count * units.unit_stride;
    if (learner->l1_paid) fm_pay_l1(learner, 0, count);
    for (size_t at = 0; at < count; at++) {
        if (learner->lags) learner->lags[at] -= learner->scale_sum * units.weights[at];
        units.weights[at] *= learner->scale;
    }
    learner->scale = 1;
    learner->scale_sum = 0;
}
