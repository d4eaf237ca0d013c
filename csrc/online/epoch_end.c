/* The end of an epoch: what each unit publishes, and whether it goes on. */
#include <math.h>
#include <stdlib.h>

#include "state.h"

/* A unit that slows down stops once it has stalled at a rate no higher than this. */
#define MIN_RATE 1e-6

static void publish(online_state *s) {
    fm_learner *learner = &s->learner;
    const size_t stride = learner->units.feature_stride;
    fm_learner_flush(learner);
    bool averages = learner->lags && learner->n_averaged > 0;
    double share = averages ? 1 / learner->n_averaged : 0;
    for (size_t u = 0; u < learner->units.count; u++) {
        fm_unit *state = &learner->states[u];
        state->published_intercept = state->intercept - share * state->intercept_lag;
        state->published_centre_weight = state->centre_weight - share * state->centre_lag;
        if (s->lags)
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
    to[s->n_cols] = factor * learner->states[u].published_intercept;
    to[s->n_cols + 1] = factor * learner->states[u].published_centre_weight;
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

static double loss_of_epoch(const online_state *s, size_t u) {
    return s->options->evaluated ? s->learner.states[u].loss : s->records[u].epoch_loss;
}

/* The place for entry n of a list whose room doubles, or NULL if memory ran out. */
static double *next_entry(double **list, size_t n, size_t width) {
    if ((n & (n - 1)) == 0) {
        double *grown = realloc(*list, FM_MAX(2 * n, 1) * width * sizeof(double));
        if (!grown) return NULL;
        *list = grown;
    }
    return *list + n * width;
}

bool fm_online_record_updates(online_state *s) {
    const size_t size = s->n_cols + 2, width = size + 2;
    publish(s);
    for (size_t u = 0; u < s->learner.units.count; u++) {
        fm_online_unit *unit = s->records[u].unit;
        double *entry = next_entry(&unit->updates, unit->n_updates, width);
        if (!entry) return false;
        entry[0] = (double)s->n_learnt, entry[1] = s->learner.order[s->cursor - 1];
        write_published(s, u, 1, entry + 2);
        const double *before = unit->n_updates ? entry + 2 - width : unit->current;
        size_t j = 0;
        while (j < size && entry[2 + j] == before[j]) j++;
        unit->n_updates += j < size;
    }
    return true;
}

static bool append_history(const online_state *s, size_t u) {
    fm_online_unit *unit = s->records[u].unit;
    double *entry =
        next_entry(&unit->history, (size_t)unit->n_epochs, fm_history_width(s->options));
    if (!entry) return false;
    entry[0] = loss_of_epoch(s, u);
    entry[1] = s->records[u].epoch_mistakes;
    if (s->options->records_path) write_published(s, u, 1, entry + 2);
    unit->n_epochs++;
    return true;
}

static fm_status check_convergence(online_state *s, size_t u) {
    const fm_online_options *options = s->options;
    record *r = &s->records[u];
    fm_unit *state = &s->learner.states[u];
    const double loss = loss_of_epoch(s, u) / r->unit->loss_scale;
    if (!(loss <= options->divergence)) return FM_DIVERGED;
    if (loss <= r->best_loss && options->keeps_best) write_published(s, u, 1, r->unit->result);
    double progress = (options->tracks_objective ? r->best_loss : r->loss_at_progress) - loss;
    r->best_loss = FM_MIN(r->best_loss, loss);
    r->epochs_since_progress++;
    if (options->averaging == FM_AVERAGE_EPOCH) {
        /* A rise in the loss means that the rate is too high, and is no convergence. */
        if (loss >= r->last_loss) state->rate /= 2;
        progress = fabs(progress);
    }
    if (progress > options->tol) r->loss_at_progress = loss, r->epochs_since_progress = 0;
    r->last_loss = loss;
    if (options->tol >= 0) {
        if (options->loss.kind == FM_MISTAKES && r->epoch_mistakes == 0) return FM_CONVERGED;
        const bool waits = options->ends_well && state->loss > r->epoch_loss &&
                           r->epochs_since_progress / 2 < options->patience &&
                           r->unit->n_epochs < options->max_iter;
        if (r->epochs_since_progress >= options->patience && !waits) {
            if (!options->slows_down || state->rate <= MIN_RATE) return FM_STALLED;
            state->rate /= 5, r->epochs_since_progress = 0;
        }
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

fm_status fm_online_end_epoch(online_state *s) {
    fm_learner *learner = &s->learner;
    fm_problem *base = &s->problem->base;
    base->iterations++;
    base->distance = 0;
    /* Backwards, because retiring a unit moves the last one. */
    for (size_t u = learner->units.count; u-- > 0;) {
        fm_online_unit *unit = s->records[u].unit;
        if (!append_history(s, u)) return FM_NO_MEMORY;
        unit->status = check_convergence(s, u);
        base->distance = FM_MAX(base->distance, loss_of_epoch(s, u) / unit->loss_scale);
        learner->states[u].loss = learner->states[u].mistakes = 0;
        if (unit->status != FM_RUNNING) retire(s, u);
    }
    if (s->options->averaging == FM_AVERAGE_EPOCH) forget_average(s);
    s->phase = LEARNING;
    s->cursor = s->batch_end = 0;
    /* Each epoch permutes the last one's order by the same draws, as in scikit-learn. On few rows
     * the orders then recur, so one lucky epoch's loss does not pass for the end of progress. */
    if (s->options->tracks_objective) s->seed = s->options->seed;
    return learner->units.count ? FM_RUNNING : FM_CONVERGED;
}

/* Of the unit's last iterate, which has been flushed. */
static double penalty_of(const online_state *s, size_t u) {
    const fm_learner *learner = &s->learner;
    const double *w = unit_in(s, learner->units.weights, u);
    double squares = 0, sizes = 0;
    for (size_t j = 0; j < s->n_cols; j++) {
        const double weight = w[j * learner->units.feature_stride];
        squares += weight * weight, sizes += fabs(weight);
    }
    return learner->l2 * squares / 2 + learner->l1 * sizes;
}

fm_status fm_online_end_learning(online_state *s) {
    const fm_online_options *options = s->options;
    const bool adds_penalty = options->tracks_objective && options->tol >= 0 &&
                              !options->loss.aggressive && options->l2 + options->l1 > 0;
    publish(s);
    bool evaluates = s->options->evaluated;
    for (size_t u = 0; u < s->learner.units.count; u++) {
        record *r = &s->records[u];
        fm_unit *state = &s->learner.states[u];
        r->epoch_loss = state->loss, r->epoch_mistakes = state->mistakes;
        if (adds_penalty) r->epoch_loss += (double)options->examples.X.n_rows * penalty_of(s, u);
        state->loss = 0;
        evaluates |= s->options->ends_well && r->epochs_since_progress + 1 >= s->options->patience;
    }
    s->phase = EVALUATING;
    s->cursor = 0;
    return evaluates ? FM_RUNNING : fm_online_end_epoch(s);
}

void fm_online_finish(void *state) {
    online_state *s = state;
    if (s->learner.units.count) publish(s);
    while (s->learner.units.count) retire(s, s->learner.units.count - 1);
    s->problem->drift =
        (fm_drift){s->learner.flushed_scale, s->learner.flushed_scale_sum, s->learner.l1_owed};
    fm_arena_free(&s->arena);
}
