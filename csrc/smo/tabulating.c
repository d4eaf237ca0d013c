/* Decides when to compute all of a problem's costly kernel values at once. Symmetry then spares
 * half of them, and the other pairs of classes nearly half of the rest. */
#include <math.h>

#include "state.h"

/* The rounds must have come to this share of the table's cost, which bounds the loss if they would
 * soon have ended. */
#define SPENT_SHARE 0.25
/* A start whose scores cost this share is followed by about as much work again. */
#define START_SHARE 0.5

static size_t count_unsettled_and_uncached(const smo_state *s) {
    size_t count = 0;
    for (size_t row = 0; row < s->n_rows; row++) {
        bool is_found = false;
        for (size_t v = row; v < s->n_variables; v += s->n_rows)
            is_found |= is_unsettled(s, row, v);
        count += is_found & !fm_scorer_has_cached(&s->scorer, row);
    }
    return count;
}

static size_t count_uncached_members(const smo_state *s) {
    size_t count = 0;
    for (size_t i = 0; i < s->size; i++)
        count += !fm_scorer_has_cached(&s->scorer, row_of(s, (size_t)s->members[i]));
    return count;
}

/* In rows of the kernel matrix; infinite if there can be no table. */
static double table_cost(const smo_state *s) {
    if (!s->scorer.has_cache || s->depth || s->problem->options->cells) return INFINITY;
    return fm_scorer_table_cost(&s->scorer, s->problem->pair) / (double)s->n_rows;
}

bool fm_smo_start_suits_table(const smo_state *s) {
    return (double)s->changes.count >= START_SHARE * table_cost(s);
}

bool fm_smo_round_suits_table(smo_state *s) {
    size_t n_new = 0;
    for (size_t i = 0; i < s->changes.count; i++)
        n_new += !fm_scorer_has_cached(&s->scorer, (size_t)s->changes.index[i]);
    s->n_computed_rows += n_new;
    const double n_table_rows = table_cost(s);
    if (!n_new || (double)s->n_computed_rows < SPENT_SHARE * n_table_rows) return false;
    /* The unsettled rows will move about as often as this set's new members did. */
    return (double)(count_unsettled_and_uncached(s) * n_new) >
           n_table_rows * (double)count_uncached_members(s);
}
