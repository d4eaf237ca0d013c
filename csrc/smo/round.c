/* One round: optimises a working set in every fold, then brings the scores up to date. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "state.h"

/* A round ends at this share of its opening gap, since later rounds will change its gradients
 * anyway: less for a set of neighbours, and not at all for a set of all the active rows. */
static const double gap_shares[] = {
    [SET_OF_VIOLATORS] = 0.15, [SET_OF_NEIGHBOURS] = 0.1, [SET_OF_ALL] = 0.003};
/* Later blocks undo a part of each move, so moves are scaled up. Any factor below 2 descends. */
#define OVER_RELAXATION 1.25
/* In multiply-adds: what the inner solver spends on each value that it reads. */
#define INNER_VALUE_COST 20
/* In kernel values read: some tens of milliseconds, which the folds share. */
#define ROUND_WORK 2e8

typedef struct {
    smo_state *s;
    int32_t rows[FM_MAX_WORKING_SET];
    size_t stride;
    fm_dtype dtype; /* of the block */
    int64_t iterations[FM_MAX_FOLDS];
    double gains[FM_MAX_FOLDS];
    atomic_bool lacks_memory;
} round_of_work;

/* With cells, the gap is mostly that of other regions, so a set of neighbours aims lower. */
static double gap_share(const smo_state *s) {
    return gap_shares[s->kind] /
           (s->problem->options->cells && s->kind == SET_OF_NEIGHBOURS ? 2 : 1);
}

static double *moves_of(const smo_state *s, size_t fold) {
    return s->moves + fold * s->whole_capacity;
}

/* The block has the members' values against each other, so these need not be computed again. */
static void update_members(const round_of_work *r, const fm_subproblem *inner, size_t fold) {
    const smo_state *s = r->s;
    const double *sums = fm_block_times(inner, moves_of(s, fold));
    for (size_t i = 0; i < s->size; i++)
        if (!is_second_member(s, (size_t)s->members[i]))
            s->folds[fold].scores[r->rows[i]] += sums[i];
}

static void optimise_fold(void *context, size_t fold, void *scratch) {
    (void)scratch;
    round_of_work *r = context;
    const smo_state *s = r->s;
    const fm_smo_fold *p = &s->folds[fold];
    const extremes *e = &s->extremes[fold];
    fm_subproblem inner = s->subproblems[fold];
    const double relaxation = s->kind == SET_OF_NEIGHBOURS ? OVER_RELAXATION : 1;
    for (size_t i = 0; i < s->size; i++) {
        size_t v = (size_t)s->members[i], group = group_of(s, p, v);
        double middle = (e->lowest_riser[group] + e->highest_faller[group]) / 2;
        inner.beta[i] = p->beta[v], inner.lower[i] = p->lower[v], inner.upper[i] = p->upper[v];
        inner.gradient[i] =
            relaxation * (gradient_of(p, (size_t)r->rows[i], v) - (isfinite(middle) ? middle : 0));
        inner.groups[i] = (uint8_t)group;
    }
    const fm_smo_options *options = s->problem->options;
    inner.size = s->size, inner.n_groups = s->n_groups, inner.n_threads = s->scorer.n_threads;
    inner.dtype = r->dtype, inner.kernel = s->set_kernel, inner.stride = r->stride;
    inner.ridge =
        inner.dtype == FM_FLOAT32 ? 4 * options->rounding_error : 1e-12 * options->kernel_bound;
    inner.gap = e->gap, inner.tol = FM_MAX(gap_share(s) * e->gap, s->target / 2);
    inner.max_iter = options->max_iter - s->problem->base.iterations;
    if (e->gap > s->target &&
        !fm_optimise_subproblem(&inner, ROUND_WORK / (double)FM_MAX(s->n_folds, 2)))
        r->lacks_memory = true;
    r->iterations[fold] = inner.iterations, r->gains[fold] = inner.gain;
    for (size_t i = 0; i < s->size; i++) {
        moves_of(s, fold)[i] = inner.beta[i] - p->beta[s->members[i]];
        p->beta[s->members[i]] = inner.beta[i];
    }
    if (!s->scorer.has_cache) update_members(r, &inner, fold);
}

static void note_member(smo_state *s, const int32_t *rows, size_t i) {
    double moves[FM_MAX_FOLDS];
    FOR_FOLDS(s) moves[k] = moves_of(s, k)[i];
    s->squared_moves += fm_smo_note_change(s, (size_t)rows[i], moves);
}

