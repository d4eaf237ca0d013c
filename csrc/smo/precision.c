/* Makes a solution found in float32 right in float64. Scores whose error could hide a violation
 * are recomputed in float64; the small moves that follow add next to no error. */
#include <math.h>
#include <string.h>

#include "state.h"

/* Up to this share of the tolerance, lowering the target by an error costs less than recomputing.
 */
#define TOLERATED_SHARE 0.3
/* This many rows measure the error well enough to bound it, at a multiple of the worst of them. */
#define SAMPLE_ROWS 128
#define MEASURED_MARGIN 4
/* Equal kernel values round alike, and so do their sums. Such errors do not cancel, so this many
 * rows of each group are measured even if the bound leaves none in doubt. */
#define GROUP_SAMPLE_ROWS 8
/* Float32 is given up after this many verifications, or this many slow rounds that may have
 * been fitting rounding errors of more than this many tolerances. */
#define MAX_VERIFICATIONS 60
#define MAX_IMPRECISE_ROUNDS 6
#define IMPRECISE_TOLERANCES 50

double fm_smo_typical_error(const smo_state *s) {
    return s->error_per_move * sqrt(s->squared_moves);
}

bool fm_smo_needs_float64(smo_state *s) {
    if (s->scorer.dtype == FM_FLOAT64) return false;
    const fm_smo_problem *p = s->problem;
    s->n_imprecise_rounds +=
        s->was_slow &&
        fm_smo_typical_error(s) > FM_MAX(p->base.distance, IMPRECISE_TOLERANCES * p->tol);
    return s->n_verifications > MAX_VERIFICATIONS || s->n_imprecise_rounds > MAX_IMPRECISE_ROUNDS;
}

static void recompute_in_float64(smo_state *s, const int32_t *targets, size_t n_targets) {
    s->changes.count = 0;
    for (size_t row = 0; row < s->n_rows; row++) {
        double weights[FM_MAX_FOLDS];
        FOR_FOLDS(s) weights[k] = weight_of(s, p, row);
        fm_smo_note_change(s, row, weights);
    }
    FOR_FOLDS(s)
        for (size_t t = 0; t < n_targets; t++) p->scores[targets[t]] = 0;
    fm_scorer_update(&s->scorer, FM_FLOAT64, targets, n_targets, s->changes);
}

void fm_smo_sample_rows(smo_state *s, const int32_t *rows, size_t count) {
    for (size_t i = 0; i < count; i += fm_ceil_div(count, GROUP_SAMPLE_ROWS))
        s->is_sampled[rows[i]] = s->has_sample = true;
}

/* Queues the active rows that are in doubt, or lowers the target. Returns false if neither is due.
 */
bool fm_smo_start_verifying(smo_state *s) {
    const double tol = s->tol;
    if (s->scorer.dtype == FM_FLOAT64) return false;
    const bool is_first = s->n_verifications == 0;
    FOR_FOLDS(s)
        for (size_t row = 0; row < s->n_rows; row++)
            s->largest_weight = FM_MAX(s->largest_weight, fabs(weight_of(s, p, row)));
    if (is_first) fm_smo_sample_rows(s, s->active, s->n_active);
    /* The groups that come back wait for each other, since every verification reads all sources. */
    const bool takes_sample = s->has_sample && (is_first || s->depth == 0);
    if (!takes_sample && fm_smo_worst_gap(s) <= tol) return false;
    s->has_sample &= !takes_sample;
    double largest_tolerated = 0;
    for (size_t i = 0; i < s->n_active; i++) {
        size_t row = (size_t)s->active[i];
        double error = fm_smo_score_error(s, row);
        bool in_doubt = violates(s, row, 2 * error); /* its partner may be as far off */
        const bool is_sampled = takes_sample && s->is_sampled[row];
        s->is_sampled[row] &= !takes_sample;
        if (is_sampled || (in_doubt && (is_first || error > TOLERATED_SHARE * tol)))
            s->targets[s->n_verifying++] = (int32_t)row;
        else if (in_doubt) largest_tolerated = FM_MAX(largest_tolerated, error);
    }
    if (!s->n_verifying) {
        s->target = FM_MIN(s->target, tol - 2.1 * largest_tolerated);
        return s->problem->base.distance > s->target;
    }
    if (is_first && s->n_verifying > SAMPLE_ROWS) {
        for (size_t t = 0; t < SAMPLE_ROWS; t++)
            s->targets[t] = s->targets[t * s->n_verifying / SAMPLE_ROWS];
        s->n_verifying = SAMPLE_ROWS;
    }
    FOR_FOLDS(s)
        for (size_t t = 0; t < s->n_verifying; t++)
            s->unverified_scores[t * s->n_folds + k] = p->scores[s->targets[t]];
    s->n_verifications++;
    recompute_in_float64(s, s->targets, s->n_verifying);
    return true;
}

/* Fits the error bound to the errors just seen. Only the first, large sample may narrow it. */
void fm_smo_end_verifying(smo_state *s) {
    double widening = s->n_verifications == 1 && s->n_verifying >= SAMPLE_ROWS ? 1.0 / 32 : 1;
    for (size_t t = 0; t < s->n_verifying; t++) {
        size_t row = (size_t)s->targets[t];
        double bound = fm_smo_score_error(s, row);
        double error = 0;
        FOR_FOLDS(s)
            error = fmax(error, fabs(p->scores[row] - s->unverified_scores[t * s->n_folds + k]));
        if (bound > 0)
            widening =
                FM_MAX(widening, (s->n_verifications == 1 ? MEASURED_MARGIN : 2) * error / bound);
        s->squared_moves_when_verified[row] = s->squared_moves;
    }
    s->error_per_move *= widening;
    s->n_verifying = 0;
}

void fm_smo_abandon_verifying(smo_state *s) {
    if (!fm_scorer_busy(&s->scorer)) return;
    FOR_FOLDS(s)
        for (size_t t = 0; t < s->n_verifying; t++)
            p->scores[s->targets[t]] = s->unverified_scores[t * s->n_folds + k];
}

void fm_smo_restart_in_float64(smo_state *s) {
    s->depth = s->snapshots_used = s->n_lagging = 0;
    s->error_per_move = 0;
    memset(s->row_depths, 0, s->n_rows);
    fm_smo_activate(s, FM_FLOAT64);
    recompute_in_float64(s, s->active, s->n_active);
}
