/* Trains linear units by the perceptron rule or the delta rule, epoch by epoch. */
#include "online.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../runtime/arena.h"
#include "../runtime/random.h"
#include "../simd/simd.h"

#define STEP_VALUES 2000000
/* Rows are shuffled just ahead of their use, few enough to be still in the cache. */
#define MAX_STEP_ROWS 4096

typedef struct {
    fm_online_unit *unit;
    double best_loss, last_loss, loss_at_progress, epoch_mistakes;
    int64_t epochs_since_progress;
} record;

typedef struct {
    fm_arena arena;
    fm_online_problem *problem;
    const fm_online_options *options;
    const fm_simd *simd;
    fm_learner learner;
    record *records;
    int32_t *order;
    uint64_t seed;
    size_t n_cols, step_rows, cursor, batch_end;
    enum { LEARNING, APPLYING, JUDGING } phase;
} online_state;

/* Copies one unit's weights, times `factor`, between any two layouts. */
static void copy_weights(double *to, size_t to_stride, const double *from, size_t from_stride,
                         size_t n, double factor) {
    for (size_t j = 0; j < n; j++) to[j * to_stride] = factor * from[j * from_stride];
}

static double *unit_in(const online_state *s, double *array, size_t u) {
    return array + u * s->learner.units.unit_stride;
}

static void load_unit(online_state *s, size_t u, fm_online_unit *unit) {
    fm_learner *learner = &s->learner;
    const size_t d = s->n_cols, stride = learner->units.feature_stride;
    fm_unit *state = &learner->states[u];
    *state = (fm_unit){.intercept = unit->current[d],
                       .centre_weight = unit->current[d + 1],
                       .rate = s->options->rate,
                       .target = unit->target,
                       .class_weights = {unit->class_weights[0], unit->class_weights[1]}};
    s->records[u] = (record){unit, INFINITY, INFINITY, INFINITY, 0, 0};
    copy_weights(unit_in(s, learner->units.weights, u), stride, unit->current, 1, d, 1);
    if (s->options->averaging != FM_AVERAGE_ALL) return;
    copy_weights(unit_in(s, learner->lags, u), stride, unit->sums, 1, d, -1);
    state->intercept_lag = learner->n_averaged * state->intercept - unit->sums[d];
    state->centre_lag = learner->n_averaged * state->centre_weight - unit->sums[d + 1];
}

static void *start(fm_problem *base, size_t n_threads) {
    (void)n_threads;
    fm_online_problem *problem = (fm_online_problem *)base;
    const fm_online_options *options = problem->options;
    const fm_matrix *X = &options->examples.X;
    const size_t count = problem->n_units;
    fm_arena arena = {0};
    online_state *s = FM_NEW(&arena, online_state, 1);
    if (!s) return NULL;
    *s = (online_state){.arena = arena,
                        .problem = problem,
                        .options = options,
                        .seed = options->seed,
                        .simd = fm_simd_for(X->dtype),
                        .n_cols = X->n_cols};
    s->step_rows =
        FM_MIN(STEP_VALUES / (fm_mean_row_size(X) * options->n_units) + 32, MAX_STEP_ROWS);
    fm_arena *memory = &s->arena;

    /* A sparse row reaches all its units' weights in one or two cache lines if they lie together.
     */
    bool interleaved = fm_is_sparse(X) && options->n_units > 1;
    fm_units units = {count, NULL, interleaved ? 1 : fm_round_up(X->n_cols, 8),
                      interleaved ? FM_MAX(count, 2) : 1};
    size_t n_weights =
        (interleaved ? X->n_cols * units.feature_stride : count * units.unit_stride) +
        FM_UNIT_PADDING;
    units.weights = FM_NEW(memory, double, n_weights);
    fm_learner *learner = &s->learner;
    *learner = (fm_learner){.rule = options->rule,
                            .examples = &options->examples,
                            .units = units,
                            .fit_intercept = options->fit_intercept,
                            .scale = 1,
                            .decay = options->decay,
                            .l1_step = options->l1_step,
                            .n_averaged = options->n_averaged,
                            .published = units};
    learner->order = s->order = fm_empty(memory, X->n_rows, sizeof(int32_t));
    learner->states = FM_NEW(memory, fm_unit, count);
    learner->dots = FM_NEW(memory, double, count + FM_UNIT_PADDING);
    learner->published_intercepts = FM_NEW(memory, double, count);
    learner->published_centre_weights = FM_NEW(memory, double, count);
    s->records = FM_NEW(memory, record, count);
    if (options->batch_size > 1)
        learner->steps = fm_empty(memory, options->batch_size * count, sizeof(double));
    if (options->l1_step > 0) learner->l1_paid = FM_NEW(memory, double, n_weights);
    if (options->averaging != FM_NO_AVERAGE) {
        learner->lags = FM_NEW(memory, double, n_weights);
        learner->published.weights = FM_NEW(memory, double, n_weights);
    }
    if (memory->failed) {
        fm_arena_free(memory);
        return NULL;
    }
    for (size_t i = 0; i < X->n_rows; i++) s->order[i] = (int32_t)i;
    for (size_t u = 0; u < count; u++) load_unit(s, u, &problem->units[u]);
    return s;
}

