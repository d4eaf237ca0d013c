/* Stochastic gradient descent, row by row. The perceptron rule and the delta rule are cases of it.
 */

#include "narrow_rows.h"
#include "row_losses.h"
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

/* The perceptron's losses, FM_MISTAKES and FM_HINGE, take labels and leave most rows alone. */
typedef enum { SELDOM_STEPS, ALWAYS_STEPS } loop_rule;

typedef enum {
    PLAIN,    /* the perceptron rule or the delta rule, and nothing else */
    DECAYING, /* any loss, a schedule and the L2 penalty */
    GENERAL,  /* also the L1 penalty, an average, centring, a limit on the rate and batches */
} loop_extras;

/* What a copy of a loop is compiled for. */
typedef struct {
    loop_rule rule;
    loop_extras extras;
    enum { ANY_ROWS, NARROW_ROWS, LONE_UNIT, BLOCKS } form; /* each promises those before it */
} loop_kind;

/* A copy that stays in registers, and tells the compiler what the kind of loop implies. */
FM_INLINE fm_examples examples_for(const loop_kind kind, const fm_examples *shared) {
    fm_examples examples = *shared;
    examples.X.dtype = DTYPE;
    if (kind.form >= NARROW_ROWS) examples.X.offsets = NULL, examples.centre_dots = NULL;
    if (kind.extras < GENERAL) examples.max_rates = examples.centre_dots = NULL;
    return examples;
}

FM_INLINE bool has_labels(const loop_kind kind, const fm_examples *examples) {
    return kind.rule == SELDOM_STEPS || (kind.extras != PLAIN && examples->labels);
}

typedef struct {
    double value;
    bool is_own; /* the row is of the unit's class */
} row_target;

FM_INLINE row_target target_of(const loop_kind kind, const fm_examples *examples, size_t row,
                               const fm_unit *unit) {
    static const double signs[2] = {-1, 1};
    if (!has_labels(kind, examples))
        return (row_target){examples->targets[row * examples->n_targets + (size_t)unit->target], 0};
    const bool is_own = examples->labels[row] == unit->target;
    return (row_target){signs[is_own], is_own};
}

/* Starts to fetch all that is known of a row, and returns its values. Those of a dense row are left
 * to be fetched during the sums of an earlier one. */
