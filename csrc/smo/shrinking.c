/* Sets rows aside that are settled at a bound, and brings them back in reverse order. A row's score
 * is then updated from the change in the weights since it left, not from all of them. */
#include "state.h"

/* A shrinking must set aside at least one active row in this many. */
#define SHARE 5
#define SAMPLE_ROWS 512

void fm_smo_activate(smo_state *s, fm_dtype dtype) {
    s->n_active = 0;
    for (size_t row = 0; row < s->n_rows; row++) {
        s->active[s->n_active] = (int32_t)row;
        s->n_active += s->row_depths[row] == s->depth;
    }
    fm_scorer_activate(&s->scorer, dtype, s->active, s->n_active);
}

static void list_violators(void *context, size_t number, void *scratch) {
    (void)scratch;
    listing *job = context;
    const smo_state *s = job->s;
    const part rows = part_of(s, number);
    size_t count = 0;
    for (size_t i = rows.first; i < rows.end; i++) {
        s->targets[rows.first + count] = s->active[i];
        count += violates(s, (size_t)s->active[i], 0);
    }
    job->counts[number] = count;
}

/* A sample spares most rounds a pass over all the rows. */
static bool may_shrink_enough(const smo_state *s) {
    const size_t stride = s->n_active / SAMPLE_ROWS + 1;
    size_t n_sampled = 0, n_leaving = 0;
    for (size_t i = 0; i < s->n_active; i += stride, n_sampled++)
        n_leaving += !violates(s, (size_t)s->active[i], 0);
    return n_leaving * SHARE >= n_sampled;
}

bool fm_smo_shrink(smo_state *s) {
    if (!s->problem->options->shrinking || s->n_active <= s->capacity / 2) return false;
    if (s->scorer.is_table || !may_shrink_enough(s)) return false;
    listing job;
    job.s = s;
    for_parts(s, list_violators, &job);
    const int32_t *staying = s->targets;
    const size_t n_staying = join_parts(s, s->targets, sizeof(int32_t), 1, job.counts);
    if (n_staying * SHARE > s->n_active * (SHARE - 1)) return false;
    s->depth++;
    for (size_t i = 0; i < n_staying; i++) {
        s->row_depths[staying[i]]++;
        FOR_FOLDS(s) s->snapshots[s->snapshots_used++] = weight_of(s, p, (size_t)staying[i]);
    }
    fm_smo_activate(s, s->scorer.dtype);
    return true;
}

size_t fm_smo_unshrink(smo_state *s) {
    assert(s->depth > 0);
    s->snapshots_used -= s->n_active * s->n_folds;
    s->depth--;
    size_t n_targets = 0;
    for (size_t row = 0; row < s->n_rows; row++)
        if (s->row_depths[row] == s->depth) s->targets[n_targets++] = (int32_t)row;
    s->changes.count = 0;
    for (size_t i = 0; i < s->n_active; i++) {
        const size_t row = (size_t)s->active[i];
        const double *snapshot = s->snapshots + s->snapshots_used + i * s->n_folds;
        double moves[FM_MAX_FOLDS];
        FOR_FOLDS(s) moves[k] = weight_of(s, p, row) - snapshot[k];
        fm_smo_note_change(s, row, moves);
        s->row_depths[row]--;
    }
    fm_smo_activate(s, s->scorer.dtype);
    fm_scorer_update(&s->scorer, s->scorer.dtype, s->targets, n_targets, s->changes);
    return n_targets;
}
