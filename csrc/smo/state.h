/* The solver's state, shared by the files of this folder alone. */
#ifndef FM_SMO_STATE_H
#define FM_SMO_STATE_H

#include "../kernel/scorer.h"
#include "smo.h"

/* The optimum is where, in each group, no variable that can fall has a larger gradient than one
 * that can rise. */
typedef struct {
    double lowest_riser[FM_MAX_GROUPS], highest_faller[FM_MAX_GROUPS];
    double gap;
} extremes;

typedef struct {
    double priority;
    int32_t variable;
} candidate;

/* How far some rounds lowered the objective, and the kernel values that took. */
typedef struct {
    double gain, work;
    size_t n_moved, n_members;
} round_totals;

/* A spatial partition of variables into blocks of neighbours, each the working set of one round. */
typedef struct {
    candidate *variables;
    size_t count, n_blocks, block; /* `block` is the next one */
    double *normal;                /* (n_cols): of a cutting plane; NULL rules partitions out */
    uint64_t random;
    round_totals of_blocks;    /* of the last partition */
    round_totals of_violators; /* of the last round that was not on a block */
    size_t rounds_to_wait;
} partition;

typedef enum { SET_OF_VIOLATORS, SET_OF_NEIGHBOURS, SET_OF_ALL } set_kind;

typedef struct {
    fm_arena arena;
    fm_smo_problem *problem;
    fm_smo_fold *folds;
    size_t n_rows, n_variables, n_groups, n_folds;
    extremes extremes[FM_MAX_FOLDS]; /* of the active rows, as the current step found them */
    fm_scorer scorer;
    fm_weighted_rows changes;
    int32_t *targets;

    /* Shrinking. Each shrinking adds 1 to `depth` and to that of each row that stays, so a row is
     * active if the two are equal. */
    int32_t *active;
    size_t n_active, depth;
    uint8_t *row_depths;
    double *snapshots; /* for each depth, its active rows' weights when it was reached */
    size_t snapshots_used;

    /* The working set, newest first. */
    size_t capacity, size;
    size_t whole_capacity; /* up to this many active variables are all taken at once */
    set_kind kind;
    fm_arena set_arena; /* what depends on the capacity */
    bool was_slow;      /* the last round took several iterations for each member */
    int32_t *members;
    uint8_t *is_member;
    candidate *candidates;
    void *set_kernel;           /* K between the members */
    fm_subproblem *subproblems; /* (n_folds) */
    double *moves;              /* (n_folds, whole_capacity): each member's in the last round */
    size_t n_unshared_rounds;   /* in a row, in which the folds' own work exceeded the shared */
    partition partition;

    /* Rounding in float32. A score's error is at most error_per_move * sqrt(sum of move^2), over
     * the moves since it was last computed in float64. */
    double error_per_move, squared_moves, largest_weight;
    double target; /* the gap to reach: the tolerance, less room for that error */
    double *squared_moves_when_verified, *unverified_scores;
    size_t n_verifying, n_verifications, n_imprecise_rounds;

    /* Stalling. */
    double total_gain, gain_at_progress, gap_at_progress;
    int64_t iterations_at_progress, rounds_since_progress;
    fm_status stop_reason; /* once set, only the rows set aside remain to be brought up to date */
} smo_state;

/* Runs the statement for each fold `p`, whose number is `k`. */
#define FOR_FOLDS(s)                                                                               \
    for (size_t k = 0; k < (s)->n_folds; k++)                                                      \
        for (fm_smo_fold *p = &(s)->folds[k]; p; p = NULL)

/* Runs the statement for each variable `v` of each active `row`. */
#define FOR_ACTIVE_VARIABLES(s)                                                                    \
    for (size_t side_ = 0; side_ < (s)->n_variables; side_ += (s)->n_rows)                         \
        for (size_t i_ = 0, row, v;                                                                \
             i_ < (s)->n_active && (row = (size_t)(s)->active[i_], v = side_ + row, 1); i_++)

