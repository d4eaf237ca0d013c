/* Takes a group of linear units through the rows, in bounded steps. */
#include <math.h>

#include "state.h"

#define STEP_VALUES 2000000
/* Rows are shuffled just ahead of their use, few enough to be still in the cache. */
#define MAX_STEP_ROWS 4096

static void load_unit(online_state *s, size_t u, fm_online_unit *unit) {
    fm_learner *learner = &s->learner;
    const size_t d = s->n_cols, stride = learner->units.feature_stride;
    fm_unit *state = &learner->states[u];
    *state = (fm_unit){.intercept = unit->current[d],
                       .centre_weight = unit->current[d + 1],
                       .rate = s->options->rate,
                       .target = unit->target,
                       .class_weights = {unit->class_weights[0], unit->class_weights[1]}};
    s->records[u] = (record){unit, INFINITY, INFINITY, INFINITY, 0, 0, 0};
    copy_weights(unit_in(s, learner->units.weights, u), stride, unit->current, 1, d, 1);
    if (s->options->averaging != FM_AVERAGE_ALL || learner->n_averaged == 0) return;
    copy_weights(unit_in(s, s->lags, u), stride, unit->sums, 1, d, -1);
    state->intercept_lag = learner->n_averaged * state->intercept - unit->sums[d];
    state->centre_lag = learner->n_averaged * state->centre_weight - unit->sums[d + 1];
}

static void *start(fm_problem *base, size_t n_threads) {
    (void)n_threads;
    fm_online_problem *problem = (fm_online_problem *)base;
    const fm_online_options *options = problem->options;
    const fm_matrix *X = &options->examples.X;
    const size_t count = problem->n_units, n_fit_units = options->slows_down ? 1 : options->n_units;
    assert(X->n_rows > 0 && 0 < count && count <= n_fit_units);
    assert(!options->evaluated || options->evaluated->X.n_cols == X->n_cols);
    fm_arena arena = {0};
    online_state *s = FM_NEW(&arena, online_state, 1);
    if (!s) return NULL;
    *s = (online_state){.arena = arena,
                        .problem = problem,
                        .options = options,
                        .seed = options->seed,
                        .simd = fm_simd_for(X->dtype),
                        .n_cols = X->n_cols};
    s->step_rows = FM_MIN(STEP_VALUES / (fm_mean_row_size(X) * n_fit_units) + 32, MAX_STEP_ROWS);
    fm_arena *memory = &s->arena;

    /* A sparse row reaches all its units' weights in one or two cache lines if they lie together.
     */
    bool interleaved = fm_is_sparse(X) && n_fit_units > 1;
    fm_units units = {count, NULL, interleaved ? 1 : fm_round_up(X->n_cols, 8),
                      interleaved ? FM_MAX(count, 2) : 1};
    /* Narrow rows meet a whole vector of units at a time. */
    const size_t n_places = !fm_is_narrow(X) ? count : fm_round_up(count, FM_UNIT_PADDING);
    size_t n_weights =
        (interleaved ? X->n_cols * units.feature_stride : n_places * units.unit_stride) +
        FM_UNIT_PADDING;
    units.weights = FM_NEW(memory, double, n_weights);
    fm_learner *learner = &s->learner;
    *learner = (fm_learner){.loss = options->loss,
                            .examples = &options->examples,
                            .units = units,
                            .seed = options->shuffle ? &s->seed : NULL,
                            .n_fit_units = n_fit_units,
                            .intercept_step = options->intercept_step,
                            .scale = 1,
                            .flushed_scale = 1,
                            .clock = options->clock,
                            .power = options->power,
                            .l2 = options->l2,
                            .l1 = options->l1,
                            .l1_on_zeros = options->l1_on_zeros,
                            .n_averaged = options->n_averaged,
                            .published = units};
    learner->order = fm_empty(memory, X->n_rows, sizeof(int32_t));
    learner->states = FM_NEW(memory, fm_unit, count);
    learner->dots = FM_NEW(memory, double, count + FM_UNIT_PADDING);
    s->records = FM_NEW(memory, record, count);
    if (options->batch_size > 1)
        learner->steps = fm_empty(memory, options->batch_size * count, sizeof(double));
    if (options->power != 0) learner->paces = fm_empty(memory, s->step_rows, sizeof(double));
    if (options->l1 > 0) learner->l1_paid = FM_NEW(memory, double, n_weights);
    if (options->averaging != FM_NO_AVERAGE) {
        s->lags = FM_NEW(memory, double, n_weights);
        learner->published.weights = FM_NEW(memory, double, n_weights);
    }
    if (memory->failed) {
        fm_arena_free(memory);
        return NULL;
    }
    if (options->n_unaveraged == 0) learner->lags = s->lags;
    for (size_t i = 0; i < X->n_rows; i++) learner->order[i] = (int32_t)i;
    for (size_t u = 0; u < count; u++) load_unit(s, u, &problem->units[u]);
    return s;
}

/* Goes on with the current batch for at most `budget` rows, and returns how many it took. */
static size_t advance_batch(online_state *s, size_t budget) {
    fm_learner *learner = &s->learner;
    const size_t n_rows = s->options->examples.X.n_rows;
    if (s->lags && !learner->lags) {
        const uint64_t n_left = s->options->n_unaveraged - s->n_learnt;
        if (n_left) budget = FM_MIN(budget, n_left);
        else fm_learner_flush(learner), learner->lags = s->lags;
    }
    if (s->cursor == s->batch_end) {
        learner->batch_start = s->cursor;
        s->batch_end = learner->steps ? FM_MIN(n_rows, s->cursor + s->options->batch_size) : n_rows;
    }
    const size_t first = s->cursor, end = s->cursor = FM_MIN(s->batch_end, first + budget);
    if (s->phase == LEARNING) {
        s->simd->learn_rows(learner, first, end);
        s->n_learnt += end - first;
        if (learner->steps && end == s->batch_end)
            s->phase = APPLYING, s->cursor = learner->batch_start;
    } else {
        s->simd->apply_steps(learner, first, end);
        if (end == s->batch_end) s->phase = LEARNING, fm_count_iterate(learner);
    }
    return end - first;
}

static fm_status step(void *state) {
    online_state *s = state;
    if (s->phase == EVALUATING) {
        const fm_examples *evaluated =
            s->options->evaluated ? s->options->evaluated : &s->options->examples;
        size_t first = s->cursor;
        s->cursor = FM_MIN(evaluated->X.n_rows, first + s->step_rows);
        s->simd->evaluate_rows(&s->learner, evaluated, first, s->cursor);
        return s->cursor < evaluated->X.n_rows ? FM_RUNNING : fm_online_end_epoch(s);
    }
    for (size_t budget = s->step_rows; budget;) {
        const bool records = s->options->records_updates;
        budget -= advance_batch(s, records ? 1 : budget);
        const bool has_stepped =
            !s->learner.steps || (s->phase == LEARNING && s->cursor == s->batch_end);
        if (records && has_stepped && !fm_online_record_updates(s)) return FM_NO_MEMORY;
        if (s->phase == LEARNING && s->cursor == s->options->examples.X.n_rows)
            return fm_online_end_learning(s);
    }
    return FM_RUNNING;
}

const fm_solver fm_online_solver = {start, step, fm_online_finish};
