/* Measures how far the active rows are from the optimality conditions. */
#include <math.h>

#include "state.h"

/* A sample says little of a row's value against itself and its copies, whose errors do not cancel.
 * So the bound never falls below this many typical errors, times the largest weight. */
#define SINGLE_MARGIN 8

double fm_smo_score_error(const smo_state *s, size_t row) {
    const fm_smo_options *options = s->problem->options;
    double remoteness =
        (1 + options->points->norms[s->problem->rows[row]]) / (1 + options->typical_norm);
    const double moved = sqrt(s->travel - s->verified_at[row]);
    const double of_one_value =
        SINGLE_MARGIN * options->rounding_error * FM_MIN(moved, s->largest_weight);
    return FM_MAX(s->error_per_move * moved, of_one_value) * fm_clip(remoteness / 2, 1, 64);
}

FM_INLINE extremes scan(const smo_state *s, const fm_smo_version *p, const size_t n_groups,
                        const bool with_errors) {
    double lowest[FM_MAX_GROUPS] = {INFINITY, INFINITY},
           highest[FM_MAX_GROUPS] = {-INFINITY, -INFINITY};
    double nan_if_overflowed = 0;
    FOR_ACTIVE_VARIABLES(s) {
        double gradient = gradient_of(p, row, v),
               error = with_errors ? fm_smo_score_error(s, row) : 0;
        size_t group = n_groups > 1 ? group_of(s, p, v) : 0;
        double rising = gradient - error + barrier(can_rise(p, v));
        double falling = gradient + error - barrier(can_fall(p, v));
        lowest[group] = FM_MIN(rising, lowest[group]);
        highest[group] = FM_MAX(falling, highest[group]);
        nan_if_overflowed += gradient * 0;
    }
    double gap = FM_MAX(highest[0] - lowest[0], highest[1] - lowest[1]);
    return (extremes){
        {lowest[0], lowest[1]}, {highest[0], highest[1]}, FM_MAX(gap, 0) + nan_if_overflowed};
}

double fm_smo_find_extremes(smo_state *s) {
    double gap = 0;
    FOR_VERSIONS(s) {
        s->extremes[k] = s->n_groups == 1 ? scan(s, p, 1, false) : scan(s, p, 2, false);
        if (!isnan(gap)) gap = FM_MAX(gap, s->extremes[k].gap);
    }
    return gap;
}

bool fm_smo_is_surely_within(const smo_state *s, double tol) {
    FOR_VERSIONS(s)
        if (!(scan(s, p, s->n_groups, true).gap <= tol)) return false;
    return true;
}

void fm_smo_levels(const smo_state *s, size_t version, double *levels) {
    const fm_smo_version *p = &s->versions[version];
    const extremes *e = &s->extremes[version];
    for (size_t g = 0; g < s->n_groups; g++) {
        double sum = 0;
        size_t count = 0;
        FOR_ACTIVE_VARIABLES(s) {
            bool counts = (int)is_free(p, v) & (group_of(s, p, v) == g);
            sum += counts * gradient_of(p, row, v);
            count += counts;
        }
        /* With no free variable any level between the two extremes is optimal. */
        double low = e->highest_faller[g], high = e->lowest_riser[g];
        if (count) levels[g] = sum / (double)count;
        else if (isfinite(low) && isfinite(high)) levels[g] = (low + high) / 2;
        else levels[g] = isfinite(low) ? low : isfinite(high) ? high : 0;
    }
}
