/* Takes the place of the pool and the governor in a build that is made only to be recorded. It runs
 * every loop on the calling thread, and notes when each loop opens and each task ends. */
#include <stdlib.h>

#include "governor.h"
#include "pool.h"
#include "system.h"

#define EXPORTED __attribute__((visibility("default")))

enum { OPEN, TASK_END, CLOSE };

typedef struct {
    double seconds, kind, n_threads, max_open;
} event;

EXPORTED event *fastml_events;
EXPORTED size_t fastml_n_events, fastml_max_events;

EXPORTED void fastml_note(int kind, size_t n_threads, size_t max_open) {
    if (!fastml_events) return;
    if (fastml_n_events < fastml_max_events)
        fastml_events[fastml_n_events] = (event){fm_seconds(), kind, n_threads, max_open};
    fastml_n_events++;
}

void fm_run_loop(const fm_loop *loop) {
    static size_t depth;
    /* The outermost loops count even if they cannot be shared, since they release Python's lock. */
    const bool is_noted = depth++ == 0 || (loop->n_threads > 1 && loop->n_tasks > 1);
    if (is_noted) fastml_note(OPEN, loop->n_threads, loop->max_open);
    for (size_t task = 0; task < loop->n_tasks; task++) {
        loop->run(loop->context, task, loop->scratch.memory);
        if (is_noted) fastml_note(TASK_END, 0, 0);
    }
    if (is_noted) fastml_note(CLOSE, 0, 0);
    depth--;
}

size_t fm_pool_share(size_t n_threads) { return n_threads; }

void fm_pool_init(void) {}

void fm_pool_set_busy(bool is_busy) { (void)is_busy; }

bool fm_governor_allows(fm_governor *governor) {
    (void)governor;
    return true;
}

void fm_governor_note(fm_governor *governor, double work) { (void)governor, (void)work; }
