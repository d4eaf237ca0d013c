/* The operating system's clock, threads and paging hints, for POSIX and Windows. */
#define _GNU_SOURCE
#include "system.h"

#include <stdlib.h>

typedef struct {
    void (*run)(size_t);
    size_t argument;
} thread_start;

static bool spawn(thread_start *start);

static void run_thread(thread_start *owned) {
    thread_start start = *owned;
    free(owned);
    start.run(start.argument);
}

bool fm_thread_start(void (*run)(size_t), size_t argument) {
    thread_start *start = malloc(sizeof *start);
    if (!start) return false;
    *start = (thread_start){run, argument};
    if (spawn(start)) return true;
    free(start);
    return false;
}

#ifdef _WIN32
#include <windows.h>

static SRWLOCK lock = SRWLOCK_INIT;
static CONDITION_VARIABLE wakeups[FM_MAX_SLEEPERS]; /* zeros are their initial state */

double fm_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

static DWORD WINAPI thread_entry(void *start) {
    run_thread(start);
    return 0;
}

static bool spawn(thread_start *start) {
    HANDLE thread = CreateThread(NULL, 0, thread_entry, start, 0, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

void fm_thread_yield(void) { SwitchToThread(); }
void fm_system_init(void (*in_fork_child)(void)) { (void)in_fork_child; }

void fm_sleep_until(bool (*is_ready)(size_t), size_t sleeper) {
    AcquireSRWLockExclusive(&lock);
    while (!is_ready(sleeper)) SleepConditionVariableSRW(&wakeups[sleeper], &lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&lock);
}

void fm_wake(size_t sleeper) {
    AcquireSRWLockExclusive(&lock);
    ReleaseSRWLockExclusive(&lock);
    WakeConditionVariable(&wakeups[sleeper]);
}

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wakeups[FM_MAX_SLEEPERS];

double fm_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void *thread_entry(void *start) {
    run_thread(start);
    return NULL;
}

static bool spawn(thread_start *start) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, thread_entry, start) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started) pthread_detach(thread);
    return started;
}

void fm_thread_yield(void) { sched_yield(); }

/* Also after a fork, as a thread that the child does not inherit may have held these. */
static void reset_locks(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (size_t k = 0; k < FM_MAX_SLEEPERS; k++) pthread_cond_init(&wakeups[k], NULL);
}

void fm_system_init(void (*in_fork_child)(void)) {
    reset_locks();
    pthread_atfork(NULL, NULL, reset_locks);
    pthread_atfork(NULL, NULL, in_fork_child);
}

void fm_sleep_until(bool (*is_ready)(size_t), size_t sleeper) {
    pthread_mutex_lock(&lock);
    while (!is_ready(sleeper)) pthread_cond_wait(&wakeups[sleeper], &lock);
    pthread_mutex_unlock(&lock);
}

void fm_wake(size_t sleeper) {
    /* Passing through the lock puts this after the sleeper's test of its condition. */
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&wakeups[sleeper]);
}
#endif

void fm_advise_large(void *memory, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t page = 4096, skipped = fm_round_up((size_t)memory, page) - (size_t)memory;
    madvise((char *)memory + skipped, bytes - skipped, MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}
