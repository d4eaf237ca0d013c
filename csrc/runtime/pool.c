/* A thread pool in which idle threads take tasks from any open loop. */
#include "pool.h"

#include <stdatomic.h>

#include "arena.h"
#include "system.h"

/* Long enough to bridge a solver's serial steps; short enough to give an idle core back. */
#define SPIN_SECONDS 500e-6
#define SPINS_PER_YIELD 256
/* One bit each. A loop that finds none free runs on its caller alone. */
#define N_SLOTS 64
#define MAX_SHARED_TASKS 0xffff
/* A claim takes this share of a thread's part of what is left: few claims, and an even end. */
#define CLAIMS_PER_PART 4

static_assert((int)FM_MAX_THREADS <= FM_MAX_SLEEPERS, "every worker can sleep");

/* The unclaimed tasks [front, back) of a slot's `serial`-th loop. They share a word, so that one
 * compare-and-swap hands out tasks and shows that what was read of the loop still holds. */
typedef struct {
    _Alignas(8) uint16_t front;
    uint16_t back;
    uint32_t serial;
} ticket;

typedef struct {
    _Alignas(64) _Atomic ticket unclaimed;
    /* Read before a claim, and so perhaps while the slot is being reused. */
    _Atomic uint16_t n_admitted, claim_divisor;
    atomic_size_t scratch_bytes;
    _Atomic uint64_t ancestors; /* the slots of the loops around this one */
    /* Read only after a claim. */
    fm_task run;
    void *context;
    size_t first_task;
    uint16_t n_other_callers;

    _Alignas(64) atomic_size_t n_unfinished;
    size_t max_open;
    _Alignas(64) atomic_bool is_taken;
} slot;

static struct {
    slot slots[N_SLOTS];
    _Alignas(64) atomic_size_t n_slots_used, n_workers;
    atomic_bool is_starting_workers, is_asleep[FM_MAX_THREADS];
    _Alignas(64) atomic_size_t n_busy_callers;
} pool;

static _Thread_local struct {
    slot *task_of; /* the innermost shared loop that this thread is running a task of */
    bool is_busy_caller, uses_scratch;
    fm_arena arena;
    fm_scratch scratch;
} self;

#define PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define POKE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

static void relax(size_t spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (spins % SPINS_PER_YIELD == 0) fm_thread_yield();
}

static void drop_scratch(void) {
    fm_arena_free(&self.arena);
    self.scratch = (fm_scratch){0};
}

static bool has_scratch(size_t bytes) {
    if (bytes && self.uses_scratch) return false;
    if (bytes <= self.scratch.bytes) return true;
    drop_scratch();
    void *memory = fm_empty(&self.arena, bytes, 1);
    if (memory) self.scratch = (fm_scratch){memory, bytes};
    return memory != NULL;
}

static uint64_t bit_of(const slot *s) { return UINT64_C(1) << (s - pool.slots); }

/* Runs some of the tasks of `seen`, unless another thread has changed the ticket. */
static void claim(slot *s, ticket seen, bool from_back, void *scratch) {
    const uint16_t divisor = PEEK(s->claim_divisor);
    const uint16_t count = divisor ? (uint16_t)fm_ceil_div(seen.back - seen.front, divisor) : 1;
    ticket rest = seen;
    if (from_back && divisor) rest.back -= count;
    else rest.front += count;
    if (!atomic_compare_exchange_strong(&s->unclaimed, &seen, rest)) return;
    slot *outer = self.task_of;
    self.task_of = s;
    const size_t first = s->first_task + (rest.back < seen.back ? rest.back : seen.front);
    for (size_t task = first; task < first + count; task++) s->run(s->context, task, scratch);
    self.task_of = outer;
    atomic_fetch_sub(&s->n_unfinished, count);
}

/* Worker k joins the loops that admit more than k threads. A thread that is waiting for the loop
 * `within` counts as worker 0, and joins only the loops inside that one. */
static slot *find_work(size_t worker, uint64_t within, ticket *seen) {
    for (slot *s = pool.slots, *end = s + atomic_load(&pool.n_slots_used); s < end; s++) {
        *seen = atomic_load(&s->unclaimed);
        if (seen->front < seen->back && worker < PEEK(s->n_admitted) &&
            (PEEK(s->ancestors) & within) == within)
            return s;
    }
    return NULL;
}

static bool help(size_t worker, uint64_t within) {
    ticket seen;
    slot *s = find_work(worker, within, &seen);
    if (!s) return false;
    const size_t bytes = PEEK(s->scratch_bytes);
    if (!has_scratch(bytes)) return false;
    if (bytes) self.uses_scratch = true;
    claim(s, seen, true, self.scratch.memory);
    if (bytes) self.uses_scratch = false;
    return true;
}

static bool is_woken(size_t worker) { return !atomic_load(&pool.is_asleep[worker]); }

/* Wakes up to two sleepers. Each that is woken does the same, so no thread pays for many. */
static void wake_some(size_t n_admitted) {
    for (size_t k = 1, n_woken = 0; k < n_admitted && n_woken < 2; k++) {
        if (is_woken(k) || !atomic_exchange(&pool.is_asleep[k], false)) continue;
        fm_wake(k);
        n_woken++;
    }
}

static void sleep_until_needed(size_t worker) {
    drop_scratch();
    ticket seen;
    atomic_store(&pool.is_asleep[worker], true);
    if (find_work(worker, 0, &seen)) atomic_store(&pool.is_asleep[worker], false);
    fm_sleep_until(is_woken, worker);
    const slot *s = find_work(worker, 0, &seen);
    if (s && seen.back - seen.front > 1) wake_some(PEEK(s->n_admitted));
}

