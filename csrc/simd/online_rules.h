/* The perceptron rule and the delta rule, row by row. */

/* Flushing earlier keeps the averaged weights, a difference of large sums, accurate. */
#define MIN_SCALE 1e-4
/* How far ahead shuffled rows are fetched. */
#define LEAD_BYTES 8192

FM_INLINE double target_of(const fm_examples *examples, size_t row, const fm_unit *unit) {
    static const double signs[2] = {-1, 1};
    if (examples->labels) return signs[examples->labels[row] == unit->target];
    return examples->targets[row * examples->n_targets + (size_t)unit->target];
}

FM_INLINE void prefetch_target(const fm_examples *examples, size_t row) {
    if (examples->labels) __builtin_prefetch(examples->labels + row);
    else __builtin_prefetch(examples->targets + row * examples->n_targets);
}

/* Adds the row's loss to the unit's, and returns the size of its step: 0 for none. */
FM_INLINE double step_for_row(const fm_rule rule, fm_unit *unit, double target, double output,
                              double weight, double max_rate) {
    if (rule == FM_PERCEPTRON_RULE) {
        if (__builtin_expect(target * output > 0, 1)) return 0;
        weight *= unit->class_weights[target > 0];
        unit->loss += weight;
        unit->mistakes += weight > 0;
        return unit->rate * weight * target;
    }
    double error = target - output, rate = unit->rate * weight;
    unit->loss += weight * error * error;
    return FM_MIN(rate, max_rate) * error;
}

/* `plain` promises no penalty, average, centring or batch, and leaves their code out. */
FM_INLINE void take_step(const fm_learner *learner, const fm_examples *examples, fm_unit *unit,
                         size_t u, size_t row, double step, const bool plain) {
    const fm_units *units = &learner->units;
    const fm_row x = fm_row_of(&examples->X, row);
    const size_t at = u * units->unit_stride;
    const double stored_step = plain ? step : step / learner->scale;
    row_add(x, stored_step, units->weights + at, units->feature_stride);
    double intercept_step = learner->intercept_step * step;
    if (!plain && examples->centre_dots) {
        intercept_step *= 1 + examples->centre_norm - examples->centre_dots[row];
        unit->centre_weight += step;
        unit->centre_lag += learner->n_averaged * step;
    }
    unit->intercept += intercept_step;
    if (plain || !learner->lags) return;
    row_add(x, learner->scale_sum * stored_step, learner->lags + at, units->feature_stride);
    unit->intercept_lag += learner->n_averaged * intercept_step;
}

static void pay_l1_of_row(fm_learner *learner, fm_row x) {
    const fm_units units = learner->units;
    for (size_t u = 0; u < units.count; u++)
        for (size_t e = 0; e < x.count; e++)
            if (((const real *)x.values)[e] != 0)
                fm_pay_l1(learner,
                          u * units.unit_stride + fm_index(x.columns, e) * units.feature_stride);
}

