/* When Newton's method rests rows, and wakes them. */
#include "resting.h"

#include <math.h>

/* Shorter rows cost less to read than to sort out, and fewer values are read in no time. A stored
 * value of a sparse row counts for several. */
#define MIN_ROW_SIZE 64
#define SPARSE_VALUE 8
#define MIN_VALUES 200000
/* The reach is this many steps at the recent pace, which falls at most to that share in a step. */
#define STEPS_AHEAD 1.5
#define PACE_MEMORY 0.7
/* Few scores move as far as the fastest, and none straight on, so a review can wait until this many
 * reaches have been travelled. */
#define REVIEW_REACHES 2
/* A review also pays if over this share of the rows are awake and the reach would fall this much.
 */
#define MANY_AWAKE 0.15
#define REACH_FALL 3
/* With over this share awake, every step is reviewed, which then costs little. */
#define MOST_AWAKE 0.8
/* Each review adds to the caution, so that rows cannot be misjudged for ever. */
#define CAUTION_GROWTH 0.1

fm_resting fm_resting_new(const fm_linear_problem *p) {
    const fm_matrix *X = &p->options->X;
    const size_t row_size = fm_mean_row_size(X) * (fm_is_sparse(X) ? SPARSE_VALUE : 1);
    const bool is_large = row_size >= MIN_ROW_SIZE && p->n_rows * row_size >= MIN_VALUES;
    /* A squared loss is solved before its steps grow small. */
    const bool is_allowed = is_large && !p->options->squared && !p->exchange;
    return (fm_resting){.is_allowed = is_allowed, .n_rows = p->n_rows, .caution = 1};
}

double fm_resting_next_reach(const fm_resting *r) { return STEPS_AHEAD * r->caution * r->pace; }

bool fm_resting_allows(fm_resting *r, double move) {
    r->pace = FM_MAX(move, r->pace * PACE_MEMORY);
    r->travelled += move;
    r->is_stale = r->n_resting > 0;
    if (!r->n_resting || move <= REVIEW_REACHES * r->reach) return true;
    r->caution *= 2;
    return false;
}

bool fm_resting_needs_review(const fm_resting *r) {
    const double awake = 1 - (double)r->n_resting / (double)r->n_rows;
    const bool would_fall = REACH_FALL * fm_resting_next_reach(r) < r->reach;
    return r->is_allowed && (awake > MOST_AWAKE || (awake > MANY_AWAKE && would_fall) ||
                             r->travelled > REVIEW_REACHES * r->reach);
}

void fm_resting_note_review(fm_resting *r, size_t n_resting) {
    r->reach = fm_resting_next_reach(r);
    r->caution *= 1 + CAUTION_GROWTH * (double)r->n_resting / (double)r->n_rows;
    r->n_resting = n_resting;
    r->travelled = 0;
    r->is_stale = false;
}