FM_INLINE const real *prefetch_example(const loop_kind kind, const fm_examples *examples,
                                       size_t row) {
    if (fm_is_sparse(&examples->X)) fm_prefetch_row(&examples->X, row);
    if (has_labels(kind, examples)) __builtin_prefetch(examples->labels + row);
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

FM_INLINE double weight_of_loss(const loop_kind kind, const fm_row_loss *loss, double weight) {
    return kind.extras != PLAIN && loss->counts_alike ? weight > 0 : weight;
}

/* Adds the row's loss to the unit's, and returns the size of its step: 0 for none. */
FM_INLINE double step_for_row(const loop_kind kind, const fm_row_loss *loss, fm_unit *unit,
                              row_target aim, double output, double weight, double pace,
                              double max_rate) {
    static const fm_row_loss squared_error = {.kind = FM_SQUARED_ERROR};
    const bool plain = kind.extras == PLAIN;
    const double target = aim.value;
    if (kind.rule == SELDOM_STEPS) {
        const double lead = plain ? target * output : target * output - loss->margin;
        if (kind.form != BLOCKS && __builtin_expect(lead > 0, 1)) return 0;
        weight *= unit->class_weights[aim.is_own];
        const double step = unit->rate * pace * target * weight;
        if (kind.form == BLOCKS) weight = unless_positive(lead, weight);
        unit->loss +=
            (plain || loss->kind == FM_MISTAKES ? 1 : -lead) * weight_of_loss(kind, loss, weight);
        unit->mistakes += weight > 0;
        return kind.form == BLOCKS ? unless_positive(lead, step) : step;
    }
    if (!plain) weight *= unit->class_weights[aim.is_own];
    const lesson taught = lesson_of(plain ? &squared_error : loss, target, output,
                                    unit->rate * pace, weight, max_rate);
    unit->loss += weight_of_loss(kind, loss, weight) * taught.loss;
    return taught.step;
}

FM_INLINE void add_row(const loop_kind kind, fm_row x, double factor, double *w, size_t stride) {
    const real *values = x.values;
    if (kind.form == ANY_ROWS) row_add(x, factor, w, stride);
    else narrow_add(&values, x.count, &factor, w, 1);
}

FM_INLINE void move_weights(const loop_kind kind, const fm_learner *learner, fm_row x, size_t u,
                            double stored_step) {
    const size_t at = u * learner->units.unit_stride, stride = learner->units.feature_stride;
    /* A block adds its rows to the weights itself, all at once. */
    if (kind.form != BLOCKS) add_row(kind, x, stored_step, learner->units.weights + at, stride);
    if (learner->lags)
        add_row(kind, x, learner->scale_sum * stored_step, learner->lags + at, stride);
}

/* As move_weights, for all the units, which lie side by side. It overwrites what follows `steps`.
 */
FM_INLINE void move_all_weights(const fm_learner *learner, fm_row x, double *steps) {
    const size_t count = learner->units.count, stride = learner->units.feature_stride;
    const double factor = 1 / learner->scale;
    *(wide *)(steps + count) = (wide){0};
    add_to_units(x, factor, steps, learner->units.weights, stride, count);
    if (learner->lags)
        add_to_units(x, learner->scale_sum * factor, steps, learner->lags, stride, count);
}

FM_INLINE void move_intercept(const fm_learner *learner, const fm_examples *examples, fm_unit *unit,
                              size_t row, double step) {
    double intercept_step = learner->intercept_step * step;
    if (examples->centre_dots) {
        intercept_step *= 1 + examples->centre_norm - examples->centre_dots[row];
        unit->centre_weight += step;
        unit->centre_lag += learner->n_averaged * step;
    }
    unit->intercept += intercept_step;
    if (learner->lags) unit->intercept_lag += learner->n_averaged * intercept_step;
}

FM_INLINE void pay_l1_of_row(const fm_learner *learner, fm_row x) {
    const fm_units units = learner->units;
    if (learner->l1_on_zeros && !x.columns) {
        for (size_t u = 0; u < units.count; u++) fm_pay_l1(learner, u * units.unit_stride, x.count);
        return;
    }
    for (size_t e = 0; e < x.count; e++) {
        if (((const real *)x.values)[e] == 0) continue;
        const size_t at = fm_index(x.columns, e) * units.feature_stride;
        if (units.feature_stride > 1) fm_pay_l1(learner, at, units.count);
        else
            for (size_t u = 0; u < units.count; u++)
                fm_pay_l1(learner, at + u * units.unit_stride, 1);
    }
}

FM_INLINE void flush_if_small(fm_learner *learner, fm_learner *shared) {
    if (__builtin_expect(learner->scale >= MIN_SCALE, 1)) return;
    /* Passing `learner` would take it out of registers. */
    shared->scale = FM_MAX(learner->scale, 0), shared->scale_sum = learner->scale_sum;
    shared->l1_owed = learner->l1_owed;
    fm_learner_flush(shared);
    learner->scale = 1, learner->scale_sum = 0;
}

/* The update for the row order[t], given its products with the stored weights, or in a block its
 * output. Returns the last unit's step. */
FM_INLINE double learn_row(const loop_kind kind, fm_learner *learner, fm_learner *shared,
                           const fm_examples *examples, fm_unit *states, size_t t, double *dots) {
    const size_t row = (size_t)learner->order[t], count = learner->units.count;
    const double weight = examples->weights ? examples->weights[row] : 1;
    const double max_rate = examples->max_rates ? examples->max_rates[row] : INFINITY;
    const double scale = learner->scale;
    const double pace = learner->paces ? *learner->paces++ : 1;
    if (kind.extras == DECAYING || learner->l2 != 0) {
        learner->scale *= 1 - learner->l2 * states[0].rate * pace;
        if (kind.form != BLOCKS) flush_if_small(learner, shared);
    }
    const bool moves_all = kind.rule == ALWAYS_STEPS && kind.form == ANY_ROWS &&
                           learner->units.feature_stride > 1 && !learner->steps;
    double step = 0;
    for (size_t u = 0; u < count; u++) {
        fm_unit *unit = &states[u];
        double output = kind.form == BLOCKS ? dots[u] : scale * dots[u] + unit->intercept;
        if (examples->centre_dots) output -= unit->centre_weight * examples->centre_dots[row];
        const row_target target = target_of(kind, examples, row, unit);
        step = step_for_row(kind, &learner->loss, unit, target, output, weight, pace, max_rate);
        if (moves_all) dots[u] = step;
        if (learner->steps) {
            learner->steps[(t - learner->batch_start) * count + u] = step;
        } else if (kind.form == BLOCKS || step != 0) {
            if (!moves_all)
                move_weights(kind, learner, fm_row_of(&examples->X, row), u,
                             step * (1 / learner->scale));
            move_intercept(learner, examples, unit, row, step);
        }
    }
    if (moves_all) move_all_weights(learner, fm_row_of(&examples->X, row), dots);
    if (learner->l1_paid) learner->l1_owed += learner->l1 * states[0].rate * pace;
    if (learner->lags && !learner->steps) fm_count_iterate(learner);
    return step;
}

/* A row that follows a step would wait for its product with the new weights. But
 * (w + step x) . z = w . z + step (x . z), so a block's products can all come first. */
FM_INLINE void learn_block(const loop_kind kind, fm_learner *learner, fm_learner *shared,
                           const fm_examples *examples, fm_unit *unit, size_t first, size_t later) {
    const size_t n = examples->X.n_cols;
    const real *x[BLOCK_ROWS], *next[BLOCK_ROWS];
    UNROLL for (size_t r = 0; r < BLOCK_ROWS; r++) {
        x[r] = fm_row_of(&examples->X, (size_t)learner->order[first + r]).values;
        next[r] = prefetch_example(kind, examples, (size_t)learner->order[later + r]);
    }
    double overlaps[BLOCK_PAIRS + WIDE_LANES], steps[BLOCK_ROWS], *w = learner->units.weights;
    /* The overlaps of the stored weights are scaled, and those of the intercept are not. */
    const bool decays = kind.extras != PLAIN;
    if (decays) flush_if_small(learner, shared);
    narrow_overlaps(x, n, decays ? 0 : learner->intercept_step, overlaps);
    const wide dots = narrow_tile(x, next, n, w, 0, BLOCK_ROWS, 1);
    const wide outputs = dots + unit->intercept;
    double intercept = unit->intercept, to_stored[BLOCK_ROWS];
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        double output = decays ? learner->scale * dots[r] + intercept : outputs[r];
        UNROLL for (int q = 0; q < r; q++) {
            double overlap = overlaps[pair_number(r, q)];
            if (decays) overlap = learner->scale * to_stored[q] * overlap + learner->intercept_step;
            output += steps[q] * overlap;
        }
        steps[r] = learn_row(kind, learner, shared, examples, unit, first + (size_t)r, &output);
        to_stored[r] = 1 / learner->scale;
    }
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) steps[r] *= to_stored[r];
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
    if (kind.extras < GENERAL) learner.lags = learner.steps = NULL;
    if (kind.extras < GENERAL || kind.form == BLOCKS) learner.l1_paid = NULL;
    if (kind.extras == PLAIN) learner.scale = 1, learner.l2 = 0, learner.paces = NULL;
    const size_t n_rows = kind.form == BLOCKS ? BLOCK_ROWS : 1;
    const size_t lead =
        FM_MIN(2 * PREFETCH_ROWS, LEAD_BYTES / (fm_mean_row_size(&examples.X) * sizeof(real)) + 1);
    const bool fetches_weights = kind.form == ANY_ROWS && learner.units.feature_stride > 1 &&
                                 learner.n_fit_units * examples.X.n_cols > MAX_CACHED_WEIGHTS;
    size_t t = first;
    for (; t + n_rows <= end; t += n_rows) {
        const size_t later = FM_MIN(t + lead, end - n_rows);
        if (kind.form == BLOCKS) {
            learn_block(kind, &learner, shared, &examples, states, t, later);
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
        learn_row(kind, &learner, shared, &examples, states, t, dots);
    }
    if (lone) shared->states[0] = only;
    if (kind.extras != PLAIN) shared->paces = learner.paces;
    shared->scale = learner.scale, shared->l1_owed = learner.l1_owed;
    shared->scale_sum = learner.scale_sum, shared->n_averaged = learner.n_averaged;
    return t;
}

