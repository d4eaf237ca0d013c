/* A work-claiming thread pool that survives fork. */
#include "pool.h"

#include <stdatomic.h>

#include "system.h"

/* Long enough to bridge a solver's serial steps; short enough to give an idle core back. */
#define SPIN_SECONDS 500e-6
#define SPINS_PER_YIELD 256

/* The unclaimed tasks [front, back) and the loop's thread count share one word, so that a single
 * compare-and-swap both admits a thread and hands it a task. */
#define TASK_BITS 24
#define TASK_MASK ((UINT64_C(1) << TASK_BITS) - 1)

static struct {
    _Alignas(64) _Atomic uint64_t ticket;
    fm_task run;
    void *context;
    size_t first_task;
    _Alignas(64) atomic_size_t n_done_by_workers;
    _Alignas(64) atomic_bool in_use;
    atomic_size_t n_sleeping, n_busy_callers;
    size_t n_workers;
} pool;

static _Thread_local bool is_busy_caller;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static size_t front_of(uint64_t ticket) { return ticket & TASK_MASK; }
static size_t back_of(uint64_t ticket) { return ticket >> TASK_BITS & TASK_MASK; }

static bool admits(uint64_t ticket, size_t thread) {
    return front_of(ticket) < back_of(ticket) && thread < ticket >> 2 * TASK_BITS;
}

static bool has_work(size_t thread) { return admits(atomic_load(&pool.ticket), thread); }

/* The caller claims from the front and workers from the back, so that in a repeated loop each
 * core meets the data that its cache already holds. */
static size_t run_claimed_tasks(size_t thread) {
    size_t n_run = 0;
    uint64_t ticket = atomic_load(&pool.ticket);
    while (admits(ticket, thread)) {
        uint64_t rest = thread ? ticket - (UINT64_C(1) << TASK_BITS) : ticket + 1;
        if (!atomic_compare_exchange_weak(&pool.ticket, &ticket, rest)) continue;
        pool.run(pool.context, pool.first_task + (thread ? back_of(rest) : front_of(ticket)),
                 thread);
        n_run++;
        ticket = atomic_load(&pool.ticket);
    }
    return n_run;
}

static void wait_for_work(size_t thread) {
    double deadline = fm_seconds() + SPIN_SECONDS;
    for (size_t spins = 1; !has_work(thread); spins++) {
        relax();
        if (spins % SPINS_PER_YIELD) continue;
        fm_thread_yield();
        if (fm_seconds() < deadline) continue;
        atomic_fetch_add(&pool.n_sleeping, 1);
        fm_sleep_until(has_work, thread);
        atomic_fetch_sub(&pool.n_sleeping, 1);
    }
}

static void work(size_t thread) {
    for (;;) {
        wait_for_work(thread);
        size_t n_run = run_claimed_tasks(thread);
        if (n_run) atomic_fetch_add(&pool.n_done_by_workers, n_run);
    }
}

static void forget_workers(void) {
    pool.n_workers = 0;
    atomic_store(&pool.ticket, 0);
    atomic_store(&pool.n_sleeping, 0);
    atomic_store(&pool.n_busy_callers, 0);
    atomic_store(&pool.in_use, false);
}

void fm_pool_init(void) { fm_on_fork_child(forget_workers); }

void fm_pool_set_busy(bool is_busy) {
    is_busy_caller = is_busy;
    if (is_busy) atomic_fetch_add(&pool.n_busy_callers, 1);
    else atomic_fetch_sub(&pool.n_busy_callers, 1);
}

static void share_tasks(size_t n_tasks, size_t n_threads) {
    atomic_store_explicit(&pool.n_done_by_workers, 0, memory_order_relaxed);
    atomic_store(&pool.ticket,
                 (uint64_t)n_threads << 2 * TASK_BITS | (uint64_t)n_tasks << TASK_BITS);
    if (atomic_load(&pool.n_sleeping) > pool.n_workers + 1 - n_threads) fm_wake_all();
    size_t n_elsewhere = n_tasks - run_claimed_tasks(0);
    for (size_t spins = 1; atomic_load(&pool.n_done_by_workers) < n_elsewhere; spins++) {
        relax();
        if (spins % SPINS_PER_YIELD == 0) fm_thread_yield();
    }
}

void fm_parallel_for(size_t n_tasks, size_t n_threads, fm_task run, void *context) {
    const size_t n_others = atomic_load(&pool.n_busy_callers) - is_busy_caller;
    n_threads -= FM_MIN(n_threads, n_others);
    if (n_threads < 2 || n_tasks < 2 || atomic_load(&pool.in_use) ||
        atomic_exchange(&pool.in_use, true)) {
        for (size_t task = 0; task < n_tasks; task++) run(context, task, 0);
        return;
    }
    n_threads = FM_MIN(n_threads, n_tasks);
    while (pool.n_workers + 1 < n_threads && fm_thread_start(work, pool.n_workers + 1))
        pool.n_workers++;
    n_threads = FM_MIN(n_threads, pool.n_workers + 1);
    pool.run = run;
    pool.context = context;
    for (size_t first = 0; first < n_tasks; first += TASK_MASK) {
        pool.first_task = first;
        share_tasks(FM_MIN(n_tasks - first, TASK_MASK), n_threads);
    }
    atomic_store(&pool.in_use, false);
}
