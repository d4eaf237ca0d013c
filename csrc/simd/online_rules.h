/* The perceptron rule and the delta rule, row by row. */

#include "narrow_rows.h"
#include "sparse_units.h"

/* Flushing earlier keeps the averaged weights, a difference of large sums, accurate. */
#define MIN_SCALE 1e-4
/* How far ahead shuffled rows are fetched. */
#define LEAD_BYTES 8192
/* The perceptron goes in blocks if its mistakes, each a mispredicted branch, are this frequent, and
 * the rows short enough for their overlaps to cost less. */
#define MIN_BLOCK_MISTAKES 0.17
#define MAX_BLOCK_COLS 64
/* So few weights stay in a core's own cache, and fetching them ahead would only add work. */
#define MAX_CACHED_WEIGHTS (1 << 17)

/* What a copy of a loop is compiled for. */
typedef struct {
    fm_rule rule;
    bool plain; /* no penalty, average, centring, limit on the rate or batch */
    enum { ANY_ROWS, NARROW_ROWS, LONE_UNIT, BLOCKS } form; /* each promises those before it */
} loop_kind;

/* A copy that stays in registers, and tells the compiler what the kind of loop implies. */
FM_INLINE fm_examples examples_for(const loop_kind kind, const fm_examples *shared) {
    fm_examples examples = *shared;
    examples.X.dtype = DTYPE;
    if (kind.form >= NARROW_ROWS) examples.X.offsets = NULL, examples.centre_dots = NULL;
    if (kind.plain) examples.max_rates = examples.centre_dots = NULL;
    return examples;
}

FM_INLINE double target_of(const fm_rule rule, const fm_examples *examples, size_t row,
                           const fm_unit *unit) {
    static const double signs[2] = {-1, 1};
    if (rule == FM_PERCEPTRON_RULE) return signs[examples->labels[row] == unit->target];
    return examples->targets[row * examples->n_targets + (size_t)unit->target];
}

/* Starts to fetch all that is known of a row, and returns its values. Those of a dense row are left
 * to be fetched during the sums of an earlier one. */
FM_INLINE const real *prefetch_example(const loop_kind kind, const fm_examples *examples,
                                       size_t row) {
    if (fm_is_sparse(&examples->X)) fm_prefetch_row(&examples->X, row);
    if (kind.rule == FM_PERCEPTRON_RULE) __builtin_prefetch(examples->labels + row);
    else __builtin_prefetch(examples->targets + row * examples->n_targets);
    if (examples->weights) __builtin_prefetch(examples->weights + row);
    if (examples->max_rates) __builtin_prefetch(examples->max_rates + row);
    return fm_row_of(&examples->X, row).values;
}

FM_INLINE void dots_of_row(const loop_kind kind, fm_row x, const real *const *next,
                           const fm_units *units, double *dots) {
    const real *values = x.values;
    if (kind.form == ANY_ROWS) unit_dots(x, next ? *next : NULL, units, dots);
    else if (kind.form == NARROW_ROWS) narrow_dots(values, next, x.count, units, dots);
    else dots[0] = narrow_tile(&values, next, x.count, units->weights, 0, 1, 1)[0];
}

/* test > 0 ? 0 : value, with no branch. */
FM_INLINE double unless_positive(double test, double value) {
    typedef int64_t pair_bits __attribute__((vector_size(16)));
    return ((pair)(~((pair){test, test} > 0) & (pair_bits)(pair){value, value}))[0];
}

/* Adds the row's loss to the unit's, and returns the size of its step: 0 for none. */
FM_INLINE double step_for_row(const loop_kind kind, fm_unit *unit, double target, double output,
                              double weight, double max_rate) {
    if (kind.rule == FM_PERCEPTRON_RULE) {
        const double margin = target * output;
        if (kind.form != BLOCKS && __builtin_expect(margin > 0, 1)) return 0;
        weight *= unit->class_weights[target > 0];
        const double step = unit->rate * weight * target;
        if (kind.form == BLOCKS) weight = unless_positive(margin, weight);
        unit->loss += weight;
        unit->mistakes += weight > 0;
        return kind.form == BLOCKS ? unless_positive(margin, step) : step;
    }
    double error = target - output, rate = unit->rate * weight;
    unit->loss += weight * error * error;
    /* The first test is known as a plain loop is compiled. */
    return (max_rate == INFINITY ? rate : FM_MIN(rate, max_rate)) * error;
}

