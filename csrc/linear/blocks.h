/* A problem's rows as blocks on the pool. The data alone decides where they are cut, and their sums
 * are added in block order, so the bits do not depend on the threads. Rows that are elsewhere, as
 * on a cluster, are reached through an exchange instead. */
#ifndef FM_BLOCKS_H
#define FM_BLOCKS_H

#include "row_list.h"

/* The scalars that a pass returns. Those that it does not compute are zero. */
typedef struct {
    fm_loss_sums losses;
    double violation; /* the largest, if the problem has a `score_unit` */
    fm_derivatives derivatives;
    fm_free_counts counts;
} fm_block_sums;

typedef enum {
    FM_PASS_OPEN,
    FM_PASS_REFRESH,
    FM_PASS_MOVE,
    FM_PASS_SMOOTH,
    FM_PASS_DIRECTION,
    FM_PASS_DERIVATIVES,
    FM_PASS_LIST,
    FM_PASS_GRAM,
    FM_PASS_DIAGONAL,
    FM_PASS_PRODUCT
} fm_pass_kind;

/* A call of one of the passes below, with its arguments. */
typedef struct {
    fm_pass_kind kind;
    const double *input;
    double step, inverse_sigma, max_curvature;
    bool only_switched, only_intercept;
    double *total; /* the sum that is a vector or a matrix */
    size_t n_entries;
} fm_pass;

/* A pass over rows that are elsewhere is left here, and the solver pauses. Its caller makes the
 * pass, adds to `pass.total`, sets `sums`, or `totals` for the first, and marks it answered. */
typedef struct fm_exchange {
    enum { FM_IDLE, FM_ASKED, FM_ANSWERED } stage;
    fm_pass pass;
    fm_block_sums sums;
    fm_row_totals totals;
} fm_exchange;

typedef struct {
    fm_row_totals totals;
    fm_block_sums sums; /* of the last pass */

    fm_arena *arena;
    const fm_linear_problem *problem;
    fm_row_block *blocks;
    double *memory;
    size_t count, block_rows, n_threads;

    /* A wave is the blocks that run side by side. If it has several, each sums into a slot. */
    size_t wave_size, cursor;
    struct fm_block_slot *slots;
    fm_scratch gram_scratch;
    /* Unless the slots are Gram matrices, a factorisation takes the free rows from this list. */
    bool has_list;
    fm_row_list list;
} fm_blocks;

/* Lack of memory shows in the arena, now or after a pass. */
void fm_blocks_init(fm_blocks *blocks, fm_arena *arena, const fm_linear_problem *problem,
                    size_t n_threads);
/* Writes the problem's dual coefficients and scores. */
void fm_blocks_write(fm_blocks *blocks);

/* Passes over all the blocks, as in block.h. A call does a bounded piece, and is to be repeated
 * with the same arguments until it returns true. */

/* The first pass: reads the problem's rows, and sets `totals`. */
bool fm_blocks_open(fm_blocks *blocks);
/* Sets the weights, unless NULL, and adds X'c. This and a move return `losses` and `violation`. */
bool fm_blocks_refresh(fm_blocks *blocks, const double *w, double *dual_weights);
bool fm_blocks_move(fm_blocks *blocks, double step, double *dual_weights);
/* Returns `losses.total`. */
bool fm_blocks_smooth(fm_blocks *blocks, double inverse_sigma, double max_curvature,
                      double *dual_weights);
bool fm_blocks_set_direction(fm_blocks *blocks, const double *direction);
/* Rows that are elsewhere may answer for another step that they have measured, and set `step`. */
bool fm_blocks_derivatives(fm_blocks *blocks, double *step);
bool fm_blocks_list_free(fm_blocks *blocks, bool only_switched);
/* Only if the options allow factorising. `gram` is the values of an fm_gram_square. */
bool fm_blocks_add_gram(fm_blocks *blocks, double *gram);
bool fm_blocks_add_diagonal(fm_blocks *blocks, bool only_intercept, double *diagonal);
bool fm_blocks_add_product(fm_blocks *blocks, const double *vector, double *product);

#endif
