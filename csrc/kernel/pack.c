/* Lays source rows out for the kernel block. */
#include "pack.h"

#include "../runtime/pool.h"
#include "../simd/simd.h"
#include "pack_sparse.h"

/* Below this many values, packing is over before another thread has joined in. */
#define PARALLEL_PACK_VALUES 8192
#define QUANTISED_PER_TASK 32768

static size_t rows_per_task(const fm_kernel_rows *data) {
    return QUANTISED_PER_TASK / data->X.n_cols + 1;
}

static void quantise_task(void *context, size_t task, void *scratch) {
    (void)scratch;
    const fm_pack *job = context;
    size_t size = rows_per_task(job->data);
    fm_simd_for(FM_FLOAT32)
        ->quantise_rows(job->kernel, job->data, task * size,
                        FM_MIN(job->data->X.n_rows, (task + 1) * size));
}

void fm_quantise(const fm_kernel *kernel, const fm_kernel_rows *data, size_t n_threads) {
    fm_parallel_for(fm_ceil_div(data->X.n_rows, rows_per_task(data)), n_threads, quantise_task,
                    &(fm_pack){.kernel = kernel, .data = data});
}

fm_pack fm_pack_empty(const fm_kernel *kernel, const fm_kernel_rows *data, fm_dtype dtype,
                      size_t n_folds) {
    return (fm_pack){.kernel = kernel, .data = data, .dtype = dtype, .n_folds = n_folds};
}

void fm_pack_free(fm_pack *pack) {
    fm_arena_free(&pack->arena);
    fm_arena_free(&pack->contents);
}

/* The rows come first, then the places of sparse ones, then the values. */
static size_t entries_of(const fm_kernel_rows *data, size_t n_rows) {
    return fm_round_up(n_rows * data->widest_row, 16);
}

static size_t entry_bytes(const fm_kernel_rows *data) {
    return sizeof(double) + (fm_is_sparse(&data->X) ? sizeof(int32_t) : 0);
}

size_t fm_kernel_scratch_bytes(const fm_kernel_rows *data, size_t max_rows, size_t max_sources) {
    return entries_of(data, max_rows) * entry_bytes(data) +
           max_rows * fm_values_stride(max_sources) * sizeof(double);
}

fm_kernel_scratch fm_kernel_scratch_in(void *memory, const fm_kernel_rows *data, size_t n_rows) {
    const size_t n_entries = entries_of(data, n_rows);
    return (fm_kernel_scratch){.rows = memory,
                               .places = fm_at(memory, FM_FLOAT64, n_entries),
                               .values = (char *)memory + n_entries * entry_bytes(data)};
}

static void pack_panel(void *context, size_t panel, void *scratch) {
    fm_pack *pack = context;
    const fm_simd *simd = fm_simd_for(pack->dtype);
    simd->pack_dense(pack, panel * simd->panel_cols, scratch);
}

static bool fill_dense(fm_pack *pack, fm_scratch scratch, size_t n_threads) {
    size_t panel_cols = fm_simd_for(pack->dtype)->panel_cols;
    size_t n_panels = fm_ceil_div(pack->width, panel_cols);
    size_t n_values = n_panels * panel_cols * fm_pack_depth(pack);
    if (!(pack->panels = fm_pack_reserve(pack, n_values * fm_size_of(pack->dtype)))) return false;
    fm_parallel_with(scratch, n_panels, n_values < PARALLEL_PACK_VALUES ? 1 : n_threads, pack_panel,
                     pack);
    return true;
}

bool fm_pack_fill(fm_pack *pack, const int32_t *rows, const int32_t *index, const double *weights,
                  size_t count, fm_scratch scratch, size_t n_threads) {
    assert(count <= FM_MAX_PACK && pack->n_folds <= FM_MAX_FOLDS);
    const fm_simd *simd = fm_simd_for(pack->dtype);
    const fm_kernel_rows *data = pack->data;
    const bool sparse = fm_is_sparse(&data->X), looked_up = pack->kernel->metric == FM_LOOKUP;
    if (!pack->rows) {
        pack->rows = fm_empty(&pack->arena, FM_MAX_PACK, sizeof(int32_t));
        pack->offsets = fm_empty(&pack->arena, FM_MAX_PACK, fm_size_of(pack->dtype));
        pack->weights =
            fm_empty(&pack->arena, FM_MAX_PACK * pack->n_folds, fm_size_of(pack->dtype));
        if (fm_is_quantised(pack->kernel, pack->dtype))
            pack->quanta = FM_NEW(&pack->arena, float, FM_MAX_PACK);
    }
    if (pack->arena.failed) return false;
    pack->count = count;
    pack->width = fm_round_up(count, sparse ? simd->strip_cols : 2 * simd->lanes);
    /* The rows lie far apart, and only loops this short let many trips to memory overlap. */
    for (size_t s = 0; s < count; s++) pack->rows[s] = rows[fm_index(index, s)];
    for (size_t s = 0; s < count && !looked_up; s++) {
        __builtin_prefetch(data->norms + pack->rows[s]);
        if (sparse) __builtin_prefetch(data->X.offsets + pack->rows[s]);
    }
    for (size_t s = 0; s < pack->width; s++) {
        fm_set(pack->offsets, pack->dtype, s,
               s < count && !looked_up ? -data->norms[pack->rows[s]] : 0);
        for (size_t k = 0, m = weights ? pack->n_folds : 0; k < m; k++)
            fm_set(pack->weights, pack->dtype, k * pack->width + s,
                   s < count ? weights[s * m + k] : 0);
        if (pack->quanta && s < count)
            pack->quanta[s] = (float)fm_quantum(data->norms[pack->rows[s]]);
    }
    return looked_up ||
           (sparse ? fm_pack_sparse(pack, n_threads) : fill_dense(pack, scratch, n_threads));
}
