/* Sequential minimal optimisation of a working set, with second-order choice of the pair
 * (Fan, Chen and Lin, 2005). */

/* Stands in for the curvature between equal rows, or where the kernel is not positive definite. */
#define MIN_CURVATURE ((real)1e-12)

/* A candidate carries its index in the low bits of its score, so that a maximum finds both. */
#define INDEX_BITS ((real_bits)FM_MAX_WORKING_SET - 1)

FM_INLINE vec tagged(vec scores, mask indices) {
    return (vec)(((mask)scores & ~INDEX_BITS) | indices);
}

FM_INLINE size_t tag_of(real score) {
    real_bits bits;
    memcpy(&bits, &score, sizeof bits);
    return (size_t)(bits & INDEX_BITS);
}

/* The gradient is in units of the opening gap, so that float32 suits any scale. A barrier is 0
 * where a variable of the group may move that way and -FAR_AWAY elsewhere. */
typedef struct {
    real *gradient, *diagonal;
    real *rise_barriers[FM_MAX_GROUPS], *fall_barriers[FM_MAX_GROUPS];
    size_t width;
} working_state;

FM_INLINE void set_barriers(working_state *w, const fm_subproblem *p, size_t i) {
    w->rise_barriers[p->groups[i]][i] = p->beta[i] < p->upper[i] ? 0 : -FAR_AWAY;
    w->fall_barriers[p->groups[i]][i] = p->beta[i] > p->lower[i] ? 0 : -FAR_AWAY;
}

typedef struct {
    size_t riser;
    real gap;
} violation;

/* Adds step * (rising - falling) to the gradient if `moved`, then finds the group's worst gap. */
FM_INLINE violation worst_violation(working_state *w, size_t group, const bool moved, real step,
                                    const real *rising, const real *falling) {
    vec best_rise = splat(-FAR_AWAY), best_fall = splat(-FAR_AWAY);
    mask indices = lane_numbers();
    for (size_t at = 0; at < w->width; at += LANES, indices += LANES) {
        vec gradient = load(w->gradient + at);
        if (moved) {
            gradient += step * (load(rising + at) - load(falling + at));
            store(w->gradient + at, gradient);
        }
        best_rise =
            vec_max(best_rise, tagged(load(w->rise_barriers[group] + at) - gradient, indices));
        best_fall = vec_max(best_fall, load(w->fall_barriers[group] + at) + gradient);
    }
    real rise = max_lane(best_rise);
    return (violation){tag_of(rise), rise + max_lane(best_fall)};
}

/* The variable whose fall, against the rise of `riser`, lowers the objective most. */
FM_INLINE size_t best_partner(const working_state *w, size_t group, size_t riser, const real *row) {
    const real riser_gradient = w->gradient[riser], riser_diagonal = w->diagonal[riser];
    vec best = splat(0);
    mask indices = lane_numbers();
    for (size_t at = 0; at < w->width; at += LANES, indices += LANES) {
        vec slope = load(w->gradient + at) - riser_gradient + load(w->fall_barriers[group] + at);
        slope = vec_max(splat(0), slope);
        vec curvature = load(w->diagonal + at) + riser_diagonal - 2 * load(row + at);
        best = vec_max(best,
                       tagged(slope * slope / vec_max(splat(MIN_CURVATURE), curvature), indices));
    }
    return tag_of(max_lane(best));
}

/* Adds to `gain`, leaves `gradient` behind, and returns the number of iterations. */
static int64_t iterate_pairs(fm_subproblem *p, int64_t max_iter) {
    assert(p->dtype == DTYPE && p->stride >= fm_round_up(p->size, LANES));
    working_state w;
    const real *kernel = p->kernel;
    w.width = fm_round_up(p->size, LANES);
    w.gradient = (real *)(void *)p->pair_state, w.diagonal = w.gradient + w.width;
    for (size_t g = 0; g < FM_MAX_GROUPS; g++) {
        w.rise_barriers[g] = w.gradient + (2 + 2 * g) * w.width;
        w.fall_barriers[g] = w.rise_barriers[g] + w.width;
    }
    for (size_t i = 0; i < w.width; i++) {
        for (size_t g = 0; g < p->n_groups; g++)
            w.rise_barriers[g][i] = w.fall_barriers[g][i] = -FAR_AWAY;
        w.gradient[i] = i < p->size ? (real)fm_clip(p->gradient[i] / p->gap, -1e12, 1e12) : 0;
        w.diagonal[i] = i < p->size ? kernel[i * p->stride + i] : 0;
        if (i < p->size) set_barriers(&w, p, i);
    }
    const real tol = (real)(p->tol / p->gap);
    violation worst = worst_violation(&w, 0, false, 0, NULL, NULL);
    int64_t iterations = 0;
    for (; iterations < max_iter; iterations++) {
        for (size_t g = 1; g < p->n_groups; g++) {
            violation other = worst_violation(&w, g, false, 0, NULL, NULL);
            if (other.gap > worst.gap) worst = other;
        }
        if (!(worst.gap > tol)) break;
        const size_t i = worst.riser, group = p->groups[i];
        const real *rising = kernel + i * p->stride;
        const size_t j = best_partner(&w, group, i, rising);
        if (j >= p->size || w.fall_barriers[group][j] != 0 || !(w.gradient[j] > w.gradient[i]))
            break;

        const double slope = p->gap * (w.gradient[j] - w.gradient[i]);
        const double curvature =
            FM_MAX(w.diagonal[i] + w.diagonal[j] - 2 * rising[j], MIN_CURVATURE);
        const double room_above = p->upper[i] - p->beta[i], room_below = p->beta[j] - p->lower[j];
        const double room = FM_MIN(room_above, room_below), step = FM_MIN(slope / curvature, room);
        /* A step that rounding alone keeps from a bound reaches it, or it would count as free. */
        p->beta[i] = step >= room_above * (1 - 1e-12) ? p->upper[i] : p->beta[i] + step;
        p->beta[j] = step >= room_below * (1 - 1e-12) ? p->lower[j] : p->beta[j] - step;
        p->gain += step * (slope - step * curvature / 2);
        set_barriers(&w, p, i);
        set_barriers(&w, p, j);
        worst = worst_violation(&w, 0, true, (real)(step / p->gap), rising, kernel + j * p->stride);
    }
    p->violation = worst.gap * p->gap;
    return iterations;
}
