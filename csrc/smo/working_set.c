/* Finds the worst violators of the optimality conditions and makes a working set of them. */
#include <math.h>
#include <string.h>

#include "state.h"

/* Added to a gradient to rule its variable out: a look-up, where a branch would be a coin toss. */
static const double barrier[2] = {INFINITY, 0};

FM_INLINE extremes scan(const smo_state *s, const size_t n_groups, const bool with_errors) {
    const fm_smo_problem *p = s->problem;
    double lowest[FM_MAX_GROUPS] = {INFINITY, INFINITY},
           highest[FM_MAX_GROUPS] = {-INFINITY, -INFINITY};
    double nan_if_overflowed = 0;
    FOR_ACTIVE_VARIABLES(s) {
        double gradient = gradient_of(p, row, v),
               error = with_errors ? fm_smo_score_error(s, row) : 0;
        size_t group = n_groups > 1 ? group_of(s, v) : 0;
        double rising = gradient - error + barrier[can_rise(p, v)];
        double falling = gradient + error - barrier[can_fall(p, v)];
        lowest[group] = FM_MIN(rising, lowest[group]);
        highest[group] = FM_MAX(falling, highest[group]);
        nan_if_overflowed += gradient * 0;
    }
    double gap = FM_MAX(highest[0] - lowest[0], highest[1] - lowest[1]);
    return (extremes){
        {lowest[0], lowest[1]}, {highest[0], highest[1]}, FM_MAX(gap, 0) + nan_if_overflowed};
}

extremes fm_smo_extremes(const smo_state *s, bool with_errors) {
    if (with_errors) return scan(s, s->n_groups, true);
    return s->n_groups == 1 ? scan(s, 1, false) : scan(s, 2, false);
}

void fm_smo_levels(const smo_state *s, const extremes *e, double *levels) {
    const fm_smo_problem *p = s->problem;
    double sums[FM_MAX_GROUPS] = {0}, counts[FM_MAX_GROUPS] = {0};
    FOR_ACTIVE_VARIABLES(s) {
        if (!is_free(p, v)) continue;
        sums[group_of(s, v)] += gradient_of(p, row, v);
        counts[group_of(s, v)]++;
    }
    for (size_t g = 0; g < s->n_groups; g++) {
        /* With no free variable any level between the two extremes is optimal. */
        double low = e->highest_faller[g], high = e->lowest_riser[g];
        if (counts[g]) levels[g] = sums[g] / counts[g];
        else if (isfinite(low) && isfinite(high)) levels[g] = (low + high) / 2;
        else levels[g] = isfinite(low) ? low : isfinite(high) ? high : 0;
    }
}

/* Moves the `keep` most urgent to the front, and returns the least urgency among them. */
static double keep_most_urgent(candidate *list, size_t count, size_t keep) {
    ptrdiff_t low = 0, high = (ptrdiff_t)count - 1, wanted = (ptrdiff_t)keep - 1;
    while (low < high) {
        double pivot = list[wanted].urgency;
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (list[i].urgency > pivot) i++;
            while (list[j].urgency < pivot) j--;
            if (i > j) break;
            candidate swapped = list[i];
            list[i++] = list[j];
            list[j--] = swapped;
        }
        if (j < wanted) low = i;
        if (wanted < i) high = j;
    }
    return list[wanted].urgency;
}

/* The most urgent `keep` of those offered, with room for as many again between selections. */
typedef struct {
    candidate *list;
    size_t count, keep;
    double threshold;
} shortlist;

static void trim(shortlist *best) {
    if (best->count <= best->keep) return;
    best->threshold = keep_most_urgent(best->list, best->count, best->keep);
    best->count = best->keep;
}

FM_INLINE void offer(shortlist *best, double urgency, size_t v) {
    best->list[best->count] = (candidate){urgency, (int32_t)v};
    best->count += urgency > best->threshold;
    if (best->count == 4 * best->keep) trim(best);
}

