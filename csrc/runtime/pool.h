/* A work-claiming thread pool that survives fork. */
#ifndef FM_POOL_H
#define FM_POOL_H

#include "common.h"

enum { FM_MAX_THREADS = 256 };

/* `thread` is below the loop's n_threads, and no two running tasks of a loop share it. */
typedef void (*fm_task)(void *context, size_t task, size_t thread);

void fm_pool_init(void);

/* Marks a long spell of work by the calling thread, for which other callers' loops leave a core. */
void fm_pool_set_busy(bool is_busy);

/* Runs tasks 0 .. n_tasks - 1. The caller works too and never waits for a thread that has not
 * claimed a task. While the pool serves another loop, outer or unrelated, this one runs inline. */
void fm_parallel_for(size_t n_tasks, size_t n_threads, fm_task run, void *context);

#endif
