/* The solver's state, shared by the files of this folder alone. */
#ifndef FM_SMO_STATE_H
#define FM_SMO_STATE_H

#include <string.h>

#include "../kernel/scorer.h"
#include "../runtime/pool.h"
#include "smo.h"

/* The optimum is where, in each group, no variable that can fall has a larger gradient than one
 * that can rise. */
typedef struct {
    double lowest_riser[FM_MAX_GROUPS], highest_faller[FM_MAX_GROUPS];
    double gap;
    double free_sum[FM_MAX_GROUPS]; /* of the free variables' gradients */
    size_t n_free[FM_MAX_GROUPS];
    double multipliers[FM_MAX_GROUPS]; /* estimates of those gradients at the optimum */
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
    size_t count, n_blocks;
    int32_t *order; /* of the blocks' turns */
    size_t turn;    /* the next */
    bool *is_cut;   /* for each block, from the one before it */
    double *normal; /* (n_cols): of a cutting plane; NULL rules partitions out */
    uint64_t random;
    round_totals of_blocks;    /* of the last partition */
    round_totals of_violators; /* of the last round that was not on a block */
    size_t rounds_to_wait;
    size_t window; /* where the next partition starts, if it cannot take all */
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
    size_t n_computed_rows; /* changes that the cache did not have */

    /* Rows whose scores lack the last round's changes, which they get during the next round. */
    int32_t *lagging;
    size_t n_lagging;
    uint8_t *is_lagging; /* holds for the active rows, if any row lags */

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
    candidate *candidates, *survivors;
    void *set_kernel;           /* K between the members */
    fm_subproblem *subproblems; /* (n_folds) */
    double *moves;              /* (n_folds, whole_capacity): each member's in the last round */
    size_t n_unshared_rounds;   /* in a row, in which the folds' own work exceeded the shared */
    partition partition;

    /* Rounding in float32. A score's error is at most error_per_move * sqrt(sum of move^2), over
     * the moves since it was last computed in float64. */
    double error_per_move, squared_moves, largest_weight;
    double tol;    /* the problem's, less room for the values that are skipped */
    double target; /* the gap to reach: the tolerance, less room for that error */
    double *squared_moves_when_verified, *unverified_scores;
    size_t n_verifying, n_verifications, n_imprecise_rounds;
    uint8_t *is_sampled; /* its error is to be measured, even if the bound leaves it in no doubt */
    bool has_sample;

    double first_gap;

    /* Stalling. */
    double total_gain, gain_at_progress, gap_at_progress;
    int64_t iterations_at_progress, rounds_since_progress;
    fm_status stop_reason; /* once set, only the rows set aside remain to be brought up to date */
} smo_state;

/* Runs the statement for each fold `p`, whose number is `k`. */
#define FOR_FOLDS(s)                                                                               \
    for (size_t k = 0; k < (s)->n_folds; k++)                                                      \
        for (fm_smo_fold *p = &(s)->folds[k]; p; p = NULL)

/* Passes over the active rows are cut into parts, whose size outweighs handing one to a core. */
enum { MAX_PARTS = 64, MIN_PART_ROWS = 2048 };

/* Every `stride`-th of the places [first, end) in the list of active rows. */
typedef struct {
    size_t first, end, stride;
} part;

FM_INLINE size_t count_parts(const smo_state *s) {
    return FM_MIN(s->n_active / MIN_PART_ROWS + (s->n_active < MIN_PART_ROWS), MAX_PARTS);
}

FM_INLINE part part_of(const smo_state *s, size_t number) {
    const size_t n_parts = count_parts(s);
    return (part){number * s->n_active / n_parts, (number + 1) * s->n_active / n_parts, 1};
}

/* For a pass in which each part lists some items. */
typedef struct {
    const smo_state *s;
    size_t counts[MAX_PARTS];
} listing;

FM_INLINE void for_parts(const smo_state *s, fm_task run, void *context) {
    fm_parallel_for(count_parts(s), s->scorer.n_threads, run, context);
}

/* Each part has listed counts[part] items from its first place on, times `per_row`. Closes the
 * gaps, and returns the total. */
FM_INLINE size_t join_parts(const smo_state *s, void *list, size_t item_bytes, size_t per_row,
                            const size_t *counts) {
    size_t total = counts[0];
    for (size_t k = 1; k < count_parts(s); total += counts[k++])
        memmove((char *)list + total * item_bytes,
                (char *)list + part_of(s, k).first * per_row * item_bytes, counts[k] * item_bytes);
    return total;
}

