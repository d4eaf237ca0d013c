/* Measures how far the active rows are from the optimality conditions. */
#include <math.h>

#include "state.h"

/* The errors of a row's values against itself and its copies do not cancel, and a sample may miss
 * them. So the bound is at least this many typical errors, times the largest weight. */
#define SINGLE_MARGIN 8

double fm_smo_score_error(const smo_state *s, size_t row) {
    const fm_smo_options *options = s->problem->options;
    double relative_norm =
        (1 + options->data->norms[s->problem->rows[row]]) / (1 + options->typical_norm);
    const double moved = sqrt(s->squared_moves - s->squared_moves_when_verified[row]);
    const double of_one_value =
        SINGLE_MARGIN * options->rounding_error * FM_MIN(moved, s->largest_weight);
    return FM_MAX(s->error_per_move * moved, of_one_value) * fm_clip(relative_norm / 2, 1, 64);
}

FM_INLINE extremes scan(const smo_state *s, const fm_smo_fold *p, const size_t n_groups,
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
    FOR_FOLDS(s) {
        s->extremes[k] = s->n_groups == 1 ? scan(s, p, 1, false) : scan(s, p, 2, false);
        if (!isnan(gap)) gap = FM_MAX(gap, s->extremes[k].gap);
    }
    return gap;
}

bool fm_smo_is_surely_within(const smo_state *s, double tol) {
    FOR_FOLDS(s)
        if (!(scan(s, p, s->n_groups, true).gap <= tol)) return false;
    return true;
}

void fm_smo_multipliers(const smo_state *s, size_t fold, double *multipliers) {
    const fm_smo_fold *p = &s->folds[fold];
    const extremes *e = &s->extremes[fold];
    for (size_t g = 0; g < s->n_groups; g++) {
        double sum = 0;
        size_t count = 0;
        FOR_ACTIVE_VARIABLES(s) {
            bool counts = (int)is_free(p, v) & (group_of(s, p, v) == g);
            sum += counts * gradient_of(p, row, v);
            count += counts;
        }
        /* With no free variable any value between the two extremes is optimal. */
        double low = e->highest_faller[g], high = e->lowest_riser[g];
        if (count) multipliers[g] = sum / (double)count;
        else if (isfinite(low) && isfinite(high)) multipliers[g] = (low + high) / 2;
        else multipliers[g] = isfinite(low) ? low : isfinite(high) ? high : 0;
    }
}