FM_INLINE void add_row(const loop_kind kind, fm_row x, double factor, double *w, size_t stride) {
    const real *values = x.values;
    if (kind.form == ANY_ROWS) row_add(x, factor, w, stride);
    else narrow_add(&values, x.count, &factor, w, 1);
}

/* A block adds its rows to the weights itself, all at once. */
FM_INLINE void take_step(const loop_kind kind, const fm_learner *learner,
                         const fm_examples *examples, fm_unit *unit, size_t u, size_t row,
                         double step) {
    const fm_units *units = &learner->units;
    const fm_row x = fm_row_of(&examples->X, row);
    const size_t at = u * units->unit_stride, stride = units->feature_stride;
    const double stored_step = step / learner->scale;
    if (kind.form != BLOCKS) add_row(kind, x, stored_step, units->weights + at, stride);
    double intercept_step = learner->intercept_step * step;
    if (examples->centre_dots) {
        intercept_step *= 1 + examples->centre_norm - examples->centre_dots[row];
        unit->centre_weight += step;
        unit->centre_lag += learner->n_averaged * step;
    }
    unit->intercept += intercept_step;
    if (learner->lags) {
        add_row(kind, x, learner->scale_sum * stored_step, learner->lags + at, stride);
        unit->intercept_lag += learner->n_averaged * intercept_step;
    }
}

FM_INLINE void pay_l1_of_row(const fm_learner *learner, fm_row x) {
    const fm_units units = learner->units;
    for (size_t u = 0; u < units.count; u++)
        for (size_t e = 0; e < x.count; e++)
            if (((const real *)x.values)[e] != 0)
                fm_pay_l1(learner,
                          u * units.unit_stride + fm_index(x.columns, e) * units.feature_stride);
}

/* The update for the row order[t], given its products with the stored weights, or in a block its
 * output. Returns the last unit's step. */
FM_INLINE double learn_row(const loop_kind kind, fm_learner *learner, const fm_examples *examples,
                           fm_unit *states, size_t t, const double *dots) {
    const size_t row = (size_t)learner->order[t], count = learner->units.count;
    const double weight = examples->weights ? examples->weights[row] : 1;
    const double max_rate = examples->max_rates ? examples->max_rates[row] : INFINITY;
    const double scale = learner->scale;
    if (learner->decay != 1 && (learner->scale *= learner->decay) < MIN_SCALE) {
        fm_learner flushed = *learner; /* passing `learner` would take it out of registers */
        fm_learner_flush(&flushed);
        learner->scale = flushed.scale, learner->scale_sum = flushed.scale_sum;
    }
    double step = 0;
    for (size_t u = 0; u < count; u++) {
        fm_unit *unit = &states[u];
        double output = kind.form == BLOCKS ? dots[u] : scale * dots[u] + unit->intercept;
        if (examples->centre_dots) output -= unit->centre_weight * examples->centre_dots[row];
        const double target = target_of(kind.rule, examples, row, unit);
        step = step_for_row(kind, unit, target, output, weight, max_rate);
        if (learner->steps) learner->steps[(t - learner->batch_start) * count + u] = step;
        else if (kind.rule == FM_DELTA_RULE || kind.form == BLOCKS || step != 0)
            take_step(kind, learner, examples, unit, u, row, step);
    }
    if (learner->l1_paid) learner->l1_owed += learner->l1_step;
    if (learner->lags && !learner->steps) fm_count_iterate(learner);
    return step;
}

/* A row that follows a step would wait for its product with the new weights. But
 * (w + step x) . z = w . z + step (x . z), so a block's products can all come first. */