/* A block can neither pay the L1 penalty nor flush a scale that falls to 0 within it. */
FM_INLINE bool suits_blocks(const fm_learner *learner, size_t first, size_t end) {
    const double *paces = learner->paces;
    const double pace = paces ? FM_MAX(paces[0], paces[end - first - 1]) : 1;
    return !learner->l1_paid && learner->l2 * learner->states[0].rate * pace < 0.5;
}

/* Each loop is a function of its own, which leaves the compiler freer with its registers. */
typedef size_t row_loop(fm_learner *learner, size_t first, size_t end);
#define DEFINE_LOOP(rule, extras, form)                                                            \
    static size_t learn_##rule##_##extras##_##form(fm_learner *learner, size_t first,              \
                                                   size_t end) {                                   \
        return learn((loop_kind){rule, extras, form}, learner, first, end);                        \
    }
#define LIST_LOOP(rule, extras, form) [rule][extras][form] = learn_##rule##_##extras##_##form,
#define EACH_FORM(DO, ...)                                                                         \
    DO(__VA_ARGS__, ANY_ROWS)                                                                      \
    DO(__VA_ARGS__, NARROW_ROWS) DO(__VA_ARGS__, LONE_UNIT) DO(__VA_ARGS__, BLOCKS)
#define EACH_EXTRAS(DO, rule)                                                                      \
    EACH_FORM(DO, rule, PLAIN) EACH_FORM(DO, rule, DECAYING) EACH_FORM(DO, rule, GENERAL)
