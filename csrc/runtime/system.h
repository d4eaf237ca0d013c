/* The few things that the core asks of the operating system. */
#ifndef FM_SYSTEM_H
#define FM_SYSTEM_H

#include "common.h"

void fm_system_init(void (*in_fork_child)(void));

double fm_seconds(void);

/* Starts a detached thread that receives no signals. */
bool fm_thread_start(void (*run)(size_t), size_t argument);
void fm_thread_yield(void);

/* Sleeps until `is_ready(sleeper)`, which is tested again after each fm_wake(sleeper). */
enum { FM_MAX_SLEEPERS = 256 };
void fm_sleep_until(bool (*is_ready)(size_t), size_t sleeper);
void fm_wake(size_t sleeper);

/* Asks for huge pages: first-touch faults on small ones can cost more than the arithmetic. */
void fm_advise_large(void *memory, size_t bytes);

#endif
