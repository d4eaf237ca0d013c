/* Looks up the label of each row's highest score. */
#include "../runtime/pool.h"
#include "pairs.h"

/* Scores that a task reads: enough to outweigh handing it to another core. */
#define TASK_SCORES 8192

static size_t rows_per_task(const fm_contest *c) { return TASK_SCORES / c->n_scores + 1; }

static void label_rows(void *context, size_t task, void *scratch) {
    (void)scratch;
    const fm_contest c = *(const fm_contest *)context;
    const size_t first = task * rows_per_task(&c);
    for (size_t row = first, end = FM_MIN(c.n_rows, first + rows_per_task(&c)); row < end; row++)
        fm_give_label(c.labels, row,
                      fm_best_place(c.scores, c.dtype, row, c.n_scores, c.threshold));
}

void fm_label_best(fm_contest contest, size_t n_threads) {
    assert(contest.n_scores > 0);
    fm_parallel_for(fm_ceil_div(contest.n_rows, rows_per_task(&contest)), n_threads, label_rows,
                    &contest);
}