FM_INLINE void learn_block(const loop_kind kind, fm_learner *learner, const fm_examples *examples,
                           fm_unit *unit, size_t first, size_t later) {
    const size_t n = examples->X.n_cols;
    const real *x[BLOCK_ROWS], *next[BLOCK_ROWS];
    UNROLL for (size_t r = 0; r < BLOCK_ROWS; r++) {
        x[r] = fm_row_of(&examples->X, (size_t)learner->order[first + r]).values;
        next[r] = prefetch_example(kind, examples, (size_t)learner->order[later + r]);
    }
    double overlaps[BLOCK_PAIRS + WIDE_LANES], steps[BLOCK_ROWS], *w = learner->units.weights;
    narrow_overlaps(x, n, learner->intercept_step, overlaps);
    const wide outputs = narrow_tile(x, next, n, w, 0, BLOCK_ROWS, 1) + unit->intercept;
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        double output = outputs[r];
        UNROLL for (int q = 0; q < r; q++) output += steps[q] * overlaps[pair_number(r, q)];
        steps[r] = learn_row(kind, learner, examples, unit, first + (size_t)r, &output);
    }
    narrow_add(x, n, steps, w, BLOCK_ROWS);
}

/* Returns where it stopped, which is before `end` only if a block would not fit. */
FM_INLINE size_t learn(const loop_kind kind, fm_learner *shared, size_t first, size_t end) {
    /* Local copies stay in registers: the compiler cannot know that weights do not overlap them. */
    fm_learner learner = *shared;
    const fm_examples examples = examples_for(kind, learner.examples);
    const bool lone = kind.form >= LONE_UNIT;
    fm_unit only = learner.states[0], *states = lone ? &only : learner.states;
    double only_dot, *dots = lone ? &only_dot : learner.dots;
    if (lone) learner.units.count = 1, learner.steps = NULL;
    if (kind.plain) learner.lags = learner.steps = NULL;
    if (kind.plain || kind.form == BLOCKS || kind.rule == FM_DELTA_RULE)
        learner.scale = learner.decay = 1, learner.l1_paid = NULL;
    const size_t n_rows = kind.form == BLOCKS ? BLOCK_ROWS : 1;
    const size_t lead =
        FM_MIN(2 * PREFETCH_ROWS, LEAD_BYTES / (fm_mean_row_size(&examples.X) * sizeof(real)) + 1);
    const bool fetches_weights = kind.form == ANY_ROWS && learner.units.feature_stride > 1 &&
                                 learner.n_fit_units * examples.X.n_cols > MAX_CACHED_WEIGHTS;
    size_t t = first;
    for (; t + n_rows <= end; t += n_rows) {
        const size_t later = FM_MIN(t + lead, end - n_rows);
        if (kind.form == BLOCKS) {
            learn_block(kind, &learner, &examples, states, t, later);
            continue;
        }
        const real *next = prefetch_example(kind, &examples, (size_t)learner.order[later]);
        const fm_row x = fm_row_of(&examples.X, (size_t)learner.order[t]);
        if (learner.l1_paid) pay_l1_of_row(&learner, x);
        if (fetches_weights) {
            const fm_units units = learner.units;
            const size_t following = (size_t)learner.order[FM_MIN(t + 1, end - 1)];
            fetching_dots(x, fm_row_of(&examples.X, following), &units, dots);
        } else {
            dots_of_row(kind, x, &next, &learner.units, dots);
        }
        learn_row(kind, &learner, &examples, states, t, dots);
    }
    if (lone) shared->states[0] = only;
    shared->scale = learner.scale, shared->l1_owed = learner.l1_owed;
    shared->scale_sum = learner.scale_sum, shared->n_averaged = learner.n_averaged;
    return t;
}

FM_INLINE bool is_penalised(const fm_learner *learner) {
    return learner->decay != 1 || learner->l1_paid;
}

