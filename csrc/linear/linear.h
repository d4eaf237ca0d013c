/* The solvers of linear machines:
 *     minimise  penalty(w) + intercept_penalty * b^2 / 2
 *               + sum_i costs_i loss(targets_i - w . x_i - b),
 * where the penalty is |w|^2 / 2 or the L1 norm, and simd/losses.h has the losses. Each stops
 * once the relative duality gap is within `tol`, which `distance` reports. */
#ifndef FM_LINEAR_H
#define FM_LINEAR_H

#include "../runtime/matrix.h"
#include "../runtime/schedule.h"

typedef struct {
    fm_matrix X;
    fm_matrix transposed;      /* for fm_l1_descent_solver only: sparse, with double values */
    const double *row_lengths; /* (X.n_rows): each row's Euclidean norm */
    bool classifies, squared, l1;
    double epsilon;
    bool fit_intercept;
    double intercept_penalty; /* 0 leaves it free */
    bool factorises;          /* Newton steps may use Cholesky's method */
    size_t n_classes;         /* for fm_crammer_singer_solver only */
    size_t n_own_cores;       /* that a problem has to itself; no result depends on it */
    uint64_t seed;
} fm_linear_options;

typedef struct {
    fm_problem base;
    const fm_linear_options *options;
    double tol;
    /* Unless this is 0, `tol` times it also bounds the KKT violation, and how far the scores of the
     * dual coefficients are from those of the weights. */
    double score_unit;
    int64_t max_iter;
    const int32_t *rows; /* NULL for all */
    size_t n_rows;
    const double *targets, *costs;
    double *weights; /* in and out: w, then b */
    double *coef;    /* in and out: the dual coefficients */
    double *scores;  /* out, unless NULL: without the intercept */
    double objective, duality_gap;
    /* For fm_newton_solver only. Unless NULL, the rows are elsewhere, as in blocks.h: X has only
     * its width, and no array of the rows is read or written. */
    struct fm_exchange *exchange;
} fm_linear_problem;

/* An augmented Lagrangian with semismooth Newton steps (Li, Sun and Toh, 2018), or proximal Newton
 * steps for L1. Neither scale nor conditioning slows it. An iteration is one step. */
extern const fm_solver fm_newton_solver;

/* The coordinate methods, for wide, sparse data. An iteration is as many visits as there are
 * coordinates. Dual descent (Hsieh et al., 2008) takes w from the multipliers. */
extern const fm_solver fm_dual_descent_solver, fm_l1_descent_solver;

/* Crammer and Singer's machine. The targets are class numbers, `weights` is (n_classes, n_cols + 1)
 * and `coef` (n_rows, n_classes). With free intercepts its gap is an estimate. */
extern const fm_solver fm_crammer_singer_solver;

#endif