/* Lists the members that moved, and returns how many come first as worth caching: the free ones.
 * In the rows' order, neighbours in the list matter to the same cells, and lie close together in
 * a cached row. */
static size_t list_changes(smo_state *s, const int32_t *rows) {
    const bool has_cells = s->problem->options->cells, has_cache = s->scorer.has_cache;
    const uint64_t last = UINT64_C(1) << 63;
    uint64_t keys[FM_MAX_WORKING_SET];
    size_t count = 0, n_first = s->changes.count = 0;
    for (size_t i = 0; i < s->size; i++) {
        bool has_moved = false, any_free = false;
        FOR_FOLDS(s) {
            has_moved |= moves_of(s, k)[i] != 0;
            any_free |= is_free(p, (size_t)s->members[i]);
        }
        keys[count] = (any_free && has_cache && !has_cells ? 0 : last) +
                      (uint64_t)rows[i] * FM_MAX_WORKING_SET + i;
        count += has_moved;
    }
    if (has_cells || has_cache) qsort(keys, count, sizeof *keys, fm_compare_keys);
    for (size_t i = 0; i < count; i++) {
        note_member(s, rows, (size_t)(keys[i] % FM_MAX_WORKING_SET));
        if (keys[i] < last) n_first = s->changes.count;
    }
    return n_first;
}

/* Folds save by sharing kernel values, but each optimises over the others' members too. */
static void note_sharing(smo_state *s, double inner_values) {
    const double shared_cost = (double)(s->n_active * s->changes.count * s->scorer.value_cost);
    const double own_cost = (double)s->n_folds * inner_values * INNER_VALUE_COST;
    const bool is_unshared = s->n_folds > 1 && s->kind != SET_OF_ALL && own_cost > shared_cost;
    s->n_unshared_rounds = is_unshared ? s->n_unshared_rounds + 1 : 0;
}

static void optimise_set(round_of_work *r) {
    smo_state *s = r->s;
    fm_smo_catch_up_members(s);
    if (fm_scorer_block(&s->scorer, r->rows, s->size, s->set_kernel, r->stride))
        fm_parallel_for(s->n_folds, s->scorer.n_threads, optimise_fold, r);
    else r->lacks_memory = true;
}

/* The first task is the round's own work. The others do not have to wait for it. */
static void run_task(void *context, size_t task, void *scratch) {
    (void)scratch;
    round_of_work *r = context;
    if (task == 0) optimise_set(r);
    else if (task == 1) fm_smo_catch_up_others(r->s);
    else fm_smo_cut_next_blocks(r->s);
}

fm_status fm_smo_run_round(smo_state *s) {
    fm_smo_choose_working_set(s);
    assert(s->size <= s->whole_capacity);
    round_of_work r;
    r.s = s, r.stride = fm_values_stride(s->size);
    for (size_t i = 0; i < s->size; i++) r.rows[i] = (int32_t)row_of(s, (size_t)s->members[i]);
    r.dtype = fm_scorer_dtype_for(&s->scorer, s->scorer.dtype, r.rows, s->size);
    atomic_init(&r.lacks_memory, false);
    const bool has_lagged = s->n_lagging > 0;
    fm_parallel_for(has_lagged ? 2 + fm_smo_has_next_block(s) : 1, s->scorer.n_threads, run_task,
                    &r);
    s->n_lagging = 0;
    if (r.lacks_memory) return FM_NO_MEMORY;
    int64_t iterations = 0;
    double gain = 0;
    for (size_t k = 0; k < s->n_folds; k++) {
        iterations = FM_MAX(iterations, r.iterations[k]), gain += r.gains[k];
    }
    s->problem->base.iterations += iterations;
    s->total_gain += gain;
    s->was_slow = iterations > (int64_t)s->size * FM_ITERATIONS_PER_MEMBER / 3;
    const size_t n_free = list_changes(s, r.rows);
    const double n_values = (double)(s->n_active * s->changes.count + s->size * s->size);
    const double inner_values = (double)s->size * (double)iterations;
    fm_smo_note_round(s, gain, n_values + inner_values);
    note_sharing(s, inner_values);
    if (s->scorer.has_cache && fm_smo_round_suits_table(s))
        fm_scorer_tabulate(&s->scorer, s->problem->pair);
    if (s->scorer.has_cache) fm_scorer_update_active(&s->scorer, s->changes, n_free);
    else if (!fm_smo_update_others(s)) return FM_NO_MEMORY;
    return s->changes.count || has_lagged || s->kind == SET_OF_NEIGHBOURS ? FM_RUNNING : FM_STALLED;
}