static void publish(online_state *s) {
    fm_learner *learner = &s->learner;
    const size_t stride = learner->units.feature_stride;
    fm_learner_settle(learner);
    bool averages = learner->lags && learner->n_averaged > 0;
    double share = averages ? 1 / learner->n_averaged : 0;
    for (size_t u = 0; u < learner->units.count; u++) {
        const fm_unit *state = &learner->states[u];
        learner->published_intercepts[u] = state->intercept - share * state->intercept_lag;
        learner->published_centre_weights[u] = state->centre_weight - share * state->centre_lag;
        if (learner->lags)
            copy_weights(unit_in(s, learner->published.weights, u), stride,
                         unit_in(s, averages ? learner->lags : learner->units.weights, u), stride,
                         s->n_cols, averages ? -share : 1);
    }
    learner->published.count = learner->units.count;
}

static void write_published(const online_state *s, size_t u, double factor, double *to) {
    const fm_learner *learner = &s->learner;
    copy_weights(to, 1, unit_in(s, learner->published.weights, u), learner->units.feature_stride,
                 s->n_cols, factor);
    to[s->n_cols] = factor * learner->published_intercepts[u];
    to[s->n_cols + 1] = factor * learner->published_centre_weights[u];
}

/* Writes the unit's outputs and gives its place to the last one. */
static void retire(online_state *s, size_t u) {
    fm_learner *learner = &s->learner;
    fm_online_unit *unit = s->records[u].unit;
    const size_t d = s->n_cols, stride = learner->units.feature_stride,
                 last = --learner->units.count;
    copy_weights(unit->current, 1, unit_in(s, learner->units.weights, u), stride, d, 1);
    unit->current[d] = learner->states[u].intercept;
    unit->current[d + 1] = learner->states[u].centre_weight;
    if (s->options->averaging == FM_AVERAGE_ALL)
        write_published(s, u, learner->n_averaged, unit->sums);
    if (unit->result != unit->current && !(s->options->keeps_best && unit->n_epochs))
        write_published(s, u, 1, unit->result);
    if (u == last) return;
    double *arrays[] = {learner->units.weights, learner->lags, learner->l1_paid};
    for (size_t i = 0; i < 3; i++)
        if (arrays[i])
            copy_weights(unit_in(s, arrays[i], u), stride, unit_in(s, arrays[i], last), stride, d,
                         1);
    learner->states[u] = learner->states[last];
    s->records[u] = s->records[last];
}

static bool append_history(const online_state *s, size_t u) {
    fm_online_unit *unit = s->records[u].unit;
    size_t n = (size_t)unit->n_epochs, width = fm_history_width(s->options);
    if ((n & (n - 1)) == 0) {
        double *grown = realloc(unit->history, FM_MAX(2 * n, 1) * width * sizeof(double));
        if (!grown) return false;
        unit->history = grown;
    }
    double *entry = unit->history + n * width;
    entry[0] = s->learner.states[u].loss;
    entry[1] = s->records[u].epoch_mistakes;
    if (s->options->records_path) write_published(s, u, 1, entry + 2);
    unit->n_epochs++;
    return true;
}

