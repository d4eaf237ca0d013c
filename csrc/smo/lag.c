/* Puts off the update of the rows that the next working set can be chosen without, so that other
 * threads have work while one runs that set's inner solver. Which rows lag depends on the problem
 * alone. */
#include "state.h"

/* In multiply-adds: the lagging rows' update has to fit into the step of the next round. */
#define MAX_LAGGED_COST 2e9

typedef struct {
    smo_state *s;
    size_t most_lagging; /* in each part */
    bool all_may_lag;
    size_t n_urgent[MAX_PARTS], n_lagging[MAX_PARTS];
} sorting;

static void sort_part(void *context, size_t number, void *scratch) {
    (void)scratch;
    sorting *job = context;
    const smo_state *s = job->s;
    const part rows = part_of(s, number);
    const size_t most_lagging = job->most_lagging;
    int32_t *urgent = s->targets + rows.first;
    size_t n_urgent = 0, n_lagging = 0;
    for (size_t i = rows.first; i < rows.end; i++) {
        const size_t row = (size_t)(urgent[n_urgent] = s->active[i]);
        bool lags = false;
        if (most_lagging) {
            lags = job->all_may_lag || !violates(s, row, 0);
            lags &= !has_member(s, row) & (n_lagging < most_lagging);
            s->lagging[rows.first + n_lagging] = (int32_t)row;
            n_lagging += s->is_lagging[row] = lags;
        }
        n_urgent += !(lags | has_member(s, row));
    }
    job->n_urgent[number] = n_urgent, job->n_lagging[number] = n_lagging;
}

bool fm_smo_update_others(smo_state *s) {
    const fm_weighted_rows changes = s->changes;
    if (!changes.count) return true;
    sorting job;
    job.s = s, job.most_lagging = 0;
    /* A block of neighbours is chosen without their scores. */
    job.all_may_lag = fm_smo_has_next_block(s);
    if (s->lagging && s->kind != SET_OF_ALL && changes.count <= fm_scorer_most_held(&s->scorer))
        job.most_lagging =
            (size_t)MAX_LAGGED_COST / (changes.count * s->scorer.value_cost * count_parts(s));
    for_parts(s, sort_part, &job);
    const size_t n_urgent = join_parts(s, s->targets, sizeof(int32_t), 1, job.n_urgent);
    if (!job.most_lagging) {
        fm_scorer_update(&s->scorer, s->scorer.dtype, s->targets, n_urgent, changes);
        return true;
    }
    s->n_lagging = join_parts(s, s->lagging, sizeof(int32_t), 1, job.n_lagging);
    if (!fm_scorer_hold(&s->scorer, &s->arena, changes)) return false;
    fm_scorer_update_by_held(&s->scorer, s->targets, n_urgent);
    return true;
}

void fm_smo_catch_up_members(smo_state *s) {
    size_t count = 0;
    for (size_t i = 0; s->n_lagging && i < s->size; i++) {
        const size_t v = (size_t)s->members[i], row = row_of(s, v);
        s->targets[count] = (int32_t)row;
        count += s->is_lagging[row] && !is_second_member(s, v);
    }
    fm_scorer_add_held(&s->scorer, s->targets, count, false);
}

void fm_smo_catch_up_others(smo_state *s) {
    size_t count = 0;
    for (size_t i = 0; i < s->n_lagging; i++)
        count += !has_member(s, (size_t)(s->lagging[count] = s->lagging[i]));
    fm_scorer_add_held(&s->scorer, s->lagging, count, true);
}

void fm_smo_end_lag(smo_state *s) {
    fm_scorer_update_by_held(&s->scorer, s->lagging, s->n_lagging);
    s->n_lagging = 0;
}
