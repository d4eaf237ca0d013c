/* Runs many target rows past one pack of sources, on several threads. */
#include "sweep.h"

#include <string.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"

/* In multiply-adds: the kernel's function, and a task worth handing to another core. */
#define FUNCTION_COST 10
#define TASK_COST 400000
#define MIN_BLOCK_ROWS 24

size_t fm_value_cost(const fm_kernel *kernel, const fm_kernel_rows *data) {
    if (kernel->metric == FM_LOOKUP) return 3 * FUNCTION_COST;
    size_t row_size = fm_mean_row_size(&data->X);
    return FUNCTION_COST + (fm_is_sparse(&data->X) ? row_size * 3 / 2 : row_size);
}

typedef struct {
    const fm_sweep *sweep;
    size_t block_rows, task_rows;
} sweep_job;

static bool is_filled(const fm_sweep *sweep, size_t target) {
    return sweep->n_filled && (size_t)sweep->cache->slot_of[sweep->index[target]] < sweep->n_filled;
}

/* Spreads the computed targets' values out, and looks the others up in between. */
static void look_up_filled(const fm_sweep *sweep, const fm_kernel_block *block, size_t first,
                           size_t count) {
    const fm_pack *pack = block->pack;
    for (size_t t = count, n_computed = block->n_rows; t-- > n_computed;) {
        void *values = fm_at(block->values, pack->dtype, t * block->stride);
        if (is_filled(sweep, first + t))
            fm_cache_fetch(sweep->cache, sweep->index[first + t], sweep->source_columns,
                           pack->count, values);
        else
            memcpy(values, fm_at(block->values, pack->dtype, --n_computed * block->stride),
                   pack->count * fm_size_of(pack->dtype));
    }
}

static void run_block(const fm_sweep *sweep, size_t first, size_t count,
                      fm_kernel_scratch scratch) {
    const fm_pack *pack = sweep->pack;
    const fm_simd *simd = fm_simd_for(pack->dtype);
    int32_t rows[FM_MAX_BLOCK_ROWS];
    double sums[FM_MAX_FOLDS * FM_MAX_BLOCK_ROWS];
    size_t n_computed = 0;
    for (size_t t = first; t < first + count; t++) {
        rows[n_computed] = sweep->rows[fm_index(sweep->index, t)];
        n_computed += !is_filled(sweep, t);
    }
    fm_kernel_block block = {
        .pack = pack,
        .targets = pack->data,
        .rows = rows,
        .n_rows = n_computed,
        .scratch = scratch,
        .values = scratch.values,
        .stride = pack->width + 16,
        .sums = sweep->sums && pack->n_folds == 1 ? sums : NULL,
    };
    if (sweep->by_target) {
        block.values = fm_at(sweep->by_target, pack->dtype, first * sweep->stride);
        block.stride = sweep->stride;
    }
    simd->kernel_block(&block);
    look_up_filled(sweep, &block, first, count);
    if (sweep->sums && !block.sums) simd->weigh_values(&block, sums);
    for (size_t k = 0; sweep->sums && k < pack->n_folds; k++)
        for (size_t t = 0; t < count; t++)
            sweep->sums[k][sweep->index[first + t]] += sums[k * count + t];
    if (sweep->by_source)
        simd->transpose(block.values, block.stride, fm_at(sweep->by_source, pack->dtype, first),
                        sweep->stride, count, pack->count);
    for (size_t t = FM_MAX(first, sweep->first_mirrored); sweep->mirror && t < first + count; t++)
        memcpy(fm_at(sweep->mirror, pack->dtype, t * sweep->stride),
               fm_at(block.values, pack->dtype, (t - first) * block.stride),
               pack->count * fm_size_of(pack->dtype));
}

static void run_task(void *context, size_t task, void *scratch) {
    const sweep_job *job = context;
    const fm_kernel_scratch parts =
        fm_kernel_scratch_in(scratch, job->sweep->pack->data, job->block_rows);
    size_t end = FM_MIN(job->sweep->n_targets, (task + 1) * job->task_rows);
    for (size_t first = task * job->task_rows; first < end; first += job->block_rows)
        run_block(job->sweep, first, FM_MIN(job->block_rows, end - first), parts);
}

void fm_sweep_run(const fm_sweep *sweep) {
    assert(!!sweep->sums + !!sweep->by_target + !!sweep->by_source == 1);
    assert(!sweep->sums || sweep->index);
    assert(!sweep->n_filled || (sweep->by_source && sweep->index));
    size_t value_cost = fm_value_cost(sweep->pack->kernel, sweep->pack->data);
    sweep_job job = {sweep, fm_block_rows(value_cost), 0};
    /* A few blocks would leave some threads without one. */
    const size_t n_waves = fm_ceil_div(sweep->n_targets, job.block_rows * sweep->n_threads);
    if (n_waves)
        job.block_rows = FM_MAX(
            MIN_BLOCK_ROWS,
            fm_round_up(fm_ceil_div(sweep->n_targets, n_waves * sweep->n_threads), FM_TILE_ROWS));
    job.task_rows = fm_round_up(TASK_COST / (value_cost * sweep->pack->width) + 1, job.block_rows);
    fm_parallel_with(sweep->scratch, fm_ceil_div(sweep->n_targets, job.task_rows), sweep->n_threads,
                     run_task, &job);
}

/* The kernel is symmetric, so the targets' rows of `out` are filled by making them the sources. */
bool fm_kernel_matrix(const fm_kernel *kernel, const fm_kernel_rows *data, const int32_t *targets,
                      size_t n_targets, const int32_t *sources, size_t n_sources, double *out,
                      size_t n_threads) {
    fm_arena arena = {0};
    fm_pack pack = fm_pack_empty(kernel, data, FM_FLOAT64, 1);
    const fm_scratch scratch = fm_scratch_new(
        &arena, fm_kernel_scratch_bytes(data, FM_MAX_BLOCK_ROWS, FM_MIN(n_targets, FM_MAX_PACK)));
    bool ok = !arena.failed;
    for (size_t first = 0; ok && first < n_targets; first += FM_MAX_PACK) {
        ok = fm_pack_fill(&pack, targets + first, NULL, NULL,
                          FM_MIN(n_targets - first, FM_MAX_PACK), scratch, n_threads);
        if (ok)
            fm_sweep_run(&(fm_sweep){.pack = &pack,
                                     .rows = sources,
                                     .n_targets = n_sources,
                                     .scratch = scratch,
                                     .n_threads = n_threads,
                                     .by_source = out + first * n_sources,
                                     .stride = n_sources});
    }
    fm_pack_free(&pack);
    fm_arena_free(&arena);
    return ok;
}
