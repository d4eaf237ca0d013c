/* The direction that minimises the quadratic model of a smoothed objective. The model's Hessian is
 * the penalty's plus the sum of gain * cost * z z' over the free rows. */
#ifndef FM_DIRECTION_H
#define FM_DIRECTION_H

#include "blocks.h"
#include "row_space.h"

/* A direction that needs more sweeps belongs to a problem too ill-conditioned for them. */
enum { FM_MAX_L1_SWEEPS = 3000 };

typedef struct {
    const double *gradient; /* of the smooth part of the objective */
    double gain;
    int round_steps; /* the Newton steps taken on this objective */
} fm_quadratic_model;

/* Vectors over the features have the intercept's entry last. */
typedef struct {
    double *vector;
    fm_free_counts counts;
    size_t n_inner;  /* conjugate steps, or sweeps for L1 */
    bool factorises; /* for good, once conjugate gradients have proved dearer */

    fm_blocks *blocks;
    const fm_linear_problem *problem;
    int place, inner_place;
    double *residual, residual_size, residual_goal;

    fm_square gram;    /* the sum of cost * z z' */
    fm_square hessian; /* then its Cholesky factor */
    double *peaks;     /* of the diagonal of `gram`, since it was built */
    double *panel;
    bool rebuilds;
    fm_row_space row_space;
    bool is_among_rows; /* `gram` and `hessian` then hold the row space's matrices */
    size_t churn,
        n_factorised; /* rows added or removed since `gram` was built; rows of the factor */

    double *scales, *conjugate, *product;
    size_t max_inner;
} fm_direction;

/* Lack of memory shows in the arena. */
void fm_direction_init(fm_direction *direction, fm_arena *arena, fm_blocks *blocks);

/* Does a bounded piece of the work, and returns true once `vector` is the direction. */
bool fm_direction_solve(fm_direction *direction, const fm_quadratic_model *model);

#endif
