/* Block sequential minimal optimisation, the one solver behind every soft-margin kernel machine:
 *     minimise  beta' K beta / 2 + linear' beta   over  lower <= beta <= upper,
 * keeping the sum of beta in each group as it is at the start. Beta is the dual variable with its
 * label's sign. Each round optimises a working set exactly enough, then updates the scores K beta.
 */
#ifndef FM_SMO_H
#define FM_SMO_H

#include "../kernel/cells.h"
#include "../kernel/classes.h"
#include "../runtime/schedule.h"
#include "subproblem.h"

typedef struct {
    const fm_kernel *kernel;
    const fm_kernel_rows *data;
    /* Unless NULL, each problem's rows are in the order of these, and values that cannot matter to
     * its tolerance are skipped. */
    const fm_cells *cells;
    /* Work in float32 where `rounding_error`, that of one kernel value, is not 0. The end is then
     * verified in float64, and the rest is done in float64 if float32 cannot finish. */
    double rounding_error, typical_norm; /* rows of greater norm have more */
    double kernel_bound;                 /* no kernel value is larger in size */
    size_t cache_bytes;                  /* for each problem under way */
    int64_t max_iter;
    bool shrinking;
    bool groups_by_sign; /* variables with upper > 0 form group 0 and the rest group 1 */
} fm_smo_options;

/* One choice of bounds and start, and its solution. Rows held out have both bounds 0. */
typedef struct {
    const double *linear, *lower, *upper;
    double *beta; /* in: a feasible start; out: the solution */
    /* On entry `scores` is K `scored_coef`, both (n_rows). On exit it is K beta, for rows whose
     * bounds are both zero too. */
    const double *scored_coef;
    double *scores;

    double multipliers[FM_MAX_GROUPS]; /* out: the gradient of each group's free variables */
} fm_smo_fold;

/* The folds of a problem go through the rounds together, so that each kernel
 * value is computed once for all of them. */
typedef struct {
    fm_problem base; /* `distance` is the largest KKT violation */
    const fm_smo_options *options;
    double tol;
    const int32_t *rows;
    size_t n_rows;
    fm_class_pair pair;
    size_t n_variables; /* n_rows or twice that: variable v belongs to row v % n_rows */
    fm_smo_fold *folds;
    size_t n_folds;     /* at most FM_MAX_FOLDS */
    double score_error; /* bounds the error of the scores, on entry and on exit */
    bool stale;         /* out: some of the scores are not K beta */
} fm_smo_problem;

/* The share of a typical solve that has passed once the gap begins to fall. */
#define FM_SMO_FINDING_SHARE 0.55

extern const fm_solver fm_smo_solver;

/* Moves beta a little, so that it lies within its bounds and sums to `total`. The bounds are equal
 * or enclose 0. */
void fm_make_feasible(double *beta, const double *lower, const double *upper, size_t n,
                      double total);

typedef struct {
    double squared_norm; /* sum of coef * score */
    double size, linear; /* sums of |coef| and, in a tube, of coef * target */
    double gap;          /* the primal objective less the dual's */
} fm_dual_sums;

/* Outside a tube the targets are the rows' signs. The scores leave out the intercept. */
fm_dual_sums fm_sum_dual(size_t n_rows, const double *targets, const double *costs,
                         const double *coef, const double *scores, double intercept, double margin,
                         bool is_tube);

#endif
