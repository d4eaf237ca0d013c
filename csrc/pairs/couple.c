/* Joins pairwise probabilities into class probabilities (Wu, Lin and Weng, 2004, second method):
 *     minimise sum_{i<j} (r_ji p_i - r_ij p_j)^2 = p' Q p  subject to  sum p = 1. */
#include <math.h>

#include "../linalg/cholesky.h"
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
} coupling;

static double logistic(double z) { return 1 / (1 + exp(-z)); }

/* Adding 1 to every entry of Q changes the objective by a constant and makes Q definite. */
static void couple_row(const coupling *c, const double *values, double *Q, double *p) {
    const size_t k = c->k;
    if (k == 2) {
        /* Each from its own tail, so that small probabilities keep the order of the values. */
        const double z = c->slopes[0] * values[0] + c->offsets[0];
        p[0] = logistic(-z), p[1] = logistic(z);
        return;
    }
    for (size_t i = 0; i < k; i++) Q[i * k + i] = p[i] = 1;
    for (size_t i = 0, pair = 0; i < k; i++) {
        for (size_t j = i + 1; j < k; j++, pair++) {
            double r = logistic(-c->slopes[pair] * values[pair] - c->offsets[pair]);
            r = fm_clip(r, MIN_PROBABILITY, 1 - MIN_PROBABILITY);
            Q[i * k + i] += (1 - r) * (1 - r);
            Q[j * k + j] += r * r;
            Q[i * k + j] = 1 - r * (1 - r);
        }
    }
    fm_cholesky_rows((fm_square){Q, k, k}, 0, k);
    fm_cholesky_solve((fm_square){Q, k, k}, p);
    double total = 0;
    for (size_t i = 0; i < k; i++) total += p[i] = FM_MAX(p[i], 0);
    for (size_t i = 0; i < k; i++) p[i] /= total;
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
               const double *offsets, double *probabilities, size_t n_threads) {
    fm_arena arena = {0};
    coupling c = {
        values, slopes, offsets, probabilities, n_rows, k, TASK_PAIRS / fm_pair_count(k) + 1};
    const fm_scratch matrix = fm_scratch_new(&arena, k * k * sizeof(double));
    if (arena.failed) return false;
    fm_parallel_with(matrix, fm_ceil_div(n_rows, c.task_rows), n_threads, couple_rows, &c);
    fm_arena_free(&arena);
    return true;
}
