/* The solver's state, shared by the files of this folder alone. */
#ifndef FM_ONLINE_STATE_H
#define FM_ONLINE_STATE_H

#include "../runtime/arena.h"
#include "../simd/simd.h"
#include "online.h"

typedef struct {
    fm_online_unit *unit;
    double best_loss, last_loss, loss_at_progress, epoch_loss, epoch_mistakes;
    int64_t epochs_since_progress;
} record;

typedef struct {
    fm_arena arena;
    fm_online_problem *problem;
    const fm_online_options *options;
    const fm_simd *simd;
    fm_learner learner;
    record *records;
    uint64_t seed, n_learnt;
    double *lags; /* the learner gets them when averaging begins */
    size_t n_cols, step_rows, cursor, batch_end;
    enum { LEARNING, APPLYING, EVALUATING } phase;
} online_state;

/* Copies one unit's weights, times `factor`, between any two layouts. */
FM_INLINE void copy_weights(double *to, size_t to_stride, const double *from, size_t from_stride,
                            size_t n, double factor) {
    for (size_t j = 0; j < n; j++) to[j * to_stride] = factor * from[j * from_stride];
}

FM_INLINE double *unit_in(const online_state *s, double *array, size_t u) {
    return array + u * s->learner.units.unit_stride;
}

/* epoch_end.c. After the last row of an epoch is learnt, and after the last is evaluated. */
fm_status fm_online_end_learning(online_state *s);
fm_status fm_online_end_epoch(online_state *s);
bool fm_online_record_updates(online_state *s); /* false if memory ran out */
void fm_online_finish(void *state);

#endif
