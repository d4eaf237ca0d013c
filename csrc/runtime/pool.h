/* A thread pool in which idle threads take tasks from any open loop, nested or not. It survives
 * fork. */
#ifndef FM_POOL_H
#define FM_POOL_H

#include "arena.h"

enum { FM_MAX_THREADS = 256 };

typedef void (*fm_task)(void *context, size_t task, void *scratch);

typedef struct {
    size_t n_tasks, n_threads;
    fm_task run;
    void *context;
    /* For the tasks that the caller runs. Every other thread brings as much of its own, so memory
     * grows with the threads and not with the loops. */
    fm_scratch scratch;
    /* Unless this is 0, the tasks start one by one and in order, and at most this many run at once.
     * Otherwise the caller takes them from the front and the others from the back, so that in a
     * repeated loop a core meets the data that its cache already holds. */
    size_t max_open;
} fm_loop;

void fm_pool_init(void);

/* Marks a long spell of work by the calling thread, for which other callers' loops leave a core. */
void fm_pool_set_busy(bool is_busy);

/* About how many of n_threads a loop would get now. It may size a step, but no sum. */
size_t fm_pool_share(size_t n_threads);

/* Runs tasks 0 .. n_tasks - 1. The caller works too, and never waits for a thread that has not
 * claimed a task. While it waits for the others, it helps with the loops inside their tasks. */
void fm_run_loop(const fm_loop *loop);

FM_INLINE void fm_parallel_for(size_t n_tasks, size_t n_threads, fm_task run, void *context) {
    fm_run_loop(&(fm_loop){n_tasks, n_threads, run, context, {NULL, 0}, 0});
}

FM_INLINE void fm_parallel_with(fm_scratch scratch, size_t n_tasks, size_t n_threads, fm_task run,
                                void *context) {
    fm_run_loop(&(fm_loop){n_tasks, n_threads, run, context, scratch, 0});
}

#endif
