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

static const extremes no_extremes = {.lowest_riser = {INFINITY, INFINITY},
                                     .highest_faller = {-INFINITY, -INFINITY}};

FM_INLINE extremes scan(const smo_state *s, const fm_smo_fold *p, const part rows,
                        const size_t n_groups, const bool with_errors) {
    extremes e = no_extremes;
    FOR_VARIABLES(s, rows) {
        double gradient = gradient_of(p, row, v),
               error = with_errors ? fm_smo_score_error(s, row) : 0;
        size_t group = n_groups > 1 ? group_of(s, p, v) : 0;
        double rising = gradient - error + barrier(can_rise(p, v));
        double falling = gradient + error - barrier(can_fall(p, v));
        e.lowest_riser[group] = FM_MIN(rising, e.lowest_riser[group]);
        e.highest_faller[group] = FM_MAX(falling, e.highest_faller[group]);
        e.free_sum[group] += is_free(p, v) * gradient;
        e.n_free[group] += is_free(p, v);
    }
    return e;
}

typedef struct {
    const smo_state *s;
    const fm_smo_fold *fold;
    bool with_errors;
    extremes of_parts[MAX_PARTS];
} scanning;

static void scan_part(void *context, size_t number, void *scratch) {
    (void)scratch;
    scanning *job = context;
    const smo_state *s = job->s;
    const part rows = part_of(s, number);
    job->of_parts[number] = job->with_errors   ? scan(s, job->fold, rows, s->n_groups, true)
                            : s->n_groups == 1 ? scan(s, job->fold, rows, 1, false)
                                               : scan(s, job->fold, rows, 2, false);
}

static double multiplier_of(const extremes *e, size_t group) {
    if (e->n_free[group]) return e->free_sum[group] / (double)e->n_free[group];
    /* With no free variable any value between the two extremes is optimal. */
    const double low = e->highest_faller[group], high = e->lowest_riser[group];
    if (isfinite(low) && isfinite(high)) return (low + high) / 2;
    return isfinite(low) ? low : isfinite(high) ? high : 0;
}

static extremes extremes_of(const smo_state *s, const fm_smo_fold *fold, bool with_errors) {
    scanning job;
    job.s = s, job.fold = fold, job.with_errors = with_errors;
    for_parts(s, scan_part, &job);
    extremes e = no_extremes;
    for (size_t g = 0; g < s->n_groups; g++) {
        for (const extremes *own = job.of_parts; own < job.of_parts + count_parts(s); own++) {
            e.lowest_riser[g] = FM_MIN(own->lowest_riser[g], e.lowest_riser[g]);
            e.highest_faller[g] = FM_MAX(own->highest_faller[g], e.highest_faller[g]);
            e.free_sum[g] += own->free_sum[g];
            e.n_free[g] += own->n_free[g];
        }
        e.gap = FM_MAX(e.highest_faller[g] - e.lowest_riser[g], e.gap);
        e.multipliers[g] = multiplier_of(&e, g);
    }
    /* Every gradient enters a sum, if only times 0, so an overflow shows there. */
    if (!isfinite(e.free_sum[0] + e.free_sum[1])) e.gap = NAN;
    return e;
}

double fm_smo_find_extremes(smo_state *s) {
    double gap = 0;
    FOR_FOLDS(s) {
        s->extremes[k] = extremes_of(s, p, false);
        if (!isnan(gap)) gap = FM_MAX(gap, s->extremes[k].gap);
    }
    return gap;
}

double fm_smo_worst_gap(const smo_state *s) {
    double gap = 0;
    FOR_FOLDS(s) {
        const double own = extremes_of(s, p, true).gap;
        if (!isnan(gap)) gap = FM_MAX(gap, own);
    }
    return gap;
}
