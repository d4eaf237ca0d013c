/* Dual descent on several problems of the same dense rows, by turns on one thread. */
#include "team.h"

#include <stdlib.h>

#include "descent.h"

typedef struct {
    fm_descent *running[FM_MAX_TEAM];
    size_t count;
} team_state;

static void finish(void *state) {
    team_state *s = state;
    for (size_t k = 0; k < s->count; k++) fm_dual_descent_solver.finish(s->running[k]);
    free(s);
}

static void *start(fm_problem *base, size_t n_threads) {
    const fm_team *team = (fm_team *)base;
    assert(0 < team->count && team->count <= FM_MAX_TEAM);
    team_state *s = calloc(1, sizeof *s);
    for (; s && s->count < team->count; s->count++) {
        s->running[s->count] =
            fm_dual_descent_solver.start(&team->members[s->count].base, n_threads);
        if (s->running[s->count]) continue;
        finish(s);
        return NULL;
    }
    return s;
}

static bool sweeps_behind(const fm_descent *d, const fm_descent *other) {
    return d->n_sweeps != other->n_sweeps ? d->n_sweeps < other->n_sweeps : d->chunk < other->chunk;
}

/* In the sweeps, or else in the pass over all rows that lies between two of them. */
static bool is_behind(const fm_descent *d, const fm_descent *other) {
    return sweeps_behind(d, other) ||
           (!sweeps_behind(other, d) && d->fit.cursor < other->fit.cursor);
}

/* Steps the member that is furthest behind. */
static fm_status step(void *state) {
    team_state *s = state;
    size_t last = 0, first = 0;
    for (size_t k = 1; k < s->count; k++) {
        if (is_behind(s->running[k], s->running[last])) last = k;
        if (is_behind(s->running[first], s->running[k])) first = k;
    }
    fm_descent *member = s->running[last];
    member->fit.is_in_team = s->count > 1;
    member->has_warm_rows = member->n_sweeps == s->running[first]->n_sweeps &&
                            member->chunk + 1 == s->running[first]->chunk;
    const fm_status status = member->fit.problem->base.status = fm_dual_descent_solver.step(member);
    if (status == FM_RUNNING || status == FM_NO_MEMORY) return status;
    fm_dual_descent_solver.finish(member);
    s->running[last] = s->running[--s->count];
    return s->count ? FM_RUNNING : FM_CONVERGED;
}

const fm_solver fm_team_solver = {start, step, finish};
