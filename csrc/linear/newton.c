/* The rounds of the augmented Lagrangian. Each smooths the loss around the current multipliers,
 * less than the last round did, and minimises that by Newton steps with a line search. A squared
 * loss is smooth already, and with Cholesky's method takes one round. */
#include <float.h>
#include <string.h>

#include "../runtime/resume.h"
#include "../linalg/vectors.h"
#include "direction.h"
#include "objective.h"

/* Sigma is in units of 1 / target. The first round smooths over the whole range of the errors. */
#define FIRST_SIGMA 1
/* A round takes more steps the more sigma has grown, so it grows fast only after a short one. */
#define SIGMA_GROWTH 1.5
#define FAST_GROWTH 3
#define SHORT_ROUND_STEPS 2
/* Conjugate gradients take more steps the less the loss is smoothed, so sigma then grows slowly,
 * except after a round of fewer steps than EASY_STEPS. */
#define SLOW_GROWTH 1.15
#define EASY_GROWTH 2
#define EASY_STEPS 8
/* They also suffer from long rows, so none adds a curvature of more than this many sigmas. */
#define MAX_ROW_CURVATURE 200
#define MAX_SIGMA 1e7
/* A round ends when its own error is this share of the gap that smoothing leaves. */
#define ROUND_SHARE 1
#define MAX_SEARCH_STEPS 50
/* A line search ends where the slope is this share of what it was at the start. */
#define SLOPE_SHARE 0.05
/* Steps that may pass without halving the distance: once they change next to nothing, and while
 * coordinate descent cannot finish an L1 direction. */
#define PATIENCE 150
#define CRAWLING_PATIENCE 8
/* The share of the tolerance that the rounding of updates may take up unchecked. */
#define ROUNDING_SHARE 1e-2

/* The minimum along the direction lies between `low` and `high`. */
typedef struct {
    double step, low, high;
    double decrement; /* minus the slope at 0 */
    int n_trials;
} line_search;

/* The state of the features; the blocks hold that of the rows. */
typedef struct {
    fm_arena arena;
    fm_linear_problem *problem;
    fm_blocks blocks;
    fm_direction direction;
    line_search line;
    int place;
    size_t n_cols;
    double target_scale; /* the mean of |target| */

    double *w, *gradient; /* with the intercept's entry last */
    double *dual_weights; /* X'c, for the dual coefficients c */
    fm_loss_sums sums;
    double excess; /* as in objective.h */

    /* The errors and the dual weights are kept by updates. This sums the updates' sizes, in units
     * of the scores, since both were last computed afresh. */
    double updated;

    double sigma, inverse_sigma, max_curvature;
    fm_quadratic_model model;
    bool round_factorises;
    int n_settled; /* steps in a row that have changed next to nothing */
    double best_distance;
    int64_t best_iteration;
} newton_state;

static void *start(fm_problem *base, size_t n_threads) {
    fm_linear_problem *p = (fm_linear_problem *)base;
    fm_arena arena = {0};
    newton_state *s = FM_NEW(&arena, newton_state, 1);
    if (!s) return NULL;
    s->arena = arena;
    s->problem = p;
    s->n_cols = p->options->X.n_cols;
    s->w = p->weights;
    s->best_distance = INFINITY;
    s->model.gradient = s->gradient = FM_NEW(&s->arena, double, s->n_cols + 1);
    s->dual_weights = FM_NEW(&s->arena, double, s->n_cols);
    fm_blocks_init(&s->blocks, &s->arena, p, n_threads);
    fm_direction_init(&s->direction, &s->arena, &s->blocks);
    if (!s->arena.failed) return s;
    fm_arena_free(&s->arena);
    return NULL;
}

static void finish(void *state) {
    newton_state *s = state;
    fm_blocks_write(&s->blocks);
    fm_arena_free(&s->arena);
}

/* w += step * direction. The blocks are to make the same move. */
static void move_weights(newton_state *s, double step) {
    const size_t d = s->n_cols;
    const double *direction = s->direction.vector, length = sqrt(fm_dot(direction, direction, d));
    for (size_t j = 0; step != 0 && j <= d; j++) s->w[j] += step * direction[j];
    s->updated += s->blocks.totals.longest_row * (s->sums.total_length + step * length) +
                  step * fabs(direction[d]);
}

/* After conjugate gradients sigma starts again: without their limit on long rows, the round would
 * be far too stiff. */
