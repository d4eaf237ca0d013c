/* The rounds of block SMO, and the decision to stop. */
#include <float.h>
#include <math.h>

#include "../simd/simd.h"
#include "state.h"

/* A round ends at this share of its opening gap: the rest of the rows will shift things anyway. */
#define ROUND_GAP_SHARE 0.1
#define ROUND_MAX_ITER 20000
#define MAX_BLOCK_COST 4e9
/* Aiming a little inside the tolerance leaves room for the scores' rounding errors. */
#define TARGET_SHARE 0.9
/* Standard deviations of rounding error that a score is allowed for. */
#define ERROR_MARGIN 16
#define MAX_VERIFICATIONS 60

/* A block is computed in one step, so very long rows need a smaller one. */
static size_t largest_set(const smo_state *s) {
    double affordable = sqrt(MAX_BLOCK_COST / (double)s->source.value_cost);
    return FM_MIN(s->n_variables, (size_t)fm_clip(affordable, 32, FM_MAX_WORKING_SET));
}

/* A larger set needs fewer rounds, but its block must stay cheap beside the update of all rows.
 * With a cache the updates are cheap themselves. */
static size_t working_set_capacity(const smo_state *s) {
    size_t share = fm_round_up(s->n_rows / (s->source.has_cache ? 16 : 6), 64);
    size_t capacity =
        FM_MIN(FM_MAX(share, 128), FM_MAX_WORKING_SET / (s->source.has_cache ? 2 : 1));
    return FM_MIN(largest_set(s), capacity);
}

static void *start(fm_problem *base, size_t n_threads) {
    fm_smo_problem *p = (fm_smo_problem *)base;
    const fm_smo_options *options = p->options;
    const size_t n = p->n_rows;
    fm_arena arena = {0};
    smo_state *s = FM_NEW(&arena, smo_state, 1);
    if (!s) return NULL;
    *s = (smo_state){.arena = arena,
                     .problem = p,
                     .n_rows = n,
                     .n_variables = p->n_variables,
                     .n_groups = options->groups_by_sign ? 2 : 1,
                     .target = TARGET_SHARE * p->tol,
                     .gap_at_progress = INFINITY};
    fm_arena *memory = &s->arena;
    fm_source_init(&s->source, memory, options->kernel, options->points, p->rows, n, p->scores,
                   options->cache_bytes, n_threads);
    s->capacity = working_set_capacity(s);
    s->whole_capacity = FM_MIN(largest_set(s), 2 * s->capacity);
    s->changes = fm_weighted_rows_new(memory, s->n_variables);
    s->targets = fm_empty(memory, n, sizeof(int32_t));
    s->active = fm_empty(memory, n + 1, sizeof(int32_t));
    s->depths = FM_NEW(memory, uint8_t, n);
    s->snapshots = fm_empty(memory, 4 * n, sizeof(double)); /* the sum of a geometric series */
    s->members = fm_empty(memory, s->whole_capacity, sizeof(int32_t));
    s->is_member = FM_NEW(memory, uint8_t, s->n_variables);
    s->candidates = fm_empty(memory, 4 * s->capacity, sizeof(candidate));
    s->block =
        fm_empty(memory, s->whole_capacity * fm_values_stride(s->whole_capacity), sizeof(double));
    s->verified_at = FM_NEW(memory, double, n);
    s->unverified_scores = fm_empty(memory, n, sizeof(double));
    if (memory->failed) {
        fm_arena_free(memory);
        return NULL;
    }
    s->error_per_move = ERROR_MARGIN * options->rounding_error;
    if (s->error_per_move > 0) s->travel = pow(p->noise / s->error_per_move, 2);
    for (size_t row = 0; row < n; row++) {
        double change = weight_of(s, row) - p->known[row];
        if (change != 0) fm_append_row(&s->changes, (int32_t)row, change);
        s->travel += change * change;
    }
    fm_smo_activate(s, s->error_per_move > 0 ? FM_FLOAT32 : FM_FLOAT64);
    fm_source_update(&s->source, s->source.dtype, s->active, n, s->changes);
    return s;
}

