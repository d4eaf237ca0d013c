/* Chooses the variables that a round optimises. */
#include <math.h>
#include <string.h>

#include "state.h"

/* The `keep` of highest priority among those offered. The list has room for 4 * keep. */
typedef struct {
    candidate *list;
    size_t count, keep;
    double threshold;
} shortlist;

static void trim(shortlist *best) {
    if (best->count <= best->keep) return;
    best->threshold = fm_smo_select_top(best->list, best->count, best->keep);
    best->count = best->keep;
}

FM_INLINE void offer(shortlist *best, double priority, size_t v) {
    best->list[best->count] = (candidate){priority, (int32_t)v};
    best->count += priority > best->threshold;
    if (best->count == 4 * best->keep) trim(best);
}

static void add_member(smo_state *s, int32_t *members, size_t *size, int32_t v) {
    if (s->is_member[v]) return;
    s->is_member[v] = true;
    members[(*size)++] = v;
}

/* The worst violators lie close together, and moving one of them would correct the rest. To spread
 * the set, a violation is multiplied by 1 / sqrt(u), for a uniform u that is new in each round. */
FM_INLINE double random_factor(uint32_t seed, size_t v) {
    uint32_t hash = ((uint32_t)v + seed) * 0x9e3779b9u;
    hash = (hash ^ hash >> 15) * 0x85ebca6bu;
    return 1 / sqrtf((float)((hash >> 8) + 1));
}

static size_t add_violators_of_fold(smo_state *s, size_t fold, size_t room, int32_t *members) {
    const fm_smo_fold *p = &s->folds[fold];
    const extremes *e = &s->extremes[fold];
    const size_t keep = room / (2 * s->n_groups);
    /* With a cache, it pays more to come back to the same rows. */
    const bool randomises = !s->scorer.has_cache && s->n_active > 4 * s->capacity;
    const uint32_t seed = (uint32_t)s->problem->base.iterations * 0x632be5abu;
    shortlist risers[FM_MAX_GROUPS], fallers[FM_MAX_GROUPS];
    double multipliers[FM_MAX_GROUPS] = {0};
    if (randomises) fm_smo_multipliers(s, fold, multipliers);
    for (size_t g = 0; g < s->n_groups; g++) {
        risers[g] = (shortlist){s->candidates + 8 * g * keep, 0, keep,
                                randomises ? 0 : -e->highest_faller[g]};
        fallers[g] =
            (shortlist){risers[g].list + 4 * keep, 0, keep, randomises ? 0 : e->lowest_riser[g]};
        multipliers[g] = fm_clip(multipliers[g], e->lowest_riser[g] + e->gap / 20,
                                 e->highest_faller[g] - e->gap / 20);
    }
    FOR_ACTIVE_VARIABLES(s) {
        double gradient = gradient_of(p, row, v);
        bool outside = !s->is_member[v];
        size_t group = group_of(s, p, v);
        if (randomises) {
            bool is_worst =
                gradient == e->lowest_riser[group] || gradient == e->highest_faller[group];
            gradient = (gradient - multipliers[group]) * (random_factor(seed, v) + is_worst);
        }
        offer(&risers[group], -gradient - barrier(can_rise(p, v) & outside), v);
        offer(&fallers[group], gradient - barrier(can_fall(p, v) & outside), v);
    }
    size_t size = 0;
    for (size_t list = 0; list < 2 * s->n_groups; list++) {
        shortlist *best = list % 2 ? &fallers[list / 2] : &risers[list / 2];
        trim(best);
        for (size_t i = 0; i < best->count; i++)
            add_member(s, members, &size, best->list[i].variable);
    }
    return size;
}

static size_t add_violators(smo_state *s, size_t room, int32_t *members) {
    size_t size = 0;
    for (size_t k = 0; k < s->n_folds; k++)
        size += add_violators_of_fold(s, k, (room - size) / (s->n_folds - k), members + size);
    return size;
}

static size_t worst_fold(const smo_state *s) {
    size_t worst = 0;
    for (size_t k = 1; k < s->n_folds; k++)
        if (s->extremes[k].gap > s->extremes[worst].gap) worst = k;
    return worst;
}

/* Up to half of the last set stays if it is free: without it the rounds zigzag. */
static void renew_with_violators(smo_state *s, size_t last_size) {
    int32_t kept[FM_MAX_WORKING_SET];
    size_t n_kept = 0;
    for (size_t i = 0; i < last_size && n_kept < s->capacity / 2; i++) {
        size_t v = (size_t)s->members[i];
        bool any_free = false;
        FOR_FOLDS(s) any_free |= is_free(p, v);
        if (any_free && is_active(s, v)) add_member(s, kept, &n_kept, (int32_t)v);
    }
    s->size = add_violators(s, s->capacity - n_kept, s->members);
    memcpy(s->members + s->size, kept, n_kept * sizeof *kept);
    s->size += n_kept;
}

/* A few of the worst violators join each block, so that its sum of beta can change. */
static size_t violators_per_block(const smo_state *s) { return FM_MAX(s->capacity / 32, 8); }

static void add_block(smo_state *s) {
    size_t count;
    const candidate *variables = fm_smo_next_block(s, &count);
    for (size_t i = 0; i < count; i++)
        if (is_active(s, (size_t)variables[i].variable))
            add_member(s, s->members, &s->size, variables[i].variable);
    s->size +=
        add_violators_of_fold(s, worst_fold(s), violators_per_block(s), s->members + s->size);
}

void fm_smo_choose_working_set(smo_state *s) {
    const size_t last_size = s->size;
    for (size_t i = 0; i < last_size; i++) s->is_member[s->members[i]] = false;
    s->size = 0;
    const bool takes_all = s->n_active * (s->n_variables / s->n_rows) <= s->whole_capacity;
    s->kind = takes_all                                                        ? SET_OF_ALL
              : fm_smo_uses_partition(s, s->capacity - violators_per_block(s)) ? SET_OF_NEIGHBOURS
                                                                               : SET_OF_VIOLATORS;
    if (s->kind == SET_OF_ALL)
        FOR_ACTIVE_VARIABLES(s) add_member(s, s->members, &s->size, (int32_t)v);
    else if (s->kind == SET_OF_NEIGHBOURS) add_block(s);
    else renew_with_violators(s, last_size);
}