FM_INLINE void learn(fm_learner *shared, size_t first, size_t end, const fm_rule rule,
                     const bool plain, const bool single, const bool dense) {
    /* Local copies stay in registers: the compiler cannot know that weights do not overlap them. */
    fm_learner local = *shared, *learner = plain ? &local : shared;
    fm_examples examples = *learner->examples;
    fm_unit only = learner->states[0];
    examples.X.dtype = DTYPE;
    if (dense) examples.X.offsets = NULL;
    const size_t count = single ? 1 : learner->units.count;
    const size_t lead =
        FM_MIN(2 * PREFETCH_ROWS, LEAD_BYTES / (fm_mean_row_size(&examples.X) * sizeof(real)) + 1);
    for (size_t t = first; t < end; t++) {
        const size_t later = (size_t)learner->order[FM_MIN(t + lead, end - 1)];
        const real *next = fm_row_of(&examples.X, later).values;
        if (fm_is_sparse(&examples.X)) fm_prefetch_row(&examples.X, later);
        prefetch_target(&examples, later);
        const size_t row = (size_t)learner->order[t];
        const fm_row x = fm_row_of(&examples.X, row);
        const double weight = examples.weights ? examples.weights[row] : 1;
        const double max_rate = !plain && examples.max_rates ? examples.max_rates[row] : INFINITY;
        if (!plain && learner->l1_paid) pay_l1_of_row(learner, x);
        double only_dot, *dots = single ? &only_dot : learner->dots;
        if (single) dense_dots(x.values, next, x.count, learner->units.weights, 0, dots, 1);
        else unit_dots(x, next, &learner->units, dots);
        const double scale = learner->scale;
        if (!plain && (learner->scale *= learner->decay) < MIN_SCALE) fm_learner_flush(learner);
        for (size_t u = 0; u < count; u++) {
            fm_unit *unit = single ? &only : &learner->states[u];
            double output = (plain ? dots[u] : scale * dots[u]) + unit->intercept;
            if (!plain && examples.centre_dots)
                output -= unit->centre_weight * examples.centre_dots[row];
            double step =
                step_for_row(rule, unit, target_of(&examples, row, unit), output, weight, max_rate);
            if (!plain && learner->steps)
                learner->steps[(t - learner->batch_start) * count + u] = step;
            else if (rule == FM_DELTA_RULE || step != 0)
                take_step(learner, &examples, unit, u, row, step, plain);
        }
        if (plain) continue;
        learner->l1_owed += learner->l1_step;
        if (!learner->steps) fm_count_iterate(learner);
    }
    if (single) learner->states[0] = only;
}

/* The delta rule for one unit on dense rows, two at a time. Each step needs the output after the
 * last, which would make every row wait for a dot product; but w' . z = w . z + step * (x . z).
 * Returns where it stopped. */
static size_t learn_in_pairs(fm_learner *learner, size_t first, size_t end) {
    fm_examples examples = *learner->examples;
    examples.X.dtype = DTYPE, examples.X.offsets = NULL;
    fm_unit unit = learner->states[0];
    const int32_t *order = learner->order;
    const double constant = learner->intercept_step;
    const size_t n = examples.X.n_cols, whole = n - n % WIDE_LANES;
    double *w = learner->units.weights;
    size_t t = first;
    for (; t + 2 <= end; t += 2) {
        UNROLL for (size_t k = 0; k < 2; k++) {
            const size_t later = (size_t)order[FM_MIN(t + k + 2 * PREFETCH_ROWS, end - 1)];
            fm_prefetch_row(&examples.X, later);
            prefetch_target(&examples, later);
        }
        const size_t a = (size_t)order[t], b = (size_t)order[t + 1];
        const real *x = fm_row_of(&examples.X, a).values, *z = fm_row_of(&examples.X, b).values;
        wide wx = {0}, wz = {0}, xz = {0};
        for (size_t j = 0; j < whole; j += WIDE_LANES) {
            wx += *(wide *)(w + j) * load_wide(x + j);
            wz += *(wide *)(w + j) * load_wide(z + j);
            xz += load_wide(x + j) * load_wide(z + j);
        }
        double of_x = unit.intercept, of_z = unit.intercept, overlap = constant;
        FOR_LAST_COLUMNS(j, whole, n)
            of_x += w[j] * x[j], of_z += w[j] * z[j], overlap += (double)x[j] * z[j];
        double first_step =
            step_for_row(FM_DELTA_RULE, &unit, examples.targets[a], of_x + sum_wide(wx),
                         examples.weights ? examples.weights[a] : 1, INFINITY);
        double second_step =
            step_for_row(FM_DELTA_RULE, &unit, examples.targets[b],
                         of_z + sum_wide(wz) + first_step * (overlap + sum_wide(xz)),
                         examples.weights ? examples.weights[b] : 1, INFINITY);
        for (size_t j = 0; j < whole; j += WIDE_LANES)
            *(wide *)(w + j) =
                *(wide *)(w + j) + first_step * load_wide(x + j) + second_step * load_wide(z + j);
        FOR_LAST_COLUMNS(j, whole, n) w[j] = w[j] + first_step * x[j] + second_step * z[j];
        unit.intercept += constant * (first_step + second_step);
    }
    learner->states[0] = unit;
    return t;
}

