/* The solver's state, shared by the files of this folder alone. */
#ifndef FM_SMO_STATE_H
#define FM_SMO_STATE_H

#include "../kernel/source.h"
#include "smo.h"

/* The optimum is where, in each group, no variable that can fall has a larger gradient than one
 * that can rise. */
typedef struct {
    double lowest_riser[FM_MAX_GROUPS], highest_faller[FM_MAX_GROUPS];
    double gap;
} extremes;

typedef struct {
    double urgency;
    int32_t variable;
} candidate;

typedef struct {
    fm_arena arena;
    fm_smo_problem *problem;
    size_t n_rows, n_variables, n_groups;
    fm_source source;
    fm_weighted_rows changes;
    int32_t *targets;

    /* Shrinking. A row is active if its depth equals the level. */
    int32_t *active;
    size_t n_active, level;
    uint8_t *depths;
    double *snapshots; /* for each level, the weights of its active rows when it began */
    size_t snapshots_used;

    /* The working set, newest first. */
    size_t capacity, size;
    size_t whole_capacity; /* up to this many active variables are all taken at once */
    int32_t *members;
    uint8_t *is_member;
    candidate *candidates;
    void *block;

    /* Rounding in float32. A score's error grows with the root of the squared moves since it was
     * last computed in float64. */
    double error_per_move, travel;
    double target; /* the gap to reach: the tolerance, less room for that error */
    double *verified_at, *unverified_scores;
    size_t n_verifying, n_verifications;

    /* Stalling. */
    double total_gain, gain_at_progress, gap_at_progress;
    int64_t iterations_at_progress, rounds_since_progress;
    fm_status verdict; /* once set, only the rows set aside remain to be brought up to date */
} smo_state;

/* Runs the statement for each variable `v` of each active `row`. */
#define FOR_ACTIVE_VARIABLES(s)                                                                    \
    for (size_t side_ = 0; side_ < (s)->n_variables; side_ += (s)->n_rows)                         \
        for (size_t i_ = 0, row, v;                                                                \
             i_ < (s)->n_active && (row = (size_t)(s)->active[i_], v = side_ + row, 1); i_++)

FM_INLINE size_t row_of(const smo_state *s, size_t v) { return v < s->n_rows ? v : v - s->n_rows; }
FM_INLINE bool can_rise(const fm_smo_problem *p, size_t v) { return p->beta[v] < p->upper[v]; }
FM_INLINE bool can_fall(const fm_smo_problem *p, size_t v) { return p->beta[v] > p->lower[v]; }

FM_INLINE bool is_free(const fm_smo_problem *p, size_t v) {
    return can_rise(p, v) + can_fall(p, v) == 2;
}

FM_INLINE size_t group_of(const smo_state *s, size_t v) {
    return s->n_groups > 1 && s->problem->upper[v] <= 0;
}

FM_INLINE double gradient_of(const fm_smo_problem *p, size_t row, size_t v) {
    return p->scores[row] + p->linear[v];
}

FM_INLINE double weight_of(const smo_state *s, size_t row) {
    const double *beta = s->problem->beta;
    return s->n_variables > s->n_rows ? beta[row] + beta[s->n_rows + row] : beta[row];
}

/* Whether the variable is part of a violating pair, were its gradient `slack` worse. */
FM_INLINE bool violates(const smo_state *s, const extremes *e, size_t row, size_t v, double slack) {
    const fm_smo_problem *p = s->problem;
    double gradient = gradient_of(p, row, v);
    size_t group = group_of(s, v);
    bool should_rise = gradient - slack < e->highest_faller[group];
    bool should_fall = gradient + slack > e->lowest_riser[group];
    return (should_rise & can_rise(p, v)) + (should_fall & can_fall(p, v));
}

/* working_set.c */
extremes fm_smo_extremes(const smo_state *s, bool with_errors);
/* The gradient that the free variables of each group share at the optimum. */
void fm_smo_levels(const smo_state *s, const extremes *e, double *levels);
void fm_smo_choose_working_set(smo_state *s, const extremes *e);

/* shrinking.c */
void fm_smo_activate(smo_state *s, fm_dtype dtype);
bool fm_smo_shrink(smo_state *s, const extremes *e);
void fm_smo_unshrink(smo_state *s);

/* precision.c */
double fm_smo_score_error(const smo_state *s, size_t row);
bool fm_smo_start_verifying(smo_state *s);
void fm_smo_end_verifying(smo_state *s);
void fm_smo_restart_in_float64(smo_state *s);

#endif
