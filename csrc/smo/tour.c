/* Makes working sets of rows that lie close together. Neighbours pull against each other, and only
 * a set that holds both can settle them in one round. A tour cuts the unsettled variables into
 * such sets by random planes, and visits each once. */
#include <string.h>

#include "../runtime/random.h"
#include "../simd/simd.h"
#include "state.h"

/* A tour ends early if fewer than one member in this many has moved, since its blocks are then
 * mostly wasted, and the next one waits for this many rounds. */
#define MEMBERS_PER_MOVE 4
#define ROUNDS_AFTER_WASTE 2
/* Rounds of the worst violators go on while they yield this share of what the last tour did. */
#define YIELD_SHARE 0.5
/* Cutting more would take too long for one step. */
#define MAX_STOPS 500000

static void plan(smo_state *s, size_t room) {
    tour *t = &s->tour;
    double levels[FM_MAX_VERSIONS][FM_MAX_GROUPS];
    for (size_t k = 0; k < s->n_versions; k++) fm_smo_levels(s, k, levels[k]);
    t->n_stops = t->leg = 0;
    FOR_ACTIVE_VARIABLES(s) {
        bool is_unsettled = false;
        FOR_VERSIONS(s) {
            double excess = gradient_of(p, row, v) - levels[k][group_of(s, p, v)];
            is_unsettled |= can_rise(p, v) & (excess <= 0);
            is_unsettled |= can_fall(p, v) & (excess >= 0);
        }
        t->stops[t->n_stops].variable = (int32_t)v;
        t->n_stops += is_unsettled;
    }
    t->n_legs = 2 * t->n_stops < room ? 0 : fm_ceil_div(t->n_stops, room);
}

/* Tours mend local errors, and rounds of the worst violators those that span the data. */
bool fm_smo_goes_on_tour(smo_state *s, size_t room) {
    tour *t = &s->tour;
    if (s->kind == SET_ON_TOUR) {
        if (t->own.n_moved * MEMBERS_PER_MOVE >= t->own.n_members) return t->leg < t->n_legs;
        t->rounds_to_wait = ROUNDS_AFTER_WASTE;
    }
    if (t->rounds_to_wait) {
        t->rounds_to_wait--;
        return false;
    }
    if (!t->normal || !t->rival.work ||
        t->rival.gain * t->own.work > YIELD_SHARE * t->own.gain * t->rival.work)
        return false;
    if (s->n_active * (s->n_variables / s->n_rows) > MAX_STOPS) return false;
    plan(s, room);
    if (t->n_legs) t->own = (yield){0};
    return t->n_legs;
}

void fm_smo_note_round(smo_state *s, double gain, double work) {
    yield *total = s->kind == SET_ON_TOUR ? &s->tour.own : &s->tour.rival;
    if (s->kind != SET_ON_TOUR) *total = (yield){0};
    total->gain += gain, total->work += work;
    total->n_moved += s->changes.count, total->n_members += s->size;
}

static size_t first_stop(const tour *t, size_t leg) { return leg * t->n_stops / t->n_legs; }

static fm_row data_of(const smo_state *s, const candidate *stop) {
    const fm_smo_problem *p = s->problem;
    return fm_row_of(&p->options->points->X, (size_t)p->rows[row_of(s, (size_t)stop->variable)]);
}

/* Parts the stops across the line through two of them, `n_near` to the front. */
static void cut(smo_state *s, candidate *stops, size_t count, size_t n_near) {
    const fm_matrix *X = &s->problem->options->points->X;
    const fm_simd *simd = fm_simd_for(X->dtype);
    double *normal = s->tour.normal;
    memset(normal, 0, X->n_cols * sizeof *normal);
    for (int sign = -1; sign <= 1; sign += 2) {
        const fm_row end = data_of(s, &stops[fm_random(&s->tour.random) % count]);
        simd->row_add(&end, sign, normal);
    }
    for (size_t i = 0; i < count; i++) {
        const fm_row stop = data_of(s, &stops[i]);
        stops[i].urgency = simd->row_dot(&stop, normal);
    }
    fm_smo_keep_most_urgent(stops, count, n_near);
}

const candidate *fm_smo_next_leg(smo_state *s, size_t *count) {
    tour *t = &s->tour;
    /* A part is halved when its first leg comes up. */
    for (size_t first = 0, end = t->n_legs; end - first > 1;) {
        const size_t middle = (first + end) / 2, start = first_stop(t, first);
        if (first == t->leg)
            cut(s, t->stops + start, first_stop(t, end) - start, first_stop(t, middle) - start);
        if (t->leg < middle) end = middle;
        else first = middle;
    }
    const size_t start = first_stop(t, t->leg++);
    *count = first_stop(t, t->leg) - start;
    return t->stops + start;
}
