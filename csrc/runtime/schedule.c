/* Advances a list of independent problems in slices of time. */
#include "schedule.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "arena.h"
#include "pool.h"
#include "system.h"

/* A place for one problem under way. */
typedef struct {
    fm_problem *problem;
    void *state;
} lane;

struct fm_schedule {
    fm_arena arena;
    const fm_solver *solver;
    fm_problem **queue; /* costliest first */
    size_t count, n_threads;
    size_t n_alone; /* this many run one at a time, with the threads inside them */
    lane *lanes;
    size_t n_lanes;
    atomic_size_t n_started, n_finished;
    atomic_bool out_of_memory;
    double deadline;
};

static int by_falling_cost(const void *left, const void *right) {
    const fm_problem *a = *(fm_problem *const *)left, *b = *(fm_problem *const *)right;
    if (a->cost != b->cost) return a->cost > b->cost ? -1 : 1;
    return (a > b) - (a < b);
}

/* A problem runs alone if it would still be going when the other lanes had done all the rest. */
static size_t count_alone(const fm_schedule *s) {
    double rest = 0;
    size_t n_alone = 0;
    for (size_t i = s->count; i-- > 0 && !n_alone;) {
        rest += s->queue[i]->cost;
        bool has_full_lanes = s->count - i >= s->n_lanes;
        if (has_full_lanes && s->queue[i]->cost * (double)s->n_lanes > 1.5 * rest) n_alone = i + 1;
    }
    return n_alone;
}

fm_schedule *fm_schedule_new(const fm_solver *solver, void *problems, size_t stride, size_t count,
                             size_t n_threads, size_t max_open) {
    assert(stride >= sizeof(fm_problem) && n_threads > 0);
    fm_arena arena = {0};
    fm_schedule *s = FM_NEW(&arena, fm_schedule, 1);
    fm_problem **queue = FM_NEW(&arena, fm_problem *, count);
    lane *lanes = FM_NEW(&arena, lane, n_threads);
    if (arena.failed) {
        fm_arena_free(&arena);
        return NULL;
    }
    for (size_t i = 0; i < count; i++) queue[i] = (fm_problem *)((char *)problems + i * stride);
    qsort(queue, count, sizeof *queue, by_falling_cost);
    s->arena = arena;
    s->solver = solver;
    s->queue = queue;
    s->count = count;
    s->n_threads = n_threads;
    s->lanes = lanes;
    s->n_lanes = max_open < n_threads ? 1 : n_threads;
    s->n_alone = count_alone(s);
    return s;
}

static bool open_next(fm_schedule *s, lane *place) {
    size_t next = atomic_load(&s->n_started);
    do {
        if (next == s->count) return false;
    } while (!atomic_compare_exchange_weak(&s->n_started, &next, next + 1));
    place->problem = s->queue[next];
    place->state = s->solver->start(place->problem, s->n_threads);
    if (!place->state) atomic_store(&s->out_of_memory, true);
    return place->state != NULL;
}

/* Returns false if the lane has nothing left to do. */
static bool step_lane(fm_schedule *s, lane *place) {
    if (!place->state && !open_next(s, place)) return false;
    fm_status status = place->problem->status = s->solver->step(place->state);
    if (status == FM_RUNNING) return true;
    if (status == FM_NO_MEMORY) atomic_store(&s->out_of_memory, true);
    s->solver->finish(place->state);
    place->state = NULL;
    atomic_fetch_add(&s->n_finished, 1);
    return true;
}

static bool may_go_on(fm_schedule *s) {
    return !atomic_load(&s->out_of_memory) && fm_seconds() < s->deadline;
}

static bool runs_alone(fm_schedule *s) {
    size_t n_finished = atomic_load(&s->n_finished);
    return s->n_lanes == 1 || n_finished < s->n_alone || n_finished + 1 >= s->count;
}

static void run_lane(void *schedule, size_t index, size_t thread) {
    (void)thread;
    fm_schedule *s = schedule;
    while (step_lane(s, &s->lanes[index]) && may_go_on(s) && !runs_alone(s)) {}
}

static lane *busy_or_first_lane(fm_schedule *s) {
    for (size_t i = 0; i < s->n_lanes; i++)
        if (s->lanes[i].state) return &s->lanes[i];
    return s->lanes;
}

fm_status fm_schedule_advance(fm_schedule *s, double seconds) {
    s->deadline = fm_seconds() + seconds;
    fm_pool_set_busy(true);
    while (atomic_load(&s->n_finished) < s->count) {
        if (runs_alone(s)) step_lane(s, busy_or_first_lane(s));
        else fm_parallel_for(s->n_lanes, s->n_threads, run_lane, s);
        if (!may_go_on(s)) break;
    }
    fm_pool_set_busy(false);
    if (atomic_load(&s->out_of_memory)) return FM_NO_MEMORY;
    return atomic_load(&s->n_finished) < s->count ? FM_RUNNING : FM_CONVERGED;
}

void fm_schedule_free(fm_schedule *s) {
    if (!s) return;
    for (size_t i = 0; i < s->n_lanes; i++)
        if (s->lanes[i].state) s->solver->finish(s->lanes[i].state);
    fm_arena_free(&s->arena);
}