static bool is_first_round(const newton_state *s) {
    return s->sigma == 0 || s->round_factorises != s->direction.factorises;
}

static double next_sigma(const newton_state *s) {
    if (is_first_round(s)) return FIRST_SIGMA;
    const bool was_short = s->model.round_steps <= SHORT_ROUND_STEPS;
    const bool was_easy = s->model.round_steps <= 1 && s->direction.n_inner < EASY_STEPS;
    const double growth = s->direction.factorises ? (was_short ? FAST_GROWTH : SIGMA_GROWTH)
                                                  : (was_easy ? EASY_GROWTH : SLOW_GROWTH);
    return FM_MIN(s->sigma * growth, 1e200);
}

static void open_round(newton_state *s) {
    const double softness = fm_softness(s->problem->options);
    s->sigma = next_sigma(s);
    s->round_factorises = s->direction.factorises;
    s->inverse_sigma =
        softness > 0 ? 0 : FM_MAX(s->target_scale, 1e-150) / FM_MIN(s->sigma, MAX_SIGMA);
    s->max_curvature = s->round_factorises ? INFINITY : MAX_ROW_CURVATURE * s->sigma;
    s->model.gain = 1 / (softness + s->inverse_sigma);
    s->n_settled = s->model.round_steps = 0;
    /* Smoothing may move any multiplier by 1, or under a squared loss by about its error. */
    const double longest = s->blocks.totals.longest_row, move = softness > 0 ? s->target_scale : 1;
    s->updated += longest * longest * s->blocks.totals.cost * move;
}

static bool is_round_over(const newton_state *s) {
    if (is_first_round(s)) return true;
    return (!s->problem->options->squared || !s->round_factorises) &&
           (s->excess <= ROUND_SHARE * s->sums.complementarity || s->n_settled >= 2);
}

/* (w - X'c, rho b - sum c), less the penalty's terms if that is L1. */
static void find_gradient(newton_state *s) {
    const fm_linear_options *options = s->problem->options;
    const size_t d = s->n_cols;
    const double smooth = !options->l1;
    for (size_t j = 0; j < d; j++) s->gradient[j] = smooth * s->w[j] - s->dual_weights[j];
    s->gradient[d] =
        options->fit_intercept * (smooth * options->intercept_penalty * s->w[d] - s->sums.total);
}

/* Just short of `step` along the direction. */
static fm_derivatives penalty_derivatives(const newton_state *s, double step) {
    const fm_linear_options *options = s->problem->options;
    const size_t d = s->n_cols;
    const double *w = s->w, *direction = s->direction.vector, rho = options->intercept_penalty;
    fm_derivatives at = {0};
    if (options->l1) {
        for (size_t j = 0; j <= d; j++) {
            const double weight = w[j] + step * (1 - 1e-9) * direction[j];
            const double rise = weight == 0  ? fabs(direction[j])
                                : weight > 0 ? direction[j]
                                             : -direction[j];
            at.slope += fm_l1_factor(options, j) * rise;
        }
    } else {
        at.curvature = fm_dot(direction, direction, d) + rho * direction[d] * direction[d];
        at.slope = fm_dot(w, direction, d) + rho * w[d] * direction[d] + step * at.curvature;
    }
    return at;
}

static line_search open_line(const newton_state *s) {
    double decrement = -fm_dot(s->gradient, s->direction.vector, s->n_cols + 1);
    if (s->problem->options->l1) decrement -= penalty_derivatives(s, 0).slope;
    return (line_search){.step = 1, .high = INFINITY, .decrement = decrement};
}

/* Newton's method on the slope, which is piecewise linear and rises, kept within a bracket. Does a
 * bounded piece, and returns true once `line.step` is the answer. */
static bool search_line(newton_state *s) {
    line_search *line = &s->line;
    while (line->decrement > 0 && line->n_trials < MAX_SEARCH_STEPS) {
        if (!fm_blocks_derivatives(&s->blocks, &line->step)) return false;
        double step = line->step;
        const fm_derivatives penalty = penalty_derivatives(s, step),
                             loss = s->blocks.sums.derivatives;
        const double slope = penalty.slope + loss.slope,
                     curvature = penalty.curvature + loss.curvature;
        /* A slope that is slightly positive may have been so for a long way, unless the curvature
         * puts the minimum close by. */
        const double most = SLOPE_SHARE * FM_MIN(line->decrement, curvature * step);
        /* Only a whole step leaves L1's zeros exact. */
        const bool is_whole_l1 = s->problem->options->l1 && step == 1;
        if (slope <= most && (slope >= -SLOPE_SHARE * line->decrement || is_whole_l1)) return true;
        *(slope < 0 ? &line->low : &line->high) = step;
        const double low = line->low, high = line->high;
        if (high - low < 1e-3 * low) break;
        step -= slope / curvature;
        if (!(step > low && step < high))
            step = high == INFINITY ? 4 * low : low == 0 ? high / 8 : (low + high) / 2;
        line->step = step;
        line->n_trials++;
    }
    line->step = line->low;
    return true;
}

