/* The course of a solve: what each step does, and when to stop. */
#include <float.h>
#include <math.h>

#include "state.h"

#define MAX_BLOCK_COST 2.5e9
/* Aiming a little inside the tolerance leaves room for the scores' rounding errors. */
#define TARGET_SHARE 0.9
/* The values that are skipped change no score by more than this share of the tolerance. */
#define SKIPPED_SHARE 0.02
/* Standard deviations of rounding error that a score is allowed for. */
#define ERROR_MARGIN 16
/* Adding up this many terms errs about as much as rounding each of them does. */
#define TERMS_PER_ROUNDING 32
#define MAX_UNSHARED_ROUNDS 2
#define BLOCKS_PER_SCAN 16
/* A Newton step on more variables than this would not fit in a round. */
#define MAX_GROWN_CAPACITY 1024

/* A block is computed in one step, so very long rows need a smaller one. */
static size_t largest_set(const smo_state *s) {
    double affordable = sqrt(MAX_BLOCK_COST / (double)s->scorer.value_cost);
    return FM_MIN(s->n_variables, (size_t)fm_clip(affordable, 32, FM_MAX_WORKING_SET));
}

static bool has_costly_values(const smo_state *s) {
    return s->scorer.has_cache || s->problem->options->kernel->metric == FM_LOOKUP;
}

/* A larger set needs fewer rounds, but its block must stay cheap beside the update of all rows.
 * With a cache the updates are cheap themselves. Beyond half the largest size the block leaves a
 * core's cache, which only far more rows repay. */
static size_t working_set_capacity(const smo_state *s) {
    const bool has_cache = s->scorer.has_cache;
    const size_t share = fm_round_up(s->n_rows / (has_cache ? 16 : 7), 64);
    /* On few rows, a block of 128 would cost too much of the table that may follow. */
    const bool awaits_table = has_cache && !s->scorer.is_table && s->n_rows <= 256;
    const size_t least = awaits_table ? 64 : has_costly_values(s) ? 128 : 384;
    const size_t half = FM_MAX_WORKING_SET / 2;
    const size_t most = has_cache ? half : FM_MAX(half, fm_round_up(s->n_rows / 64, 64));
    return FM_MIN(largest_set(s), FM_MIN(FM_MAX(share, least), most));
}

static bool set_capacity(smo_state *s, size_t capacity) {
    fm_arena *memory = &s->set_arena;
    fm_arena_free(memory);
    s->capacity = FM_MIN(largest_set(s), capacity);
    const size_t most = s->whole_capacity = FM_MIN(largest_set(s), capacity * 3 / 2);
    s->candidates = fm_empty(memory, 4 * capacity, sizeof(candidate));
    s->set_kernel = fm_empty(memory, most * fm_values_stride(most), sizeof(double));
    s->moves = fm_empty(memory, most * s->n_folds, sizeof(double));
    s->subproblems = fm_empty(memory, s->n_folds, sizeof *s->subproblems);
    for (size_t k = 0; k < s->n_folds && !memory->failed; k++)
        s->subproblems[k] = fm_subproblem_new(memory, most);
    return !memory->failed;
}

static void allocate(smo_state *s) {
    const fm_smo_options *options = s->problem->options;
    const size_t n = s->n_rows, m = s->n_folds;
    fm_arena *memory = &s->arena;
    s->changes = fm_weighted_rows_new(memory, s->n_variables, m);
    s->targets = fm_empty(memory, n + 1, sizeof(int32_t));
    s->active = fm_empty(memory, n + 1, sizeof(int32_t));
    s->row_depths = FM_NEW(memory, uint8_t, n);
    s->snapshots = fm_empty(memory, 4 * n * m, sizeof(double)); /* n (4/5 + (4/5)^2 + ...) */
    s->members = fm_empty(memory, largest_set(s), sizeof(int32_t));
    s->is_member = FM_NEW(memory, uint8_t, s->n_variables);
    s->squared_moves_when_verified = FM_NEW(memory, double, n);
    s->is_sampled = FM_NEW(memory, uint8_t, n);
    s->unverified_scores = fm_empty(memory, n * m, sizeof(double));
    if (s->n_rows >= 2 * MIN_PART_ROWS)
        s->survivors = fm_empty(memory, s->n_variables, 2 * sizeof(candidate));
    if (s->n_rows >= 2 * MIN_PART_ROWS && !s->scorer.has_cache && !options->cells) {
        s->lagging = fm_empty(memory, n + 1, sizeof(int32_t));
        s->is_lagging = fm_empty(memory, n, sizeof(uint8_t));
    }
    /* Rows long enough to cache have too many dimensions for a spatial partition to help. */
    if (s->n_variables > s->whole_capacity && !s->scorer.has_cache &&
        options->kernel->metric != FM_LOOKUP) {
        s->partition.variables = fm_empty(memory, s->n_variables, sizeof(candidate));
        s->partition.order = fm_empty(memory, s->n_variables / 4 + 8, sizeof(int32_t));
        s->partition.is_cut = fm_empty(memory, s->n_variables / 4 + 8, sizeof(bool));
        s->partition.normal = fm_empty(memory, options->data->X.n_cols, sizeof(double));
    }
}