static fm_status verdict_on(online_state *s, size_t u) {
    const fm_online_options *options = s->options;
    record *r = &s->records[u];
    fm_unit *state = &s->learner.states[u];
    const double loss = state->loss / r->unit->loss_scale;
    if (!(loss <= options->divergence)) return FM_DIVERGED;
    if (loss <= r->best_loss && options->keeps_best) write_published(s, u, 1, r->unit->result);
    r->best_loss = FM_MIN(r->best_loss, loss);
    r->epochs_since_progress++;
    double progress = r->loss_at_progress - loss;
    if (options->averaging == FM_AVERAGE_EPOCH) {
        /* A loss that rises shows the noise of too high a rate, which has to die down too. */
        if (loss >= r->last_loss) state->rate /= 2;
        progress = fabs(progress);
    }
    if (progress > options->tol) r->loss_at_progress = loss, r->epochs_since_progress = 0;
    r->last_loss = loss;
    if (options->tol >= 0) {
        if (options->rule == FM_PERCEPTRON_RULE && r->epoch_mistakes == 0) return FM_CONVERGED;
        if (r->epochs_since_progress >= options->patience) return FM_STALLED;
    }
    return r->unit->n_epochs >= options->max_iter ? FM_MAX_ITER : FM_RUNNING;
}

static void forget_average(online_state *s) {
    fm_learner *learner = &s->learner;
    learner->n_averaged = 0;
    for (size_t u = 0; u < learner->units.count; u++) {
        for (size_t j = 0; j < s->n_cols; j++)
            unit_in(s, learner->lags, u)[j * learner->units.feature_stride] = 0;
        learner->states[u].intercept_lag = learner->states[u].centre_lag = 0;
    }
}

static fm_status end_epoch(online_state *s) {
    fm_learner *learner = &s->learner;
    fm_problem *base = &s->problem->base;
    base->iterations++;
    base->distance = 0;
    /* Backwards, because retiring a unit moves the last one. */
    for (size_t u = learner->units.count; u-- > 0;) {
        fm_online_unit *unit = s->records[u].unit;
        if (!append_history(s, u)) return FM_NO_MEMORY;
        unit->status = verdict_on(s, u);
        base->distance = FM_MAX(base->distance, learner->states[u].loss / unit->loss_scale);
        learner->states[u].loss = learner->states[u].mistakes = 0;
        if (unit->status != FM_RUNNING) retire(s, u);
    }
    if (s->options->averaging == FM_AVERAGE_EPOCH) forget_average(s);
    s->phase = LEARNING;
    s->cursor = s->batch_end = 0;
    return learner->units.count ? FM_RUNNING : FM_CONVERGED;
}

static fm_status end_learning(online_state *s) {
    publish(s);
    for (size_t u = 0; u < s->learner.units.count; u++) {
        s->records[u].epoch_mistakes = s->learner.states[u].mistakes;
        if (s->options->judged) s->learner.states[u].loss = 0;
    }
    s->phase = JUDGING;
    s->cursor = 0;
    return s->options->judged ? FM_RUNNING : end_epoch(s);
}

/* Goes on with the current batch for at most `budget` rows, and returns how many it took. */
static size_t advance_batch(online_state *s, size_t budget) {
    fm_learner *learner = &s->learner;
    const size_t n_rows = s->options->examples.X.n_rows;
    if (s->cursor == s->batch_end) {
        learner->batch_start = s->cursor;
        s->batch_end = learner->steps ? FM_MIN(n_rows, s->cursor + s->options->batch_size) : n_rows;
    }
    const size_t first = s->cursor, end = s->cursor = FM_MIN(s->batch_end, first + budget);
    if (s->phase == LEARNING) {
        if (s->options->shuffle) fm_shuffle(s->order, n_rows, first, end, &s->seed);
        s->simd->learn_rows(learner, first, end);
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
    if (s->phase == JUDGING) {
        const fm_examples *judged = s->options->judged;
        size_t first = s->cursor;
        s->cursor = FM_MIN(judged->X.n_rows, first + s->step_rows);
        s->simd->judge_rows(&s->learner, judged, first, s->cursor);
        return s->cursor < judged->X.n_rows ? FM_RUNNING : end_epoch(s);
    }
    for (size_t budget = s->step_rows; budget;) {
        budget -= advance_batch(s, budget);
        if (s->phase == LEARNING && s->cursor == s->options->examples.X.n_rows)
            return end_learning(s);
    }
    return FM_RUNNING;
}

static void finish(void *state) {
    online_state *s = state;
    if (s->learner.units.count) publish(s);
    while (s->learner.units.count) retire(s, s->learner.units.count - 1);
    fm_arena_free(&s->arena);
}

const fm_solver fm_online_solver = {start, step, finish};
