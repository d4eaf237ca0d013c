/* Joins pairwise probabilities into class probabilities (Wu, Lin and Weng, 2004, second method):
 *     minimise sum_{i<j} (r_ji p_i - r_ij p_j)^2 = p' Q p  subject to  sum p = 1. */
#include <math.h>

#include "../runtime/arena.h"
#include "../runtime/cholesky.h"
#include "../runtime/pool.h"
#include "pairs.h"

/* No calibration is good enough to justify a pairwise probability nearer to 0 or 1. */
#define MIN_PROBABILITY 1e-7
/* The label's lead over the classes that it is levelled with: visible in float32 too. */
#define LEAD 1e-6
#define TASK_PAIRS 4096

typedef struct {
    const double *values, *slopes, *offsets;
    const int64_t *labels;
    double *probabilities, *matrices;
    size_t n_rows, k, task_rows, matrix_size;
} coupling;

/* Adding 1 to every entry of Q changes the objective by a constant and makes Q definite. */
static void couple_row(const coupling *c, const double *values, double *Q, double *p) {
    const size_t k = c->k;
    for (size_t i = 0; i < k; i++) Q[i * k + i] = p[i] = 1;
    for (size_t i = 0, pair = 0; i < k; i++) {
        for (size_t j = i + 1; j < k; j++, pair++) {
            double r = 1 / (1 + exp(c->slopes[pair] * values[pair] + c->offsets[pair]));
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

/* The nearest probabilities in which `label` leads: it shares equally with those above it. */
static void promote(double *p, size_t k, size_t label) {
    double level = p[label];
    for (;;) {
        double total = p[label], count = 1;
        for (size_t i = 0; i < k; i++)
            if (i != label && p[i] >= level) total += p[i], count++;
        if (count == 1 && level == p[label]) return;
        if (total / count <= level) break;
        level = total / count;
    }
    double gained = 0;
    for (size_t i = 0; i < k; i++) {
        if (i == label || p[i] < level * (1 - LEAD)) continue;
        gained += p[i] - level * (1 - LEAD);
        p[i] = level * (1 - LEAD);
    }
    p[label] += gained;
}

static void couple_rows(void *context, size_t task, size_t thread) {
    const coupling *c = context;
    for (size_t row = task * c->task_rows; row < FM_MIN(c->n_rows, (task + 1) * c->task_rows);
         row++) {
        double *p = c->probabilities + row * c->k;
        couple_row(c, c->values + row * fm_pair_count(c->k), c->matrices + thread * c->matrix_size,
                   p);
        promote(p, c->k, (size_t)c->labels[row]);
    }
}

bool fm_couple(const double *values, size_t n_rows, size_t k, const double *slopes,
               const double *offsets, const int64_t *labels, double *probabilities,
               size_t n_threads) {
    fm_arena arena = {0};
    coupling c = {values,
                  slopes,
                  offsets,
                  labels,
                  probabilities,
                  NULL,
                  n_rows,
                  k,
                  TASK_PAIRS / fm_pair_count(k) + 1,
                  fm_round_up(k * k, 16)};
    c.matrices = fm_empty(&arena, n_threads * c.matrix_size, sizeof(double));
    if (!c.matrices) return false;
    fm_parallel_for(fm_ceil_div(n_rows, c.task_rows), n_threads, couple_rows, &c);
    fm_arena_free(&arena);
    return true;
}