/* Runs the statement for each variable `v` of each `row` in a part. */
#define FOR_VARIABLES(s, part)                                                                     \
    for (size_t side_ = 0; side_ < (s)->n_variables; side_ += (s)->n_rows)                         \
        for (size_t i_ = (part).first, row, v;                                                     \
             i_ < (part).end && (row = (size_t)(s)->active[i_], v = side_ + row, 1);               \
             i_ += (part).stride)

FM_INLINE size_t variables_per_row(const smo_state *s) { return 1 + (s->n_variables > s->n_rows); }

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

/* Whether, in some fold, the variable is not held at a bound by its gradient. */
FM_INLINE bool is_unsettled(const smo_state *s, size_t row, size_t v) {
    bool is_found = false;
    FOR_FOLDS(s) {
        const double excess =
            gradient_of(p, row, v) - s->extremes[k].multipliers[group_of(s, p, v)];
        is_found |= can_rise(p, v) & (excess <= 0);
        is_found |= can_fall(p, v) & (excess >= 0);
    }
    return is_found;
}

FM_INLINE bool has_member(const smo_state *s, size_t row) {
    return s->is_member[row] | s->is_member[s->n_variables - s->n_rows + row];
}

/* Whether the member's row has another, earlier variable in the working set. */
FM_INLINE bool is_second_member(const smo_state *s, size_t v) {
    return v >= s->n_rows && s->is_member[v - s->n_rows];
}

/* Adds the row to `changes` unless it moved in no fold. Returns its largest squared move. */
FM_INLINE double fm_smo_note_change(smo_state *s, size_t row, const double *moves) {
    double largest = 0;
    for (size_t k = 0; k < s->n_folds; k++) largest = FM_MAX(largest, __builtin_fabs(moves[k]));
    if (largest != 0) fm_append_row(&s->changes, (int32_t)row, moves);
    return largest * largest;
}

/* A block has to pass some of its sum of beta on: to a few of the worst violators, or with cells,
 * where those would spoil the skipping, to a second block that is taken at random. */
FM_INLINE size_t blocks_per_set(const smo_state *s) { return s->problem->options->cells ? 2 : 1; }

FM_INLINE size_t violators_per_block(const smo_state *s) {
    return s->problem->options->cells ? 0 : FM_MAX(s->capacity / 32, 8);
}

/* extremes.c */
/* A bound on the rounding error of the row's score. */
double fm_smo_score_error(const smo_state *s, size_t row);
/* Fills in `extremes`, and returns the largest gap, or NaN if a score has overflowed. */
double fm_smo_find_extremes(smo_state *s);
/* The largest gap, were the scores' errors at their worst. */
double fm_smo_worst_gap(const smo_state *s);

/* progress.c */
/* For a gap above the target. */
void fm_smo_note_share_done(smo_state *s, double gap);

/* round.c */
fm_status fm_smo_run_round(smo_state *s);

/* tabulating.c */
/* Each is to be asked once `changes` are listed; the second in every round with a cache. */
bool fm_smo_start_suits_table(const smo_state *s);
bool fm_smo_round_suits_table(smo_state *s);

/* lag.c */
/* Queues the update of the active rows outside the working set, but for those that may lag. Returns
 * false if memory is short. */
bool fm_smo_update_others(smo_state *s);
/* These two may run side by side, and together update all the rows that lag. */
void fm_smo_catch_up_members(smo_state *s);
void fm_smo_catch_up_others(smo_state *s);
/* Queues that update instead. */
void fm_smo_end_lag(smo_state *s);

/* working_set.c */
void fm_smo_choose_working_set(smo_state *s);

/* select.c */
/* Moves the `keep` of highest priority to the front, and returns the lowest among them. */
double fm_smo_select_top(candidate *list, size_t count, size_t keep);

/* partition.c */
/* Whether the next round takes a block of neighbours, of at most `room` variables. */
bool fm_smo_uses_partition(smo_state *s, size_t room);
void fm_smo_note_round(smo_state *s, double gain, double work);
/* Whether the partition under way has a further block, which is worth a round. */
bool fm_smo_has_next_block(const smo_state *s);
/* Does the work of fm_smo_next_block ahead of time. */
void fm_smo_cut_next_blocks(smo_state *s);
const candidate *fm_smo_next_block(smo_state *s, size_t *count);

/* shrinking.c */
void fm_smo_activate(smo_state *s, fm_dtype dtype);
bool fm_smo_shrink(smo_state *s);
/* Lists the rows that come back in `targets`, and returns their number. */
size_t fm_smo_unshrink(smo_state *s);

/* precision.c */
/* Picks a few of these rows, whose scores have had the same updates, to measure their error. */
void fm_smo_sample_rows(smo_state *s, const int32_t *rows, size_t count);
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
