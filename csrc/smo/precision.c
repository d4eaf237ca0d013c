/* Makes a solution found in float32 right in float64. Scores whose error could hide a violation
 * are recomputed in float64; the small moves that follow add next to no error. */
#include <math.h>
#include <string.h>

#include "state.h"

/* A score whose error is below this share of the tolerance counts as exact. */
#define EXACT_SHARE 0.04

double fm_smo_score_error(const smo_state *s, size_t row) {
    return s->error_per_move * sqrt(s->travel - s->verified_at[row]);
}

static void recompute_in_float64(smo_state *s, const int32_t *targets, size_t n_targets) {
    s->changes.count = 0;
    for (size_t row = 0; row < s->n_rows; row++)
        if (weight_of(s, row) != 0) fm_append_row(&s->changes, (int32_t)row, weight_of(s, row));
    for (size_t t = 0; t < n_targets; t++) s->problem->scores[targets[t]] = 0;
    fm_source_update(&s->source, FM_FLOAT64, targets, n_targets, s->changes);
}

/* Queues the active rows that are in doubt, and returns false if there is none. */
bool fm_smo_start_verifying(smo_state *s) {
    const double tol = s->problem->tol;
    if (s->source.dtype == FM_FLOAT64) return false;
    extremes worst = fm_smo_extremes(s, true), seen = fm_smo_extremes(s, false);
    for (size_t i = 0; i < s->n_active; i++) {
        size_t row = (size_t)s->active[i];
        double error = fm_smo_score_error(s, row);
        bool in_doubt = false;
        for (size_t v = row; v < s->n_variables; v += s->n_rows) in_doubt |= violates(s, &seen, row, v, error);
        /* Free variables fix the intercept, so they are checked in float64 at least once. */
        bool is_due = worst.gap > tol ? error > EXACT_SHARE * tol : s->n_verifications == 0;
        if (!in_doubt || !is_due) continue;
        s->unverified_scores[s->n_verifying] = s->problem->scores[row];
        s->targets[s->n_verifying++] = (int32_t)row;
    }
    if (!s->n_verifying) return false;
    s->n_verifications++;
    recompute_in_float64(s, s->targets, s->n_verifying);
    return true;
}

/* Widens the error bound if any error that it has just seen came near to it. */
void fm_smo_end_verifying(smo_state *s) {
    double widening = 1;
    for (size_t t = 0; t < s->n_verifying; t++) {
        size_t row = (size_t)s->targets[t];
        double bound = fm_smo_score_error(s, row);
        double error = fabs(s->problem->scores[row] - s->unverified_scores[t]);
        if (bound > 0) widening = FM_MAX(widening, 2 * error / bound);
        s->verified_at[row] = s->travel;
    }
    s->error_per_move *= widening;
    s->n_verifying = 0;
}

void fm_smo_restart_in_float64(smo_state *s) {
    s->level = s->snapshots_used = 0;
    s->error_per_move = 0;
    memset(s->depths, 0, s->n_rows);
    fm_smo_activate(s, FM_FLOAT64);
    recompute_in_float64(s, s->active, s->n_active);
}
