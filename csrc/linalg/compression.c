/* fm_compress, on several threads. */
#include "compression.h"

#include <string.h>

#include "../runtime/pool.h"

/* Values that a task reads: enough to outweigh handing it to another core. */
#define TASK_VALUES 16384

typedef struct {
    fm_compression job;
    size_t task_rows, room; /* the entries that a task's scratch holds */
} split;

static split split_rows(const fm_compression *job) {
    return (split){*job, TASK_VALUES / (fm_mean_row_size(job->X) + job->n_shifted) + 1, 0};
}

static size_t count_tasks(const split *s) { return fm_ceil_div(s->job.X->n_rows, s->task_rows); }

static fm_matrix rows_of_task(const split *s, size_t task) {
    fm_matrix part = *s->job.X;
    const size_t first = task * s->task_rows;
    part.n_rows = FM_MIN(s->task_rows, part.n_rows - first);
    if (fm_is_sparse(&part)) part.offsets += first;
    else part.values = fm_at(part.values, part.dtype, first * part.n_cols);
    return part;
}

static size_t count_entries(const split *s, size_t task) {
    const int64_t *offsets = s->job.offsets + task * s->task_rows;
    return (size_t)(offsets[rows_of_task(s, task).n_rows] - offsets[0]);
}

static void measure_rows(void *context, size_t task, void *scratch) {
    const split *s = context;
    const fm_matrix part = rows_of_task(s, task);
    int64_t *own = scratch, *sizes = s->job.offsets + task * s->task_rows + 1;
    fm_compress(&part, s->job.shift, s->job.shifted, s->job.n_shifted, own, NULL, NULL);
    for (size_t i = 0; i < part.n_rows; i++) sizes[i] = own[i + 1] - own[i];
}

/* By way of the scratch, since fm_compress writes past its last entry, onto the next task's. */
static void fill_rows(void *context, size_t task, void *scratch) {
    const split *s = context;
    const fm_matrix part = rows_of_task(s, task);
    int64_t *offsets = scratch;
    double *values = (double *)(offsets + s->task_rows + 1);
    int32_t *columns = (int32_t *)(values + s->room);
    fm_compress(&part, s->job.shift, s->job.shifted, s->job.n_shifted, offsets, columns, values);
    const size_t at = (size_t)s->job.offsets[task * s->task_rows], count = count_entries(s, task);
    memcpy(s->job.values + at, values, count * sizeof *values);
    memcpy(s->job.columns + at, columns, count * sizeof *columns);
}

static bool run(split *s, fm_task task, size_t n_threads) {
    fm_arena arena = {0};
    const fm_scratch scratch =
        fm_scratch_new(&arena, (s->task_rows + 1) * sizeof(int64_t) +
                                   s->room * (sizeof(double) + sizeof(int32_t)));
    if (arena.failed) return false;
    fm_parallel_with(scratch, count_tasks(s), n_threads, task, s);
    fm_arena_free(&arena);
    return true;
}

bool fm_find_offsets(const fm_compression *job, size_t n_threads) {
    split s = split_rows(job);
    if (!run(&s, measure_rows, n_threads)) return false;
    job->offsets[0] = 0;
    for (size_t i = 0; i < job->X->n_rows; i++) job->offsets[i + 1] += job->offsets[i];
    return true;
}

bool fm_fill_entries(const fm_compression *job, size_t n_threads) {
    split s = split_rows(job);
    for (size_t task = 0; task < count_tasks(&s); task++)
        s.room = FM_MAX(s.room, count_entries(&s, task) + 1);
    return run(&s, fill_rows, n_threads);
}