FM_INLINE size_t row_of(const smo_state *s, size_t v) { return v < s->n_rows ? v : v - s->n_rows; }
FM_INLINE bool is_active(const smo_state *s, size_t v) {
    return s->row_depths[row_of(s, v)] == s->depth;
}
FM_INLINE bool can_rise(const fm_smo_fold *p, size_t v) { return p->beta[v] < p->upper[v]; }
FM_INLINE bool can_fall(const fm_smo_fold *p, size_t v) { return p->beta[v] > p->lower[v]; }

FM_INLINE bool is_free(const fm_smo_fold *p, size_t v) {
    return can_rise(p, v) + can_fall(p, v) == 2;
}

/* Added to a gradient to rule its variable out: a look-up, as a branch would be mispredicted. */
FM_INLINE double barrier(bool is_open) {
    static const double heights[2] = {__builtin_inf(), 0};
    return heights[is_open];
}

FM_INLINE size_t group_of(const smo_state *s, const fm_smo_fold *p, size_t v) {
    return s->n_groups > 1 && p->upper[v] <= 0;
}

FM_INLINE double gradient_of(const fm_smo_fold *p, size_t row, size_t v) {
    return p->scores[row] + p->linear[v];
}

FM_INLINE double weight_of(const smo_state *s, const fm_smo_fold *p, size_t row) {
    return s->n_variables > s->n_rows ? p->beta[row] + p->beta[s->n_rows + row] : p->beta[row];
}

/* Whether, in some fold, the row is part of a violating pair, were its score `slack` worse. */
FM_INLINE bool violates(const smo_state *s, size_t row, double slack) {
    int count = 0;
    FOR_FOLDS(s)
        for (size_t v = row; v < s->n_variables; v += s->n_rows) {
            double gradient = gradient_of(p, row, v);
            size_t group = group_of(s, p, v);
            count += (gradient - slack < s->extremes[k].highest_faller[group]) & can_rise(p, v);
            count += (gradient + slack > s->extremes[k].lowest_riser[group]) & can_fall(p, v);
        }
    return count;
}

/* Adds the row to `changes` unless it moved in no fold. Returns its largest squared move. */
FM_INLINE double fm_smo_note_change(smo_state *s, size_t row, const double *moves) {
    double largest = 0;
    for (size_t k = 0; k < s->n_folds; k++) largest = FM_MAX(largest, __builtin_fabs(moves[k]));
    if (largest != 0) fm_append_row(&s->changes, (int32_t)row, moves);
    return largest * largest;
}

/* extremes.c */
/* A bound on the rounding error of the row's score. */
double fm_smo_score_error(const smo_state *s, size_t row);
/* Fills in `extremes`, and returns the largest gap, or NaN if a score has overflowed. */
double fm_smo_find_extremes(smo_state *s);
/* Whether every gap is within `tol` even if the scores' errors are at their worst. */
bool fm_smo_is_surely_within(const smo_state *s, double tol);
/* Estimates each group's Lagrange multiplier: the gradient of its free variables at the optimum. */
void fm_smo_multipliers(const smo_state *s, size_t fold, double *multipliers);

/* round.c */
fm_status fm_smo_run_round(smo_state *s);

/* working_set.c */
void fm_smo_choose_working_set(smo_state *s);

/* select.c */
/* Moves the `keep` of highest priority to the front, and returns the lowest among them. */
double fm_smo_select_top(candidate *list, size_t count, size_t keep);

/* partition.c */
/* Whether the next round takes a block of neighbours, of at most `room` variables. */
bool fm_smo_uses_partition(smo_state *s, size_t room);
void fm_smo_note_round(smo_state *s, double gain, double work);
const candidate *fm_smo_next_block(smo_state *s, size_t *count);

/* shrinking.c */
void fm_smo_activate(smo_state *s, fm_dtype dtype);
bool fm_smo_shrink(smo_state *s);
void fm_smo_unshrink(smo_state *s);

/* precision.c */
bool fm_smo_start_verifying(smo_state *s);
void fm_smo_end_verifying(smo_state *s);
/* Puts back the scores that a verification under way has cleared. */
void fm_smo_abandon_verifying(smo_state *s);
/* Bounds the error of a typical score that was never verified. */
double fm_smo_typical_error(const smo_state *s);
/* To be asked before each round. */
bool fm_smo_needs_float64(smo_state *s);
void fm_smo_restart_in_float64(smo_state *s);

#endif