static void *start(fm_problem *base, size_t n_threads) {
    fm_smo_problem *problem = (fm_smo_problem *)base;
    const fm_smo_options *options = problem->options;
    assert(problem->n_rows > 0);
    assert(problem->n_variables == problem->n_rows || problem->n_variables == 2 * problem->n_rows);
    fm_arena arena = {0};
    smo_state *s = FM_NEW(&arena, smo_state, 1);
    if (!s) return NULL;
    *s = (smo_state){.arena = arena,
                     .problem = problem,
                     .folds = problem->folds,
                     .n_rows = problem->n_rows,
                     .n_variables = problem->n_variables,
                     .n_groups = options->groups_by_sign ? 2 : 1,
                     .n_folds = problem->n_folds,
                     .tol = (1 - (options->cells ? 2 * SKIPPED_SHARE : 0)) * problem->tol,
                     .target = TARGET_SHARE * problem->tol,
                     .gap_at_progress = INFINITY};
    FOR_FOLDS(s) assert(fm_is_within(p->beta, p->lower, p->upper, s->n_variables));
    double *scores[FM_MAX_FOLDS];
    FOR_FOLDS(s) scores[k] = p->scores;
    fm_scorer_init(&s->scorer, &s->arena, options->kernel, options->data, problem->rows, s->n_rows,
                   scores, s->n_folds, options->cache_bytes, n_threads);
    if (options->cells)
        fm_skipping_init(&s->scorer.skipping, &s->arena, options->cells, problem->rows, s->n_rows,
                         SKIPPED_SHARE * problem->tol);
    const bool has_room = set_capacity(s, working_set_capacity(s));
    allocate(s);
    if (s->arena.failed || !has_room) {
        fm_arena_free(&s->set_arena);
        fm_arena_free(&s->arena);
        return NULL;
    }
    s->error_per_move = ERROR_MARGIN * options->rounding_error;
    if (s->error_per_move > 0) s->squared_moves = pow(problem->score_error / s->error_per_move, 2);
    for (size_t row = 0; row < s->n_rows; row++) {
        double moves[FM_MAX_FOLDS];
        FOR_FOLDS(s) moves[k] = weight_of(s, p, row) - p->scored_coef[row];
        s->squared_moves += fm_smo_note_change(s, row, moves);
    }
    fm_smo_activate(s, s->error_per_move > 0 ? FM_FLOAT32 : FM_FLOAT64);
    if (fm_smo_start_suits_table(s)) {
        fm_scorer_tabulate(&s->scorer, problem->pair);
        fm_scorer_update_active(&s->scorer, s->changes, 0);
    } else {
        fm_scorer_update(&s->scorer, s->scorer.dtype, s->active, s->n_rows, s->changes);
    }
    return s;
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

/* Rounds that cannot hold the free variables zigzag between them, if the kernel couples them
 * strongly. That shows as no progress in rounds enough to cover the active rows twice. Sets of
 * costly values start small, so they wait half as long, and then make room for all that are free.
 */
static size_t needed_capacity(const smo_state *s) {
    const size_t n_covered = (size_t)s->rounds_since_progress * s->capacity;
    const size_t patience =
        has_costly_values(s) ? s->n_active + 3 * s->capacity : 2 * s->n_active + 8 * s->capacity;
    if (s->kind == SET_OF_ALL || n_covered <= patience) return working_set_capacity(s);
    const size_t n_free = s->extremes->n_free[0] + s->extremes->n_free[1];
    const size_t for_free = has_costly_values(s) ? fm_round_up(n_free * 4 / 3, 64) : 0;
    return FM_MIN(FM_MAX(2 * s->capacity, for_free), FM_MIN(largest_set(s), MAX_GROWN_CAPACITY));
}

/* One step towards the optimum of the active rows, or the reason why there can be none. */
static fm_status improve(smo_state *s, double gap, bool may_shrink) {
    const fm_smo_problem *p = s->problem;
    if (s->n_rows >= MIN_PART_ROWS) fm_smo_note_share_done(s, gap);
    if (p->base.iterations >= p->options->max_iter) return FM_MAX_ITER;
    if (s->n_unshared_rounds >= MAX_UNSHARED_ROUNDS) return FM_SPLIT;
    if (may_shrink && fm_smo_shrink(s) && fm_scorer_busy(&s->scorer)) return FM_RUNNING;
    const size_t capacity = needed_capacity(s);
    if (capacity > s->capacity) {
        if (!set_capacity(s, capacity)) return FM_NO_MEMORY;
        note_progress(s, gap);
    }
    return has_stalled(s, gap) || fm_smo_needs_float64(s) ? FM_STALLED : fm_smo_run_round(s);
}

/* A score's error even in float64: epsilon * max |K| * |weights| from its terms, and more from
 * each partial sum of them. A finer tolerance cannot be shown to be met. */
static double resolution(const smo_state *s) {
    double squares = 0, n_terms = 0;
    FOR_FOLDS(s)
        for (size_t row = 0; row < s->n_rows; row++) {
            const double weight = weight_of(s, p, row);
            squares += weight * weight;
            n_terms += weight != 0;
        }
    const double n_folds = (double)s->n_folds, growth = 1 + n_terms / n_folds / TERMS_PER_ROUNDING;
    return DBL_EPSILON * s->problem->options->kernel_bound * sqrt(growth * squares / n_folds);
}

static fm_status go_on_in_float64(smo_state *s) {
    fm_smo_restart_in_float64(s);
    note_progress(s, INFINITY);
    return FM_RUNNING;
}

/* A round that skips most rows costs less than a pass over all, and changes the extremes little. */
static bool may_keep_extremes(const smo_state *s) {
    return s->problem->options->cells && s->stop_reason == FM_RUNNING &&
           s->problem->base.distance > s->target && fm_smo_has_next_block(s) &&
           s->partition.turn % BLOCKS_PER_SCAN;
}

static fm_status step(void *state) {
    smo_state *s = state;
    fm_smo_problem *p = s->problem;
    if (fm_scorer_busy(&s->scorer)) return fm_scorer_step(&s->scorer) ? FM_RUNNING : FM_NO_MEMORY;
    if (s->n_verifying) fm_smo_end_verifying(s);
    const bool keeps_extremes = may_keep_extremes(s);
    const double gap = p->base.distance =
        keeps_extremes ? p->base.distance : fm_smo_find_extremes(s);
    const bool in_float32 = s->scorer.dtype == FM_FLOAT32;

    /* A warm start may be optimal already, and look otherwise only through rounding. */
    bool may_be_solved = s->total_gain == 0 && s->n_verifications < 2 && gap > s->target &&
                         gap < fm_smo_typical_error(s);
    if (may_be_solved && fm_smo_start_verifying(s) && s->n_verifying) return FM_RUNNING;

    if (s->stop_reason == FM_RUNNING && !(gap <= s->target)) {
        fm_status status = isnan(gap) ? FM_DIVERGED : improve(s, gap, !keeps_extremes);
        if (status == FM_RUNNING || status == FM_NO_MEMORY) return status;
        if (in_float32 && (status == FM_STALLED || status == FM_DIVERGED))
            return go_on_in_float64(s);
        s->stop_reason = status;
        return FM_RUNNING;
    }
    if (s->n_lagging) {
        fm_smo_end_lag(s);
        return FM_RUNNING;
    }
    note_progress(s, INFINITY);
    const bool has_succeeded = s->stop_reason == FM_RUNNING;
    if (has_succeeded && fm_smo_start_verifying(s)) return FM_RUNNING;
    if (s->depth) {
        fm_smo_sample_rows(s, s->targets, fm_smo_unshrink(s));
        return FM_RUNNING;
    }
    const double finest = resolution(s);
    /* A caller may rely on a gap that is far within the tolerance, so it allows for the errors. */
    const double worst_gap = in_float32 && has_succeeded ? fmin(fm_smo_worst_gap(s), s->tol) : gap;
    p->base.distance = FM_MAX(finest, worst_gap + 2 * fm_most_missed(&s->scorer.skipping));
    if (finest > p->tol) return has_succeeded ? FM_STALLED : s->stop_reason;
    return has_succeeded || (!in_float32 && gap <= s->tol) ? FM_CONVERGED : s->stop_reason;
}

static void finish(void *state) {
    smo_state *s = state;
    fm_smo_abandon_verifying(s);
    fm_smo_find_extremes(s);
    FOR_FOLDS(s) memcpy(p->multipliers, s->extremes[k].multipliers, sizeof p->multipliers);
    s->problem->stale = s->depth || s->n_lagging || fm_scorer_busy(&s->scorer);
    /* A sample may have lowered error_per_move, but the next solve may depend on other rows. */
    s->problem->score_error = FM_MAX(
        fm_smo_typical_error(s), (s->error_per_move > 0) * ERROR_MARGIN *
                                     s->problem->options->rounding_error * sqrt(s->squared_moves));
    s->problem->score_error += fm_most_missed(&s->scorer.skipping);
    fm_scorer_free(&s->scorer);
    fm_arena_free(&s->set_arena);
    fm_arena_free(&s->arena);
}

const fm_solver fm_smo_solver = {start, step, finish};
