/* Sums over the rows of a linear machine's losses. Only the float64 variants' are called. */

FM_INLINE vec at_row(const double *array, size_t i) {
    return load((const real *)(const void *)array + i);
}
FM_INLINE vec vec_clip(vec x, vec lower, vec upper) { return vec_min(upper, vec_max(lower, x)); }
FM_INLINE vec vec_shrink(vec x, vec amount) { return x - vec_clip(x, -amount, amount); }

static fm_loss_sums sum_losses(const fm_losses *l) {
    const vec epsilon = splat((real)l->epsilon);
    const real half_softness = (real)(l->softness / 2);
    vec loss = {0}, gap = {0}, linear = {0}, quadratic = {0}, total = {0}, size = {0}, length = {0};
    for (size_t i = 0; i < l->count; i += LANES) {
        vec error = at_row(l->errors, i), a = at_row(l->multipliers, i), cost = at_row(l->costs, i);
        vec beyond = vec_shrink(error, epsilon), lower = at_row(l->lower, i),
            upper = at_row(l->upper, i);
        vec own = half_softness > 0 ? beyond * vec_clip(beyond, lower, upper)
                                    : vec_max(beyond * lower, beyond * upper);
        vec penalty = epsilon * vec_abs(a), square = half_softness * a * a;
        loss += cost * own;
        gap += cost * (own - a * error + penalty + square);
        linear += cost * (a * at_row(l->targets, i) - penalty);
        quadratic += cost * square;
        total += cost * a;
        size += cost * vec_abs(a);
        length += cost * vec_abs(a) * at_row(l->lengths, i);
    }
    return (fm_loss_sums){sum_lanes(loss),      sum_lanes(gap),   sum_lanes(linear),
                          sum_lanes(quadratic), sum_lanes(total), sum_lanes(size),
                          sum_lanes(length)};
}

FM_INLINE vec gains_at(fm_smoothing smoothing, size_t i) {
    return smoothing.gains ? at_row(smoothing.gains, i) : splat((real)smoothing.gain);
}

FM_INLINE vec best_multipliers(const fm_losses *l, fm_smoothing smoothing, size_t i, vec errors) {
    vec beyond = vec_shrink(errors + at_row(smoothing.offsets, i), splat((real)l->epsilon));
    return vec_clip(gains_at(smoothing, i) * beyond, at_row(l->lower, i), at_row(l->upper, i));
}

FM_INLINE mask is_curved(const fm_losses *l, size_t i, vec a) {
    const mask has_no_kink = splat((real)l->epsilon) == 0;
    return (a > at_row(l->lower, i)) & (a < at_row(l->upper, i)) & ((a != 0) | has_no_kink);
}

/* Marks the free rows: those that have a cost, and whose smoothed loss is curved. */
static void mark_free(const fm_losses *losses, bool *is_free) {
    typedef int8_t bytes __attribute__((vector_size(LANES)));
    const fm_losses l = *losses;
    for (size_t i = 0; i < l.count; i += LANES) {
        const mask found = is_curved(&l, i, at_row(l.multipliers, i)) & (at_row(l.costs, i) > 0);
        const bytes flags = __builtin_convertvector(found & 1, bytes);
        __builtin_memcpy(is_free + i, &flags, sizeof flags);
    }
}

/* The first and second derivatives of the smoothed loss after a step along `changes` of the scores.
 */
static void slope_of_losses(const fm_losses *l, fm_smoothing smoothing, const double *changes,
                            double step, double *slope, double *curvature) {
    vec first = {0}, second = {0};
    for (size_t i = 0; i < l->count; i += LANES) {
        vec change = at_row(changes, i), weighted = change * at_row(l->costs, i);
        vec a = best_multipliers(l, smoothing, i, at_row(l->errors, i) - (real)step * change);
        first -= a * weighted;
        second += keep_where(is_curved(l, i, a), change * weighted * gains_at(smoothing, i));
    }
    *slope = sum_lanes(first);
    *curvature = sum_lanes(second);
}

/* Takes that step, and writes the best multipliers there to `out`. */
static void step_losses(const fm_losses *l, fm_smoothing smoothing, const double *changes,
                        double step, double *out) {
    for (size_t i = 0; i < l->count; i += LANES) {
        vec errors = at_row(l->errors, i) - (real)step * at_row(changes, i);
        store((real *)(void *)l->errors + i, errors);
        store((real *)(void *)out + i, best_multipliers(l, smoothing, i, errors));
    }
}
