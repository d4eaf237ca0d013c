/* Optimises a working set by SMO, with a Newton step whenever that would be quicker. */
#include "subproblem.h"

#include <math.h>
#include <string.h>

#include "../simd/simd.h"
#include "newton.h"

/* For each member: enough to free the variables that a Newton step has left violating. */
#define ITERATIONS_AFTER_NEWTON 2

fm_subproblem fm_subproblem_new(fm_arena *arena, size_t capacity) {
    fm_subproblem p = {0};
    const size_t width = fm_round_up(capacity, 16);
    double **arrays[] = {&p.beta,    &p.lower, &p.upper,   &p.gradient,
                         &p.earlier, &p.moves, &p.changes, &p.weights};
    for (size_t k = 0; k < sizeof arrays / sizeof *arrays; k++)
        *arrays[k] = fm_empty(arena, width, sizeof(double));
    p.pair_state = fm_empty(arena, (2 + 2 * FM_MAX_GROUPS) * width, sizeof(double));
    p.rows = fm_empty(arena, width, sizeof *p.rows);
    p.groups = fm_empty(arena, width, sizeof *p.groups);
    return p;
}

const double *fm_block_times(const fm_subproblem *p, const double *moves) {
    const void **rows = p->rows;
    double *weights = p->weights;
    size_t n_moved = 0;
    for (size_t i = 0; i < p->size; i++) {
        rows[n_moved] = fm_at(p->kernel, p->dtype, i * p->stride);
        weights[n_moved] = moves[i];
        n_moved += moves[i] != 0;
    }
    fm_simd_for(p->dtype)->combine_rows(rows, weights, 1, n_moved, 0, fm_round_up(p->size, 16),
                                        p->changes);
    return p->changes;
}

/* Brings the gradient up to date with the move from `earlier`, unless that move raised the
 * objective, in which case it is undone. Returns the objective's fall. */
static double accept(fm_subproblem *p, bool may_undo) {
    double *moves = p->moves, gain = 0;
    for (size_t i = 0; i < p->size; i++) moves[i] = p->beta[i] - p->earlier[i];
    const double *changes = fm_block_times(p, moves);
    for (size_t i = 0; i < p->size; i++) gain -= moves[i] * (p->gradient[i] + changes[i] / 2);
    if (may_undo && !(gain > 0)) {
        memcpy(p->beta, p->earlier, p->size * sizeof(double));
        return 0;
    }
    for (size_t i = 0; i < p->size; i++) p->gradient[i] += changes[i];
    return gain;
}

static double newton_cost(const fm_subproblem *p) {
    size_t n_free = 0;
    for (size_t i = 0; i < p->size; i++) n_free += fm_is_free_member(p, i);
    return fm_newton_cost(n_free);
}

/* Returns true if it used up all these iterations. */
static bool iterate(fm_subproblem *p, double n_iterations, double *work_left) {
    const double iteration_cost = (double)p->size + 100;
    const int64_t most = (int64_t)FM_MAX(1, FM_MIN(n_iterations, *work_left / iteration_cost));
    const int64_t done =
        fm_simd_for(p->dtype)->iterate_pairs(p, FM_MIN(most, p->max_iter - p->iterations));
    p->iterations += done;
    *work_left -= (double)done * iteration_cost;
    return done == most && p->iterations < p->max_iter;
}

/* The work that SMO still needs, if the violation goes on falling at its rate so far. */
static double remaining_work(const fm_subproblem *p, double work_done) {
    const double fall = log(p->gap / p->violation);
    return fall > 0 ? work_done * log(p->violation / p->tol) / fall : INFINITY;
}

bool fm_optimise_subproblem(fm_subproblem *p, const double work) {
    assert(p->size <= FM_MAX_WORKING_SET && 0 < p->n_groups && p->n_groups <= FM_MAX_GROUPS);
    assert(p->gap > 0 && fm_is_within(p->beta, p->lower, p->upper, p->size));
    double *earlier = p->earlier, work_left = work;
    const size_t bytes = p->size * sizeof(double);
    for (double n_iterations = FM_ITERATIONS_PER_MEMBER * (double)p->size;;
         n_iterations = ITERATIONS_AFTER_NEWTON * (double)p->size) {
        memcpy(earlier, p->beta, bytes);
        if (!iterate(p, n_iterations, &work_left)) return true;
        accept(p, false);
        const double cost = newton_cost(p);
        if (cost > work * 0.8) break;
        if (work_left < cost) return true;
        if (work - work_left + remaining_work(p, work - work_left) < cost / 2) continue;
        memcpy(earlier, p->beta, bytes);
        if (!fm_newton_on_free(p)) return false;
        work_left -= cost;
        const double gain = accept(p, true);
        p->gain += gain;
        if (gain == 0) break;
    }
    iterate(p, work_left / (double)p->size / 2, &work_left);
    return true;
}