FM_INLINE void learn_by_rule(fm_learner *learner, size_t first, size_t end, const fm_rule rule) {
    const fm_examples *examples = learner->examples;
    if (learner->decay != 1 || learner->l1_paid || learner->lags || learner->steps ||
        examples->centre_dots || examples->max_rates)
        learn(learner, first, end, rule, false, false, false);
    else if (fm_is_sparse(&examples->X)) learn(learner, first, end, rule, true, false, false);
    else if (learner->units.count > 1) learn(learner, first, end, rule, true, false, true);
    else if (rule == FM_DELTA_RULE && examples->n_targets == 1)
        learn(learner, learn_in_pairs(learner, first, end), end, rule, true, true, true);
    else learn(learner, first, end, rule, true, true, true);
}

/* Learns from rows order[first:end], or with `steps` only works out their steps. */
static void learn_rows(fm_learner *learner, size_t first, size_t end) {
    assert(learner->examples->X.dtype == DTYPE && end <= learner->examples->X.n_rows);
    if (learner->rule == FM_PERCEPTRON_RULE) learn_by_rule(learner, first, end, FM_PERCEPTRON_RULE);
    else learn_by_rule(learner, first, end, FM_DELTA_RULE);
}

/* Takes the steps that learn_rows has stored. */
static void apply_steps(fm_learner *learner, size_t first, size_t end) {
    assert(learner->steps && first >= learner->batch_start);
    const size_t count = learner->units.count;
    for (size_t t = first; t < end; t++) {
        for (size_t u = 0; u < count; u++)
            take_step(learner, learner->examples, &learner->states[u], u, (size_t)learner->order[t],
                      learner->steps[(t - learner->batch_start) * count + u], false);
    }
}

FM_INLINE void evaluate_by_rule(fm_learner *learner, const fm_examples *shared, size_t first,
                                size_t end, const fm_rule rule, const bool single) {
    fm_examples examples = *shared;
    examples.X.dtype = DTYPE;
    if (single) examples.X.offsets = NULL, examples.centre_dots = NULL;
    const fm_units published = learner->published;
    fm_unit only = learner->states[0];
    for (size_t row = first; row < end; row++) {
        const fm_row x = fm_row_of(&examples.X, row);
        if (!single) unit_dots(x, NULL, &published, learner->dots);
        for (size_t u = 0; u < (single ? 1 : published.count); u++) {
            fm_unit *unit = single ? &only : &learner->states[u];
            double output = (single ? row_dot(x, published.weights) : learner->dots[u]) +
                            learner->published_intercepts[u];
            if (examples.centre_dots)
                output -= learner->published_centre_weights[u] * examples.centre_dots[row];
            step_for_row(rule, unit, target_of(&examples, row, unit), output,
                         examples.weights ? examples.weights[row] : 1, 0);
        }
    }
    if (single) learner->states[0] = only;
}

/* Adds the losses of the published weights on rows [first, end) to the units'. */
static void evaluate_rows(fm_learner *learner, const fm_examples *examples, size_t first,
                          size_t end) {
    assert(examples->X.dtype == DTYPE && end <= examples->X.n_rows);
    if (learner->rule == FM_PERCEPTRON_RULE)
        evaluate_by_rule(learner, examples, first, end, FM_PERCEPTRON_RULE, false);
    else if (examples->n_targets > 1 || fm_is_sparse(&examples->X))
        evaluate_by_rule(learner, examples, first, end, FM_DELTA_RULE, false);
    else evaluate_by_rule(learner, examples, first, end, FM_DELTA_RULE, true);
}
