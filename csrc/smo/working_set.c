/* Chooses the variables that a round optimises. */
#include <math.h>

#include "state.h"

/* A sample of the rows holds about this many of the wanted ones, and is at most that dense. */
#define SAMPLE_SURVIVORS 32
#define MIN_SAMPLE_STRIDE 16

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

/* Group g's risers are list 2 g, and its fallers the next. */
enum { N_LISTS = 2 * FM_MAX_GROUPS };

typedef struct {
    const smo_state *s;
    size_t fold;
    bool randomises;
    double multipliers[FM_MAX_GROUPS];
    shortlist lists[N_LISTS];
    size_t n_survivors[MAX_PARTS][2];
} ranking;

typedef struct {
    double of_rise, of_fall;
    size_t group;
} priorities;

FM_INLINE priorities priorities_of(const ranking *r, size_t row, size_t v) {
    const smo_state *s = r->s;
    const fm_smo_fold *p = &s->folds[r->fold];
    const extremes *e = &s->extremes[r->fold];
    double gradient = gradient_of(p, row, v);
    const bool outside = !s->is_member[v];
    const size_t group = group_of(s, p, v);
    if (r->randomises) {
        const uint32_t seed = (uint32_t)s->problem->base.iterations * 0x632be5abu;
        bool is_worst = gradient == e->lowest_riser[group] || gradient == e->highest_faller[group];
        gradient = (gradient - r->multipliers[group]) * (random_factor(seed, v) + is_worst);
    }
    return (priorities){-gradient - barrier(can_rise(p, v) & outside),
                        gradient - barrier(can_fall(p, v) & outside), group};
}

static void offer_rows(ranking *r, part rows) {
    FOR_VARIABLES(r->s, rows) {
        const priorities own = priorities_of(r, row, v);
        offer(&r->lists[2 * own.group], own.of_rise, v);
        offer(&r->lists[2 * own.group + 1], own.of_fall, v);
    }
}

/* Raises the thresholds to what a sample shows that half as many again as are wanted will pass. */
static void estimate_thresholds(ranking *r) {
    const size_t keep = r->lists[0].keep,
                 stride = FM_MAX(keep / SAMPLE_SURVIVORS, MIN_SAMPLE_STRIDE);
    for (shortlist *best = r->lists; best < r->lists + 2 * r->s->n_groups; best++)
        best->keep = FM_MIN(keep, 3 * keep / (2 * stride) + 2);
    offer_rows(r, (part){0, r->s->n_active, stride});
    for (shortlist *best = r->lists; best < r->lists + 2 * r->s->n_groups; best++) {
        trim(best);
        /* Ties pass too, or none of many equal violators would. */
        if (best->count == best->keep) best->threshold = nextafter(best->threshold, -INFINITY);
        best->count = 0, best->keep = keep;
    }
}

static candidate *survivors_of(const smo_state *s, size_t number, size_t direction) {
    return s->survivors + direction * s->n_variables +
           part_of(s, number).first * variables_per_row(s);
}

static void sift_part(void *context, size_t number, void *scratch) {
    (void)scratch;
    ranking *r = context;
    const part rows = part_of(r->s, number);
    candidate *risers = survivors_of(r->s, number, 0), *fallers = survivors_of(r->s, number, 1);
    size_t n_risers = 0, n_fallers = 0;
    FOR_VARIABLES(r->s, rows) {
        const priorities own = priorities_of(r, row, v);
        risers[n_risers] = (candidate){own.of_rise, (int32_t)v};
        fallers[n_fallers] = (candidate){own.of_fall, (int32_t)v};
        n_risers += own.of_rise > r->lists[2 * own.group].threshold;
        n_fallers += own.of_fall > r->lists[2 * own.group + 1].threshold;
    }
    r->n_survivors[number][0] = n_risers, r->n_survivors[number][1] = n_fallers;
}

/* The threads sift the rows, so that only a few are left to be ranked in turn. */
static void offer_survivors(ranking *r) {
    const smo_state *s = r->s;
    estimate_thresholds(r);
    for_parts(s, sift_part, r);
    for (size_t number = 0; number < count_parts(s); number++)
        for (size_t direction = 0; direction < 2; direction++) {
            const candidate *list = survivors_of(s, number, direction);
            for (size_t i = 0; i < r->n_survivors[number][direction]; i++) {
                const size_t v = (size_t)list[i].variable,
                             group = group_of(s, &s->folds[r->fold], v);
                offer(&r->lists[2 * group + direction], list[i].priority, v);
            }
        }
}

static size_t add_violators_of_fold(smo_state *s, size_t fold, size_t room, int32_t *members) {
    const extremes *e = &s->extremes[fold];
    const size_t keep = room / (2 * s->n_groups);
    ranking r;
    /* With a cache, it pays more to come back to the same rows. */
    r.s = s, r.fold = fold, r.randomises = !s->scorer.has_cache && s->n_active > 4 * s->capacity;
    for (size_t g = 0; g < s->n_groups; g++) {
        candidate *memory = s->candidates + 8 * g * keep;
        r.lists[2 * g] = (shortlist){memory, 0, keep, r.randomises ? 0 : -e->highest_faller[g]};
        r.lists[2 * g + 1] =
            (shortlist){memory + 4 * keep, 0, keep, r.randomises ? 0 : e->lowest_riser[g]};
        r.multipliers[g] = fm_clip(e->multipliers[g], e->lowest_riser[g] + e->gap / 20,
                                   e->highest_faller[g] - e->gap / 20);
    }
    if (count_parts(s) > 1) offer_survivors(&r);
    else offer_rows(&r, part_of(s, 0));
    size_t size = 0;
    for (size_t list = 0; list < 2 * s->n_groups; list++) {
        shortlist *best = &r.lists[list];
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

static void add_block(smo_state *s) {
    for (size_t k = blocks_per_set(s), count; k > 0; k--) {
        const candidate *variables = fm_smo_next_block(s, &count);
        for (size_t i = 0; i < count; i++)
            if (is_active(s, (size_t)variables[i].variable))
                add_member(s, s->members, &s->size, variables[i].variable);
    }
    if (violators_per_block(s))
        s->size +=
            add_violators_of_fold(s, worst_fold(s), violators_per_block(s), s->members + s->size);
}

void fm_smo_choose_working_set(smo_state *s) {
    const size_t last_size = s->size;
    for (size_t i = 0; i < last_size; i++) s->is_member[s->members[i]] = false;
    s->size = 0;
    const part all = {0, s->n_active, 1};
    const bool takes_all = s->n_active * variables_per_row(s) <= s->whole_capacity;
    s->kind = takes_all                                                        ? SET_OF_ALL
              : fm_smo_uses_partition(s, s->capacity - violators_per_block(s)) ? SET_OF_NEIGHBOURS
                                                                               : SET_OF_VIOLATORS;
    if (s->kind == SET_OF_ALL)
        FOR_VARIABLES(s, all) add_member(s, s->members, &s->size, (int32_t)v);
    else if (s->kind == SET_OF_NEIGHBOURS) add_block(s);
    else renew_with_violators(s, last_size);
}