/* Optimises a working set and queues the update of the scores. */
static fm_status run_round(smo_state *s, const extremes *e) {
    fm_smo_problem *p = s->problem;
    fm_smo_choose_working_set(s, e);
    double beta[FM_MAX_WORKING_SET], lower[FM_MAX_WORKING_SET], upper[FM_MAX_WORKING_SET];
    double gradient[FM_MAX_WORKING_SET];
    uint8_t groups[FM_MAX_WORKING_SET];
    int32_t rows[FM_MAX_WORKING_SET];
    for (size_t i = 0; i < s->size; i++) {
        size_t v = (size_t)s->members[i], row = row_of(s, v), group = group_of(s, v);
        double middle = (e->lowest_riser[group] + e->highest_faller[group]) / 2;
        beta[i] = p->beta[v], lower[i] = p->lower[v], upper[i] = p->upper[v];
        gradient[i] = gradient_of(p, row, v) - (isfinite(middle) ? middle : 0);
        groups[i] = (uint8_t)group, rows[i] = (int32_t)row;
    }
    const size_t stride = fm_values_stride(s->size);
    if (!fm_source_block(&s->source, rows, s->size, s->block, stride)) return FM_NO_MEMORY;
    bool is_whole = s->size == s->n_active * (s->n_variables / s->n_rows);
    double share = is_whole ? ROUND_GAP_SHARE * ROUND_GAP_SHARE * ROUND_GAP_SHARE : ROUND_GAP_SHARE;
    fm_subproblem inner = {
        .size = s->size,
        .kernel = s->block,
        .stride = stride,
        .beta = beta,
        .lower = lower,
        .upper = upper,
        .gradient = gradient,
        .groups = groups,
        .n_groups = s->n_groups,
        .gap = e->gap,
        .tol = FM_MAX(share * e->gap, s->target / 2),
        .max_iter = FM_MIN(p->options->max_iter - p->base.iterations, ROUND_MAX_ITER),
    };
    fm_simd_for(s->source.dtype)->solve_subproblem(&inner);
    p->base.iterations += inner.iterations;
    s->total_gain += inner.gain;
    s->changes.count = 0;
    size_t n_free = 0;
    for (int at_bound = 0; at_bound < 2; at_bound++) {
        n_free = s->changes.count;
        for (size_t i = 0; i < s->size; i++) {
            double change = beta[i] - p->beta[s->members[i]];
            if (change == 0 || at_bound == (lower[i] < beta[i] && beta[i] < upper[i])) continue;
            p->beta[s->members[i]] = beta[i];
            s->travel += change * change;
            fm_append_row(&s->changes, rows[i], change);
        }
    }
    fm_source_update_active(&s->source, s->changes, n_free);
    return s->changes.count ? FM_RUNNING : FM_STALLED;
}

static void note_progress(smo_state *s, double gap) {
    s->gap_at_progress = gap;
    s->gain_at_progress = s->total_gain;
    s->iterations_at_progress = s->problem->base.iterations;
    s->rounds_since_progress = 0;
}

/* Progress is halving the gap or lowering the objective by a further tenth. The patience is many
 * times what a whole well-posed fit takes, and is counted in work so that results repeat. */
static bool has_stalled(smo_state *s, double gap) {
    if (gap < s->gap_at_progress / 2 || s->total_gain > 1.1 * s->gain_at_progress)
        note_progress(s, gap);
    int64_t n = (int64_t)s->n_variables;
    return ++s->rounds_since_progress > 2000 + 500 * n / (int64_t)s->capacity ||
           s->problem->base.iterations - s->iterations_at_progress > 2000000 + 200 * n;
}

