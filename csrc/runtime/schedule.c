/* Advances a list of independent problems in slices of time. */
#include "schedule.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "arena.h"
#include "pool.h"
#include "system.h"

/* The problems that one loop offers each thread. Those that a slice does not reach cost a visit. */
#define PROBLEMS_PER_THREAD 256

typedef struct {
    fm_problem *problem; /* NULL once it is finished */
    void *state;         /* NULL unless it is under way */
} entry;

struct fm_schedule {
    fm_arena arena;
    const fm_solver *solver;
    entry *queue; /* the unfinished problems, costliest first, so those under way lead */
    size_t count, n_threads, max_open;
    atomic_bool out_of_memory;
    double deadline;
};

static int by_falling_cost(const void *left, const void *right) {
    const fm_problem *a = ((const entry *)left)->problem, *b = ((const entry *)right)->problem;
    if (a->cost != b->cost) return a->cost > b->cost ? -1 : 1;
    return (a > b) - (a < b);
}

fm_schedule *fm_schedule_new(const fm_solver *solver, void *problems, size_t stride, size_t count,
                             size_t n_threads, size_t max_open) {
    assert(stride >= sizeof(fm_problem) && n_threads > 0 && max_open > 0);
    fm_arena arena = {0};
    fm_schedule *s = FM_NEW(&arena, fm_schedule, 1);
    entry *queue = FM_NEW(&arena, entry, count);
    if (arena.failed) {
        fm_arena_free(&arena);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        queue[i].problem = (fm_problem *)((char *)problems + i * stride);
    qsort(queue, count, sizeof *queue, by_falling_cost);
    s->arena = arena;
    s->solver = solver;
    s->queue = queue;
    s->count = count;
    s->n_threads = n_threads;
    s->max_open = FM_MIN(max_open, n_threads);
    return s;
}

static bool may_go_on(fm_schedule *s) {
    return !atomic_load(&s->out_of_memory) && fm_seconds() < s->deadline;
}

static void advance_problem(void *schedule, size_t index, void *scratch) {
    (void)scratch;
    fm_schedule *s = schedule;
    entry *own = &s->queue[index];
    if (index > 0 && !may_go_on(s)) return;
    if (!own->state) own->state = s->solver->start(own->problem, s->n_threads);
    fm_status status = FM_NO_MEMORY;
    if (own->state) {
        do status = own->problem->status = s->solver->step(own->state);
        while (status == FM_RUNNING && may_go_on(s));
        if (status == FM_RUNNING) return;
        s->solver->finish(own->state);
    }
    if (status == FM_NO_MEMORY) atomic_store(&s->out_of_memory, true);
    *own = (entry){0};
}

/* Closes the gaps among the first `n_offered` entries. */
static void drop_finished(fm_schedule *s, size_t n_offered) {
    size_t first = n_offered;
    for (size_t i = n_offered; i-- > 0;)
        if (s->queue[i].problem) s->queue[--first] = s->queue[i];
    s->queue += first;
    s->count -= first;
}

fm_status fm_schedule_advance(fm_schedule *s, double seconds) {
    s->deadline = fm_seconds() + seconds;
    fm_pool_set_busy(true);
    do {
        const size_t n_offered = FM_MIN(s->count, PROBLEMS_PER_THREAD * s->max_open);
        fm_run_loop(
            &(fm_loop){n_offered, s->n_threads, advance_problem, s, {NULL, 0}, s->max_open});
        drop_finished(s, n_offered);
    } while (s->count && may_go_on(s));
    fm_pool_set_busy(false);
    if (atomic_load(&s->out_of_memory)) return FM_NO_MEMORY;
    return s->count ? FM_RUNNING : FM_CONVERGED;
}

void fm_schedule_free(fm_schedule *s) {
    if (!s) return;
    for (size_t i = 0; i < s->count; i++)
        if (s->queue[i].state) s->solver->finish(s->queue[i].state);
    fm_arena_free(&s->arena);
}