static void count_step(newton_state *s) {
    const bool has_settled = s->model.round_steps++ && s->direction.counts.n_switched == 0 &&
                             !(s->line.decrement > 1e-9 * s->problem->objective);
    s->n_settled = has_settled ? s->n_settled + 1 : 0;
    s->problem->base.iterations++;
}

/* From the sums of the refresh or the move that the blocks have just made. */
static fm_status check_convergence(newton_state *s) {
    fm_linear_problem *p = s->problem;
    s->sums = s->blocks.sums.losses;
    s->excess = fm_measure_gap(p, s->sums, s->dual_weights, s->blocks.sums.violation,
                               s->blocks.totals.longest_row);
    if (s->arena.failed) return FM_NO_MEMORY;
    if (!isfinite(p->objective)) return FM_DIVERGED;
    if (p->base.distance <= p->tol) return FM_CONVERGED;
    if (p->base.distance < s->best_distance / 2)
        s->best_distance = p->base.distance, s->best_iteration = p->base.iterations;
    if (p->base.iterations >= p->max_iter) return FM_MAX_ITER;
    const bool is_crawling = p->options->l1 && s->direction.n_inner == FM_MAX_L1_SWEEPS;
    const int64_t patience = is_crawling         ? CRAWLING_PATIENCE
                             : s->n_settled >= 2 ? PATIENCE
                                                 : 10 * PATIENCE;
    return p->base.iterations > s->best_iteration + patience ? FM_STALLED : FM_RUNNING;
}

/* Whether the updates' rounding could show in the distance. */
static bool has_drifted(const newton_state *s) {
    const fm_linear_problem *p = s->problem;
    double scale = FM_MIN(s->target_scale, p->objective / s->blocks.totals.cost);
    if (p->score_unit > 0) scale = FM_MIN(scale, p->score_unit);
    return DBL_EPSILON * s->updated > ROUNDING_SHARE * p->tol * scale;
}

/* NULL for the zeros that the blocks start from. */
static const double *starting_weights(const newton_state *s) {
    return fm_dot(s->w, s->w, s->n_cols + 1) != 0 ? s->w : NULL;
}

static fm_status step(void *state) {
    newton_state *s = state;
    fm_blocks *blocks = &s->blocks;
    FM_RESUME(s->place) {
        FM_UNTIL(s->place, fm_blocks_open(blocks));
        s->target_scale = blocks->totals.target_size / (double)s->problem->n_rows;
        FM_UNTIL(s->place, fm_blocks_refresh(blocks, starting_weights(s), s->dual_weights));
        for (;;) {
            const fm_status status = check_convergence(s);
            if (status != FM_RUNNING) {
                if (status == FM_NO_MEMORY || !has_drifted(s)) return status;
                s->updated = 0;
                memset(s->dual_weights, 0, s->n_cols * sizeof(double));
                FM_UNTIL(s->place, fm_blocks_refresh(blocks, s->w, s->dual_weights));
                continue;
            }
            FM_PAUSE(s->place);
            if (is_round_over(s)) {
                open_round(s);
                FM_UNTIL(s->place, fm_blocks_smooth(blocks, s->inverse_sigma, s->max_curvature,
                                                    s->dual_weights));
                s->sums.total = blocks->sums.losses.total;
            }
            find_gradient(s);
            FM_UNTIL(s->place, fm_direction_solve(&s->direction, &s->model));
            FM_UNTIL(s->place, fm_blocks_set_direction(blocks, s->direction.vector));
            s->line = open_line(s);
            FM_UNTIL(s->place, search_line(s));
            move_weights(s, s->line.step);
            FM_UNTIL(s->place, fm_blocks_move(blocks, s->line.step, s->dual_weights));
            count_step(s);
        }
    }
    return FM_RUNNING;
}

const fm_solver fm_newton_solver = {start, step, finish};