#define EACH_LOOP(DO) EACH_EXTRAS(DO, SELDOM_STEPS) EACH_EXTRAS(DO, ALWAYS_STEPS)
EACH_LOOP(DEFINE_LOOP)
static row_loop *const row_loops[ALWAYS_STEPS + 1][GENERAL + 1][BLOCKS + 1] = {
    EACH_LOOP(LIST_LOOP)};

static loop_extras extras_of(const fm_learner *learner) {
    const fm_examples *examples = learner->examples;
    if (learner->l1_paid || learner->lags || learner->steps || examples->centre_dots ||
        examples->max_rates)
        return GENERAL;
    const bool is_plain =
        learner->loss.kind == FM_MISTAKES || learner->loss.kind == FM_SQUARED_ERROR;
    return is_plain && learner->l2 == 0 && !learner->paces ? PLAIN : DECAYING;
}

static void run_loops(fm_learner *learner, size_t first, size_t end) {
    const loop_rule rule = learner->loss.kind <= FM_HINGE ? SELDOM_STEPS : ALWAYS_STEPS;
    row_loop *const *by_form = row_loops[rule][extras_of(learner)];
    const fm_matrix *X = &learner->examples->X;
    if (!fm_is_narrow(X)) {
        by_form[ANY_ROWS](learner, first, end);
    } else if (learner->n_fit_units > 1 || learner->steps) {
        by_form[NARROW_ROWS](learner, first, end);
    } else {
        const double mistakes_before = learner->states[0].mistakes, n_rows = (double)(end - first);
        const bool steps_often =
            rule == ALWAYS_STEPS ||
            (learner->mistake_rate > MIN_BLOCK_MISTAKES && X->n_cols <= MAX_BLOCK_COLS);
        if (steps_often && suits_blocks(learner, first, end))
            first = by_form[BLOCKS](learner, first, end);
        by_form[LONE_UNIT](learner, first, end);
        learner->mistake_rate = (learner->states[0].mistakes - mistakes_before) / n_rows;
    }
}

/* Draws the rows order[first:end] and learns from them, or with `steps` only works out their steps.
 */
static void learn_rows(fm_learner *learner, size_t first, size_t end) {
    assert(learner->examples->X.dtype == DTYPE && end <= learner->examples->X.n_rows);
    assert(first < end && !(learner->steps && (learner->l2 != 0 || learner->l1_paid)));
    if (learner->seed)
        fm_shuffle(learner->order, learner->examples->X.n_rows, first, end, learner->seed);
    if (learner->paces) fill_paces(learner->clock, learner->power, end - first, learner->paces);
    learner->clock += (double)(end - first);
    double *const paces = learner->paces; /* each row moves it on */
    run_loops(learner, first, end);
    learner->paces = paces;
}

/* Takes the steps that learn_rows has stored. */
static void apply_steps(fm_learner *learner, size_t first, size_t end) {
    assert(learner->steps && first >= learner->batch_start);
    const loop_kind kind = {.form = fm_is_narrow(&learner->examples->X) ? NARROW_ROWS : ANY_ROWS};
    const size_t count = learner->units.count;
    for (size_t t = first; t < end; t++) {
        const size_t row = (size_t)learner->order[t];
        for (size_t u = 0; u < count; u++) {
            const double step = learner->steps[(t - learner->batch_start) * count + u];
            move_weights(kind, learner, fm_row_of(&learner->examples->X, row), u, step);
            move_intercept(learner, learner->examples, &learner->states[u], row, step);
        }
    }
}

FM_INLINE void evaluate(const loop_kind kind, fm_learner *learner, const fm_examples *shared,
                        size_t first, size_t end) {
    const fm_examples examples = examples_for(kind, shared);
    const loop_kind plain = {kind.rule, PLAIN, kind.form};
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
            step_for_row(plain, NULL, &states[u], target_of(plain, &examples, row, &states[u]),
                         output, examples.weights ? examples.weights[row] : 1, 1, 0);
        }
    }
    if (lone) learner->states[0] = only;
}

/* Adds the published weights' mistakes or squared errors on rows [first, end) to the units' losses.
 */
static void evaluate_rows(fm_learner *learner, const fm_examples *examples, size_t first,
                          size_t end) {
    assert(examples->X.dtype == DTYPE && end <= examples->X.n_rows);
    const loop_rule rule = examples->labels ? SELDOM_STEPS : ALWAYS_STEPS;
    const bool narrow = fm_is_narrow(&examples->X);
    if (narrow && learner->n_fit_units == 1 && rule == ALWAYS_STEPS)
        evaluate((loop_kind){ALWAYS_STEPS, GENERAL, LONE_UNIT}, learner, examples, first, end);
    else
        evaluate((loop_kind){rule, GENERAL, narrow ? NARROW_ROWS : ANY_ROWS}, learner, examples,
                 first, end);
}