/* One step towards the optimum of the active rows, or a verdict on why there can be none. */
static fm_status improve(smo_state *s, const extremes *e) {
    const fm_smo_problem *p = s->problem;
    if (p->base.iterations >= p->options->max_iter) return FM_MAX_ITER;
    if (fm_smo_shrink(s, e) && fm_source_busy(&s->source)) return FM_RUNNING;
    return has_stalled(s, e->gap) ? FM_STALLED : run_round(s, e);
}

/* Whether even float64 scores are too coarse to show that the tolerance is met. */
static bool is_below_resolution(const smo_state *s) {
    double squares = 0;
    for (size_t row = 0; row < s->n_rows; row++) squares += weight_of(s, row) * weight_of(s, row);
    return DBL_EPSILON * s->problem->options->kernel_bound * sqrt(squares) >
           FM_MAX(s->problem->tol, 1e-3);
}

static fm_status step(void *state) {
    smo_state *s = state;
    fm_smo_problem *p = s->problem;
    if (fm_source_busy(&s->source)) return fm_source_step(&s->source) ? FM_RUNNING : FM_NO_MEMORY;
    if (s->n_verifying) fm_smo_end_verifying(s);
    const extremes e = fm_smo_extremes(s, false);
    const bool in_float32 = s->source.dtype == FM_FLOAT32;
    p->base.distance = e.gap;

    /* A warm start may be optimal already, and look otherwise only through rounding. */
    bool may_be_solved = p->base.iterations == 0 && s->n_verifications < 2 && e.gap > s->target &&
                         e.gap < s->error_per_move * sqrt(s->travel);
    if (may_be_solved && fm_smo_start_verifying(s) && s->n_verifying) return FM_RUNNING;

    if (s->verdict == FM_RUNNING && !(e.gap <= s->target)) {
        fm_status status = isnan(e.gap) ? FM_DIVERGED : improve(s, &e);
        if (status == FM_RUNNING || status == FM_NO_MEMORY) return status;
        if (in_float32 && status != FM_MAX_ITER) {
            fm_smo_restart_in_float64(s);
            note_progress(s, INFINITY);
        } else {
            s->verdict = status;
        }
        return FM_RUNNING;
    }
    note_progress(s, INFINITY);
    const bool has_succeeded = s->verdict == FM_RUNNING;
    if (has_succeeded && in_float32 && s->n_verifications > MAX_VERIFICATIONS) {
        fm_smo_restart_in_float64(s);
        return FM_RUNNING;
    }
    if (has_succeeded && fm_smo_start_verifying(s)) return FM_RUNNING;
    if (s->level) {
        fm_smo_unshrink(s);
        return FM_RUNNING;
    }
    if (is_below_resolution(s)) return has_succeeded ? FM_STALLED : s->verdict;
    return has_succeeded || (!in_float32 && e.gap <= p->tol) ? FM_CONVERGED : s->verdict;
}

static void finish(void *state) {
    smo_state *s = state;
    fm_smo_problem *p = s->problem;
    if (s->n_verifying && fm_source_busy(&s->source))
        for (size_t t = 0; t < s->n_verifying; t++)
            p->scores[s->targets[t]] = s->unverified_scores[t];
    const extremes e = fm_smo_extremes(s, false);
    fm_smo_levels(s, &e, p->levels);
    p->stale = s->level || fm_source_busy(&s->source);
    p->noise = s->error_per_move * sqrt(s->travel);
    p->objective = p->duality_gap = p->squared_norm = 0;
    for (size_t v = 0; v < s->n_variables; v++) {
        size_t row = row_of(s, v);
        double excess = gradient_of(p, row, v) - p->levels[group_of(s, v)];
        p->squared_norm += p->beta[v] * p->scores[row];
        p->objective += p->beta[v] * (p->scores[row] / 2 + p->linear[v]);
        p->duality_gap += excess * (p->beta[v] - (excess > 0 ? p->lower[v] : p->upper[v]));
    }
    fm_source_free(&s->source);
    fm_arena_free(&s->arena);
}

const fm_solver fm_smo_solver = {start, step, finish};
