/* Advances a list of independent problems in slices of time. */
#ifndef FM_SCHEDULE_H
#define FM_SCHEDULE_H

#include "common.h"

/* The first member of every solver's problem. */
typedef struct {
    double cost; /* in: an estimate, comparable among the problems of one schedule */
    fm_status status;
    int64_t iterations;
    double distance; /* what the solver compares with its tolerance */
    double progress; /* a rough share of the work that is done; 0 if the solver cannot tell */
} fm_problem;

/* A step does at most some tens of milliseconds of work. Its result depends neither on the clock
 * nor on the number of threads, so neither does a fit's. */
typedef struct {
    void *(*start)(fm_problem *problem, size_t n_threads); /* NULL when memory is short */
    fm_status (*step)(void *state);
    void (*finish)(void *state); /* writes the problem's outputs as they stand, then frees */
} fm_solver;

typedef struct fm_schedule fm_schedule;

/* Borrows the problems, which lie `stride` bytes apart. At most `max_open` are under way at once.
 */
fm_schedule *fm_schedule_new(const fm_solver *solver, void *problems, size_t stride, size_t count,
                             size_t n_threads, size_t max_open);

/* Takes at least one step and goes on for about `seconds`. Returns FM_RUNNING, FM_NO_MEMORY, or
 * FM_CONVERGED once every problem has a status of its own. */
fm_status fm_schedule_advance(fm_schedule *schedule, double seconds);

/* Finishes the problems under way, which keep the status FM_RUNNING. */
void fm_schedule_free(fm_schedule *schedule);

#endif
