/* Leaves out of an update the targets that its sources provably cannot matter to. */
#include "skipping.h"

#include <math.h>
#include <string.h>

/* One skip may use this share of what is left of a cell's budget. Most use far less. */
#define BUDGET_SHARE (1.0 / 64)
/* Reading a target costs as much as its values against this many sources. */
#define TARGET_COST 96

static size_t cell_of(const fm_skipping *s, int32_t place) {
    return (size_t)s->cells->of_row[s->rows[place]];
}

void fm_skipping_init(fm_skipping *s, fm_arena *arena, const fm_cells *cells, const int32_t *rows,
                      size_t n_rows, double budget) {
    *s = (fm_skipping){.cells = cells, .rows = rows, .budget = budget};
    s->missed = FM_NEW(arena, double, cells->count);
    s->target_starts = fm_empty(arena, cells->count + 1, sizeof(size_t));
    s->cell_starts = FM_NEW(arena, size_t, cells->count + 1);
    s->bounds = fm_empty(arena, cells->count, sizeof(double));
    s->trial_bounds = fm_empty(arena, cells->count, sizeof(double));
    s->near = fm_empty(arena, n_rows, sizeof(int32_t));
    if (arena->failed) return;
    for (size_t place = 0; place < n_rows; place++)
        s->cell_starts[cell_of(s, (int32_t)place) + 1]++;
    for (size_t cell = 0; cell < cells->count; cell++)
        s->cell_starts[cell + 1] += s->cell_starts[cell];
}

void fm_skipping_aim(fm_skipping *s, const int32_t *targets, size_t n_targets) {
    assert(fm_ascends_below(targets, n_targets, INT32_MAX));
    s->targets = targets;
    s->target_starts[0] = 0;
    for (size_t cell = 0, low = 0; cell < s->cells->count; s->target_starts[++cell] = low) {
        const size_t end = s->cell_starts[cell + 1];
        for (size_t high = FM_MIN(n_targets, low + end - s->cell_starts[cell]); low < high;) {
            const size_t middle = (low + high) / 2;
            if ((size_t)targets[middle] < end) low = middle + 1;
            else high = middle;
        }
    }
}

static void bound_sources(const fm_skipping *s, const int32_t *sources, const double *weights,
                          size_t count, size_t n_folds, double *restrict bounds) {
    const size_t n_cells = s->cells->count;
    memset(bounds, 0, n_cells * sizeof *bounds);
    for (size_t i = 0; i < count;) {
        const size_t cell = cell_of(s, sources[i]);
        double size = 0;
        for (; i < count && cell_of(s, sources[i]) == cell; i++)
            for (size_t k = 0; k < n_folds; k++) size += fabs(weights[i * n_folds + k]);
        const float *values = s->cells->bounds + cell * n_cells;
        for (size_t other = 0; other < n_cells; other++) bounds[other] += size * values[other];
    }
}

static bool matters(const fm_skipping *s, size_t cell, double bound) {
    return !(bound <= BUDGET_SHARE * (s->budget - s->missed[cell]));
}

/* Of n_sources sources, whose bounds are `bounds` plus, unless NULL, `more`. */
static size_t cost_of(const fm_skipping *s, size_t n_sources, const double *bounds,
                      const double *more) {
    size_t n_near = 0;
    for (size_t cell = 0; cell < s->cells->count; cell++)
        n_near += matters(s, cell, bounds[cell] + (more ? more[cell] : 0)) *
                  (s->target_starts[cell + 1] - s->target_starts[cell]);
    return n_near * (n_sources + TARGET_COST);
}

static void list_near(fm_skipping *s) {
    s->n_near = 0;
    for (size_t cell = 0; cell < s->cells->count; cell++) {
        const size_t first = s->target_starts[cell], count = s->target_starts[cell + 1] - first;
        if (matters(s, cell, s->bounds[cell])) {
            memcpy(s->near + s->n_near, s->targets + first, count * sizeof *s->near);
            s->n_near += count;
        } else if (count) {
            s->missed[cell] += s->bounds[cell];
        }
    }
}

size_t fm_skipping_take(fm_skipping *s, const int32_t *sources, const double *weights, size_t count,
                        size_t n_folds, size_t unit) {
    size_t n_taken = FM_MIN(count, unit);
    bound_sources(s, sources, weights, n_taken, n_folds, s->bounds);
    for (size_t cost = cost_of(s, unit, s->bounds, NULL); n_taken < count;) {
        const size_t n_more = FM_MIN(count - n_taken, unit);
        bound_sources(s, sources + n_taken, weights + n_taken * n_folds, n_more, n_folds,
                      s->trial_bounds);
        const size_t together = cost_of(s, n_taken + unit, s->bounds, s->trial_bounds);
        if (together > cost + cost_of(s, unit, s->trial_bounds, NULL)) break;
        for (size_t cell = 0; cell < s->cells->count; cell++)
            s->bounds[cell] += s->trial_bounds[cell];
        n_taken += n_more, cost = together;
    }
    list_near(s);
    return n_taken;
}

double fm_most_missed(const fm_skipping *s) {
    double most = 0;
    for (size_t cell = 0; s->cells && cell < s->cells->count; cell++)
        most = FM_MAX(most, s->missed[cell]);
    return most;
}
