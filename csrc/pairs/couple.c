/* Joins pairwise probabilities into class probabilities (Wu, Lin and Weng, 2004, second method):
 *     minimise sum_{i<j} (r_ji p_i - r_ij p_j)^2 = p' Q p  subject to  sum p = 1. */
#include <math.h>

#include "../linalg/cholesky.h"
#include "../linalg/vectors.h"
#include "../runtime/arena.h"
#include "../runtime/pool.h"
#include "pairs.h"

/* A pairwise probability nearer to 0 or 1 would outweigh all that the other pairs say. */
#define MIN_PROBABILITY 1e-7
#define TASK_PAIRS 4096

typedef struct {
    const double *values, *slopes, *offsets;
    double *probabilities;
    size_t n_rows, k, task_rows;
    bool as_libsvm;
} coupling;

static double logistic(double z) { return 1 / (1 + exp(-z)); }

static void normalise(double *p, size_t k) {
    double total = 0;
    for (size_t i = 0; i < k; i++) total += p[i];
    for (size_t i = 0; i < k; i++) p[i] /= total;
}

/* Adding 1 to every entry of Q changes the objective by a constant and makes Q definite. */
static void solve_exactly(double *Q, size_t k, double *p) {
    for (size_t i = 0; i < k * k; i++) Q[i] += 1;
    fm_cholesky_rows((fm_square){Q, k, k}, 0, k);
    fm_cholesky_solve((fm_square){Q, k, k}, p);
    for (size_t i = 0; i < k; i++) p[i] = FM_MAX(p[i], 0);
    normalise(p, k);
}

/* At the optimum every entry of Q p equals p' Q p. Fills in the former, and returns the latter. */
static double find_slopes(const double *Q, const double *p, size_t k, double *slopes) {
    for (size_t i = 0; i < k; i++) slopes[i] = fm_dot(Q + i * k, p, k);
    return fm_dot(p, slopes, k);
}

/* The paper's coordinate steps, with LIBSVM's limits on the error and on the sweeps. */
static void solve_roughly(const double *Q, size_t k, double *p, double *slopes) {
    for (size_t sweep = 0; sweep < FM_MAX(k, 100); sweep++) {
        normalise(p, k);
        double objective = find_slopes(Q, p, k, slopes), error = 0, total = 1;
        for (size_t i = 0; i < k; i++) error = FM_MAX(error, fabs(slopes[i] - objective));
        if (error < 0.005 / (double)k) return;
        for (size_t i = 0; i < k; i++) {
            const double step = (objective / total - slopes[i]) / Q[i * k + i];
            objective += step * (2 * slopes[i] + step * Q[i * k + i]);
            p[i] += step, total += step;
            fm_add_multiple(slopes, step, Q + i * k, k);
        }
    }
    normalise(p, k);
}

static void couple_row(const coupling *c, const double *values, double *Q, double *p) {
    const size_t k = c->k;
    if (k == 2 && !c->as_libsvm) {
        /* Each from its own tail, so that small probabilities keep the order of the values. */
        const double z = c->slopes[0] * values[0] + c->offsets[0];
        p[0] = logistic(-z), p[1] = logistic(z);
        return;
    }
    for (size_t i = 0; i < k; i++) Q[i * k + i] = 0, p[i] = 1;
    for (size_t i = 0, pair = 0; i < k; i++) {
        for (size_t j = i + 1; j < k; j++, pair++) {
            double r = logistic(-c->slopes[pair] * values[pair] - c->offsets[pair]);
            r = fm_clip(r, MIN_PROBABILITY, 1 - MIN_PROBABILITY);
            Q[i * k + i] += (1 - r) * (1 - r);
            Q[j * k + j] += r * r;
            Q[i * k + j] = Q[j * k + i] = -r * (1 - r);
        }
    }
    if (c->as_libsvm) solve_roughly(Q, k, p, Q + k * k);
    else solve_exactly(Q, k, p);
}

static void couple_rows(void *context, size_t task, void *scratch) {
    const coupling *c = context;
    for (size_t row = task * c->task_rows; row < FM_MIN(c->n_rows, (task + 1) * c->task_rows);
         row++) {
        double *p = c->probabilities + row * c->k;
        couple_row(c, c->values + row * fm_pair_count(c->k), scratch, p);
    }
}

bool fm_couple(const double *values, size_t n_rows, size_t k, const double *slopes,
               const double *offsets, bool as_libsvm, double *probabilities, size_t n_threads) {
    fm_arena arena = {0};
    coupling c = {
        values,   slopes, offsets, probabilities, n_rows, k, TASK_PAIRS / fm_pair_count(k) + 1,
        as_libsvm};
    const fm_scratch matrix = fm_scratch_new(&arena, (k + 1) * k * sizeof(double));
    if (arena.failed) return false;
    fm_parallel_with(matrix, fm_ceil_div(n_rows, c.task_rows), n_threads, couple_rows, &c);
    fm_arena_free(&arena);
    return true;
}