static void work(size_t worker) {
    for (;;) {
        while (help(worker, 0)) {}
        const double deadline = fm_seconds() + SPIN_SECONDS;
        for (size_t spins = 1; !help(worker, 0); spins++) {
            relax(spins);
            if (spins % SPINS_PER_YIELD == 0 && fm_seconds() > deadline) {
                sleep_until_needed(worker);
                break;
            }
        }
    }
}

static void forget_workers(void) {
    for (slot *s = pool.slots; s < pool.slots + N_SLOTS; s++) {
        atomic_store(&s->unclaimed, (ticket){0});
        atomic_store(&s->is_taken, false);
    }
    for (size_t k = 0; k < FM_MAX_THREADS; k++) atomic_store(&pool.is_asleep[k], false);
    atomic_store(&pool.n_workers, 0);
    atomic_store(&pool.is_starting_workers, false);
    atomic_store(&pool.n_busy_callers, 0);
}

void fm_pool_init(void) { fm_system_init(forget_workers); }

void fm_pool_set_busy(bool is_busy) {
    self.is_busy_caller = is_busy;
    if (is_busy) atomic_fetch_add(&pool.n_busy_callers, 1);
    else atomic_fetch_sub(&pool.n_busy_callers, 1);
}

static void start_workers(size_t n_threads) {
    if (PEEK(pool.n_workers) + 1 >= n_threads || atomic_exchange(&pool.is_starting_workers, true))
        return;
    for (size_t k = atomic_load(&pool.n_workers) + 1; k < n_threads && fm_thread_start(work, k);
         k++)
        atomic_store(&pool.n_workers, k);
    atomic_store(&pool.is_starting_workers, false);
}

static slot *take_slot(void) {
    for (size_t i = 0; i < N_SLOTS; i++) {
        slot *s = &pool.slots[i];
        if (PEEK(s->is_taken) || atomic_exchange(&s->is_taken, true)) continue;
        size_t n_used = atomic_load(&pool.n_slots_used);
        while (n_used <= i && !atomic_compare_exchange_weak(&pool.n_slots_used, &n_used, i + 1)) {}
        return s;
    }
    return NULL;
}

/* Shares the tasks [first, first + count) among n_threads. */
static void share(slot *s, const fm_loop *loop, size_t first, size_t count, size_t n_threads) {
    const slot *outer = self.task_of;
    const size_t n_other_callers = loop->n_threads - n_threads;
    /* With no other loop about, the same few workers can take a short loop each time. */
    if (!outer && !n_other_callers) n_threads = FM_MIN(n_threads, count);
    if (loop->max_open) n_threads = FM_MIN(n_threads, loop->max_open);
    s->run = loop->run, s->context = loop->context, s->first_task = first;
    s->n_other_callers = (uint16_t)n_other_callers, s->max_open = n_threads;
    POKE(s->n_admitted, (uint16_t)n_threads);
    POKE(s->claim_divisor, (uint16_t)(loop->max_open ? 0 : CLAIMS_PER_PART * n_threads));
    POKE(s->scratch_bytes, loop->scratch.bytes);
    POKE(s->ancestors, outer ? PEEK(outer->ancestors) | bit_of(outer) : 0);
    POKE(s->n_unfinished, count);
    ticket seen = PEEK(s->unclaimed);
    seen = (ticket){0, (uint16_t)count, seen.serial + 1};
    atomic_store(&s->unclaimed, seen);
    start_workers(n_threads);
    wake_some(n_threads);

    while (seen = atomic_load(&s->unclaimed), seen.front < seen.back)
        claim(s, seen, false, loop->scratch.memory);
    for (size_t spins = 1; atomic_load(&s->n_unfinished); spins++)
        if (!help(0, bit_of(s))) relax(spins);
    atomic_store(&s->is_taken, false);
    if (!outer) drop_scratch();
}

/* While the loop around has a task for every thread, none would come. */
static bool may_have_idle_threads(size_t n_threads) {
    const slot *outer = self.task_of;
    return n_threads > 1 &&
           (!outer || outer->max_open < n_threads || PEEK(outer->n_unfinished) < n_threads);
}

static size_t count_other_callers(void) {
    return self.task_of ? self.task_of->n_other_callers
                        : PEEK(pool.n_busy_callers) - self.is_busy_caller;
}

size_t fm_pool_share(size_t n_threads) {
    size_t n_rivals = 1 + count_other_callers();
    if (self.task_of) {
        const uint64_t around = PEEK(self.task_of->ancestors) | bit_of(self.task_of);
        for (uint64_t bits = around; bits; bits &= bits - 1) {
            const slot *s = &pool.slots[__builtin_ctzll(bits)];
            n_rivals += FM_MIN(s->max_open, PEEK(s->n_unfinished)) - 1;
        }
    }
    return fm_ceil_div(n_threads, n_rivals);
}

void fm_run_loop(const fm_loop *loop) {
    assert(loop->n_threads <= FM_MAX_THREADS);
    for (size_t task = 0; task < loop->n_tasks;) {
        const size_t n_others = count_other_callers(),
                     n_threads = loop->n_threads - FM_MIN(loop->n_threads, n_others),
                     count = FM_MIN(loop->n_tasks - task, MAX_SHARED_TASKS);
        const bool is_shared = count > 1 && loop->max_open != 1 && may_have_idle_threads(n_threads);
        slot *s = is_shared ? take_slot() : NULL;
        if (s) share(s, loop, task, count, n_threads);
        else loop->run(loop->context, task, loop->scratch.memory);
        task += s ? count : 1;
    }
}