static void enrol(smo_state *s, int32_t *members, size_t *size, int32_t v) {
    if (s->is_member[v]) return;
    s->is_member[v] = true;
    members[(*size)++] = v;
}

/* The very worst violators crowd where the scores are furthest off, and one of them would do for
 * all. So a violation is multiplied by 1 / sqrt(u), for a u that is uniform and new in each round.
 */
FM_INLINE double luck(uint32_t seed, size_t v) {
    uint32_t hash = ((uint32_t)v + seed) * 0x9e3779b9u;
    hash = (hash ^ hash >> 15) * 0x85ebca6bu;
    return 1 / sqrtf((float)((hash >> 8) + 1));
}

static size_t enrol_violators(smo_state *s, const extremes *e, size_t room, int32_t *members) {
    const fm_smo_problem *p = s->problem;
    const size_t keep = room / (2 * s->n_groups);
    /* With a cache, it pays more to come back to the same rows. */
    const bool draws = !s->source.has_cache && s->n_active > 4 * s->capacity;
    const uint32_t seed = (uint32_t)p->base.iterations * 0x632be5abu;
    shortlist risers[FM_MAX_GROUPS], fallers[FM_MAX_GROUPS];
    double levels[FM_MAX_GROUPS] = {0};
    if (draws) fm_smo_levels(s, e, levels);
    for (size_t g = 0; g < s->n_groups; g++) {
        risers[g] =
            (shortlist){s->candidates + 8 * g * keep, 0, keep, draws ? 0 : -e->highest_faller[g]};
        fallers[g] =
            (shortlist){risers[g].list + 4 * keep, 0, keep, draws ? 0 : e->lowest_riser[g]};
        levels[g] = fm_clip(levels[g], e->lowest_riser[g] + e->gap / 20,
                            e->highest_faller[g] - e->gap / 20);
    }
    FOR_ACTIVE_VARIABLES(s) {
        double gradient = gradient_of(p, row, v);
        bool outside = !s->is_member[v];
        size_t group = group_of(s, v);
        if (draws) {
            bool is_worst =
                gradient == e->lowest_riser[group] || gradient == e->highest_faller[group];
            gradient = (gradient - levels[group]) * (luck(seed, v) + is_worst);
        }
        offer(&risers[group], -gradient - barrier[can_rise(p, v) & outside], v);
        offer(&fallers[group], gradient - barrier[can_fall(p, v) & outside], v);
    }
    size_t size = 0;
    for (size_t list = 0; list < 2 * s->n_groups; list++) {
        shortlist *best = list % 2 ? &fallers[list / 2] : &risers[list / 2];
        trim(best);
        for (size_t i = 0; i < best->count; i++) enrol(s, members, &size, best->list[i].variable);
    }
    return size;
}

/* Up to half of the last set stays if it is free: without it the rounds zigzag. */
void fm_smo_choose_working_set(smo_state *s, const extremes *e) {
    const fm_smo_problem *p = s->problem;
    int32_t kept[FM_MAX_WORKING_SET];
    size_t n_kept = 0;
    for (size_t i = 0; i < s->size; i++) s->is_member[s->members[i]] = false;
    if (s->n_active * (s->n_variables / s->n_rows) <= s->whole_capacity) {
        s->size = 0;
        FOR_ACTIVE_VARIABLES(s) enrol(s, s->members, &s->size, (int32_t)v);
        return;
    }
    for (size_t i = 0; i < s->size && n_kept < s->capacity / 2; i++) {
        size_t v = (size_t)s->members[i];
        if (is_free(p, v) && s->depths[row_of(s, v)] == s->level)
            enrol(s, kept, &n_kept, (int32_t)v);
    }
    s->size = enrol_violators(s, e, s->capacity - n_kept, s->members);
    memcpy(s->members + s->size, kept, n_kept * sizeof *kept);
    s->size += n_kept;
}
