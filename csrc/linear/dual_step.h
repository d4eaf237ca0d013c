/* One step of coordinate descent on the dual: the best multiplier for a row, given its score. */
#ifndef FM_DUAL_STEP_H
#define FM_DUAL_STEP_H

#include "descent.h"

/* A row stands out if its violation is over this share of the last sweep's largest. */
#define FM_OUTSTANDING_SHARE 0.25

typedef struct {
    fm_descent descent;
    double intercept_feature, damping;
    double total, squared_norm; /* of the coefficients, and of w */
    int32_t *outstanding;       /* in this sweep, with room for one row more */
    size_t n_outstanding;
} fm_dual;

typedef struct {
    bool keeps;          /* as a method's `visit` returns */
    double change, gain; /* of the row's coefficient, and of the dual objective */
} fm_row_step;

/* Fetches what the row's step will read. */
FM_INLINE void fm_prefetch_step(const fm_losses *l, size_t i) {
    const double *arrays[] = {l->costs, l->multipliers, l->lower, l->upper, l->targets, l->lengths};
    for (size_t k = 0; k < sizeof arrays / sizeof *arrays; k++) __builtin_prefetch(arrays[k] + i);
}

/* `dot` is x . w. The caller is to add change * x to w. */
FM_INLINE fm_row_step fm_step_row(fm_dual *s, size_t i, double dot) {
    fm_descent *d = &s->descent;
    const fm_fit *fit = &d->fit;
    const fm_losses *l = &fit->losses;
    const double cost = l->costs[i], a = l->multipliers[i], lower = l->lower[i],
                 upper = l->upper[i];
    if (cost == 0) return (fm_row_step){0};
    const double error = l->targets[i] - dot - fit->w[fit->n_cols];
    const double slope = error - l->softness * a;
    /* Look-ups, where branches would be coin tosses. */
    const double edges[2] = {-l->epsilon, l->epsilon}, barriers[2] = {INFINITY, 0};
    const double rise = slope - edges[a >= 0] - barriers[a < upper];
    const double fall = edges[a > 0] - slope - barriers[a > lower];
    const double violation = FM_MAX(rise, fall);
    if (violation <= 0) return (fm_row_step){.keeps = violation >= -d->settled_beyond};
    d->violation = FM_MAX(d->violation, violation);
    const double rooms[2] = {a - lower, upper - a};
    d->gap += cost * violation * (l->softness > 0 ? violation : rooms[rise > 0]);
    s->outstanding[s->n_outstanding] = (int32_t)i;
    s->n_outstanding += violation > FM_OUTSTANDING_SHARE * d->settled_beyond;

    /* next = clip(shrink(error + curvature * a, epsilon) / (curvature + softness)) */
    const double squared_length = l->lengths[i] * l->lengths[i];
    const double true_curvature = cost * (squared_length + s->intercept_feature);
    const double curvature = true_curvature * s->damping + 1e-300;
    /* Apart, as it need not wait for the error. */
    const double inverse = 1 / (curvature + l->softness);
    const double next =
        fm_clip(fm_shrink(error + curvature * a, l->epsilon) * inverse, lower, upper);
    const double change = cost * (next - a);
    l->multipliers[i] = next;
    fit->w[fit->n_cols] += s->intercept_feature * change;
    s->total += change;
    s->squared_norm += change * (2 * dot + change * squared_length);
    const double gain = change * (slope - (true_curvature + l->softness) * (next - a) / 2) -
                        cost * l->epsilon * (fabs(next) - fabs(a));
    return (fm_row_step){true, change, gain};
}

#endif