FM_INLINE void learn_by_form(const fm_rule rule, const bool plain, fm_learner *learner,
                             size_t first, size_t end) {
    const fm_matrix *X = &learner->examples->X;
    if (!fm_is_narrow(X)) {
        learn((loop_kind){rule, plain, ANY_ROWS}, learner, first, end);
    } else if (learner->n_fit_units > 1 || learner->steps) {
        learn((loop_kind){rule, plain, NARROW_ROWS}, learner, first, end);
    } else {
        const double mistakes_before = learner->states[0].mistakes, n_rows = (double)(end - first);
        if (rule == FM_DELTA_RULE || (learner->mistake_rate > MIN_BLOCK_MISTAKES &&
                                      X->n_cols <= MAX_BLOCK_COLS && !is_penalised(learner)))
            first = learn((loop_kind){rule, plain, BLOCKS}, learner, first, end);
        learn((loop_kind){rule, plain, LONE_UNIT}, learner, first, end);
        learner->mistake_rate = (learner->states[0].mistakes - mistakes_before) / n_rows;
    }
}

FM_INLINE void learn_by_rule(fm_learner *learner, size_t first, size_t end, const fm_rule rule) {
    const fm_examples *examples = learner->examples;
    if (is_penalised(learner) || learner->lags || learner->steps || examples->centre_dots ||
        examples->max_rates)
        learn_by_form(rule, false, learner, first, end);
    else learn_by_form(rule, true, learner, first, end);
}

/* Draws the rows order[first:end] and learns from them, or with `steps` only works out their steps.
 */
static void learn_rows(fm_learner *learner, size_t first, size_t end) {
    assert(learner->examples->X.dtype == DTYPE && end <= learner->examples->X.n_rows);
    assert(learner->rule == FM_PERCEPTRON_RULE || !is_penalised(learner));
    if (learner->seed)
        fm_shuffle(learner->order, learner->examples->X.n_rows, first, end, learner->seed);
    if (learner->rule == FM_PERCEPTRON_RULE) learn_by_rule(learner, first, end, FM_PERCEPTRON_RULE);
    else learn_by_rule(learner, first, end, FM_DELTA_RULE);
}

/* Takes the steps that learn_rows has stored. */
static void apply_steps(fm_learner *learner, size_t first, size_t end) {
    assert(learner->steps && first >= learner->batch_start);
    const loop_kind kind = {.form = fm_is_narrow(&learner->examples->X) ? NARROW_ROWS : ANY_ROWS};
    const size_t count = learner->units.count;
    for (size_t t = first; t < end; t++) {
        for (size_t u = 0; u < count; u++)
            take_step(kind, learner, learner->examples, &learner->states[u], u,
                      (size_t)learner->order[t],
                      learner->steps[(t - learner->batch_start) * count + u]);
    }
}

FM_INLINE void evaluate(const loop_kind kind, fm_learner *learner, const fm_examples *shared,
                        size_t first, size_t end) {
    const fm_examples examples = examples_for(kind, shared);
    const fm_units published = learner->published;
    const bool lone = kind.form == LONE_UNIT;
    fm_unit only = learner->states[0], *states = lone ? &only : learner->states;
    double only_dot, *dots = lone ? &only_dot : learner->dots;
    for (size_t row = first; row < end; row++) {
        dots_of_row(kind, fm_row_of(&examples.X, row), NULL, &published, dots);
        for (size_t u = 0; u < (lone ? 1 : published.count); u++) {
            double output = dots[u] + states[u].published_intercept;
            if (examples.centre_dots)
                output -= states[u].published_centre_weight * examples.centre_dots[row];
            step_for_row(kind, &states[u], target_of(kind.rule, &examples, row, &states[u]), output,
                         examples.weights ? examples.weights[row] : 1, 0);
        }
    }
    if (lone) learner->states[0] = only;
}

/* Adds the losses of the published weights on rows [first, end) to the units'. */
static void evaluate_rows(fm_learner *learner, const fm_examples *examples, size_t first,
                          size_t end) {
    assert(examples->X.dtype == DTYPE && end <= examples->X.n_rows);
    const fm_rule rule = learner->rule;
    const bool narrow = fm_is_narrow(&examples->X);
    if (narrow && learner->n_fit_units == 1 && rule == FM_DELTA_RULE)
        evaluate((loop_kind){FM_DELTA_RULE, false, LONE_UNIT}, learner, examples, first, end);
    else
        evaluate((loop_kind){rule, false, narrow ? NARROW_ROWS : ANY_ROWS}, learner, examples,
                 first, end);
}
