/* Newton's method on a working set's free variables, for when SMO is slow.
 *
 * With H = U'U their block of K, a move d changes the objective by |U d - r|^2 / 2, plus a
 * constant, where r = -U'^-1 gradient. A constraint a'd = 0 (a group's sum, or a variable that has
 * met its bound) takes the direction U'^-1 a out of r. So one factorisation serves the whole path.
 */
#include "newton.h"

#include <math.h>
#include <string.h>

#include "../linalg/cholesky.h"
#include "../linalg/vectors.h"
#include "../runtime/arena.h"

/* The path ends at this many: one for each group and each variable that has met a bound. */
static size_t max_constraints(size_t n_free) { return n_free / 5 + 8; }

double fm_newton_cost(size_t n_free) {
    const double n = (double)n_free;
    return n * n * (n / 32 + (double)max_constraints(n_free) / 4) + 20000;
}

typedef struct {
    fm_subproblem *p;
    size_t n, n_constraints;
    int32_t *members;
    bool *is_at_bound;
    fm_square U;
    double *basis; /* (n_constraints, n): the constraints' directions, orthonormal */
    double *remainder, *move, *overlaps;
} path;

static void factorise(path *w, double *panel) {
    const fm_subproblem *p = w->p;
    for (size_t a = 0; a < w->n; a++) {
        const void *from = fm_at(p->kernel, p->dtype, (size_t)w->members[a] * p->stride);
        double *row = w->U.values + a * w->U.stride;
        for (size_t b = a; b < w->n; b++) row[b] = fm_get(from, p->dtype, (size_t)w->members[b]);
        row[a] += p->ridge;
    }
    for (size_t first = 0; first < w->n; first += FM_PIVOT_ROWS)
        fm_cholesky_block(w->U, first, panel, p->n_threads);
}

static double *next_constraint(const path *w) { return w->basis + w->n_constraints * w->n; }

static void add_constraint(path *w) {
    double *q = next_constraint(w);
    fm_solve_lower(w->U, q);
    double *overlaps = w->overlaps;
    fm_dots(q, w->n, w->basis, w->n, w->n_constraints, overlaps);
    for (size_t c = 0; c < w->n_constraints; c++)
        fm_add_multiple(q, -overlaps[c], w->basis + c * w->n, w->n);
    const double length = sqrt(fm_dot(q, q, w->n)), inverse = length > 0 ? 1 / length : 0;
    for (size_t a = 0; a < w->n; a++) q[a] *= inverse;
    fm_add_multiple(w->remainder, -fm_dot(w->remainder, q, w->n), q, w->n);
    w->n_constraints++;
}

/* The move to the optimum under the constraints so far, which it meets to the last digits. */
static void find_direction(path *w) {
    memcpy(w->move, w->remainder, w->n * sizeof(double));
    fm_solve_upper(w->U, w->move);
    double sums[FM_MAX_GROUPS] = {0}, counts[FM_MAX_GROUPS] = {0};
    for (size_t a = 0; a < w->n; a++) {
        size_t group = w->p->groups[w->members[a]];
        if (!w->is_at_bound[a]) sums[group] += w->move[a], counts[group]++;
    }
    for (size_t a = 0; a < w->n; a++) {
        size_t group = w->p->groups[w->members[a]];
        w->move[a] = w->is_at_bound[a] ? 0 : w->move[a] - sums[group] / counts[group];
    }
}

static double bound_ahead(const path *w, size_t a) {
    return (w->move[a] > 0 ? w->p->upper : w->p->lower)[w->members[a]];
}

/* Goes as far as the bounds allow. Returns the variable that stopped it, or n. */
static size_t advance(path *w) {
    const fm_subproblem *p = w->p;
    double share = 1;
    size_t blocking = w->n;
    for (size_t a = 0; a < w->n; a++) {
        double room = fabs(bound_ahead(w, a) - p->beta[w->members[a]]);
        if (room < share * fabs(w->move[a])) share = room / fabs(w->move[a]), blocking = a;
    }
    for (size_t a = 0; a < w->n; a++) {
        const int32_t i = w->members[a];
        p->beta[i] = a == blocking
                         ? bound_ahead(w, a)
                         : fm_clip(p->beta[i] + share * w->move[a], p->lower[i], p->upper[i]);
        w->remainder[a] *= 1 - share;
    }
    return blocking;
}

static void follow_path(path *w) {
    const fm_subproblem *p = w->p;
    for (size_t a = 0; a < w->n; a++) w->remainder[a] = -p->gradient[w->members[a]];
    fm_solve_lower(w->U, w->remainder);
    for (size_t g = 0; g < p->n_groups; g++) {
        for (size_t a = 0; a < w->n; a++) next_constraint(w)[a] = p->groups[w->members[a]] == g;
        add_constraint(w);
    }
    while (w->n_constraints < FM_MIN(w->n, max_constraints(w->n))) {
        find_direction(w);
        if (!isfinite(fm_dot(w->move, w->move, w->n))) return;
        const size_t blocking = advance(w);
        if (blocking == w->n) return;
        w->is_at_bound[blocking] = true;
        next_constraint(w)[blocking] = 1;
        add_constraint(w);
    }
}

bool fm_newton_on_free(fm_subproblem *p) {
    fm_arena arena = {0};
    int32_t members[FM_MAX_WORKING_SET];
    path w = {.p = p, .members = members};
    for (size_t i = 0; i < p->size; i++)
        if (fm_is_free_member(p, i)) members[w.n++] = (int32_t)i;
    const size_t stride = fm_square_stride(w.n);
    w.U = (fm_square){FM_NEW(&arena, double, w.n *stride), w.n, stride};
    double *panel = FM_NEW(&arena, double, FM_PIVOT_ROWS *stride);
    w.is_at_bound = FM_NEW(&arena, bool, w.n);
    w.basis = FM_NEW(&arena, double, max_constraints(w.n) * w.n);
    w.remainder = FM_NEW(&arena, double, w.n);
    w.overlaps = FM_NEW(&arena, double, max_constraints(w.n) + FM_UNIT_PADDING);
    w.move = FM_NEW(&arena, double, w.n);
    const bool has_memory = !arena.failed;
    if (has_memory) {
        factorise(&w, panel);
        follow_path(&w);
    }
    fm_arena_free(&arena);
    return has_memory;
}
