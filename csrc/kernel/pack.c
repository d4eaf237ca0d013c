/* Lays source rows out for the kernel block. */
#include "pack.h"

#include <string.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"

/* A slot costs every source one vector lane; a list costs each user about this many. */
#define LIST_ENTRY_COST 32
/* Below this many values, packing is over before another thread has joined in. */
#define PARALLEL_PACK_VALUES 32768

static size_t rows_per_task(const fm_kernel_rows *data) {
    return PARALLEL_PACK_VALUES / data->X.n_cols + 1;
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

/* Points the panels and lists into memory that is kept from one filling to the next. */
static bool reserve(fm_pack *pack, size_t panel_values, size_t list_entries) {
    size_t size = fm_size_of(pack->dtype);
    size_t bytes = (panel_values + list_entries) * size + list_entries * sizeof(int32_t);
    if (bytes > pack->contents_bytes || !pack->contents_memory) {
        fm_arena_free(&pack->contents);
        pack->contents_bytes = bytes + bytes / 4;
        pack->contents_memory = fm_empty(&pack->contents, pack->contents_bytes, 1);
        if (!pack->contents_memory) return false;
    }
    pack->panels = pack->contents_memory;
    pack->list_values = fm_at(pack->panels, pack->dtype, panel_values);
    pack->list_sources = fm_at(pack->list_values, pack->dtype, list_entries);
    return true;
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
    if (!reserve(pack, n_values, 0)) return false;
    fm_parallel_with(scratch, n_panels, n_values < PARALLEL_PACK_VALUES ? 1 : n_threads, pack_panel,
                     pack);
    return true;
}

static fm_row source_row(const fm_pack *pack, size_t s) {
    return fm_row_of(&pack->data->X, (size_t)pack->rows[s]);
}

static void clear_places(fm_pack *pack) {
    for (size_t s = 0; s < pack->count; s++) {
        fm_row row = source_row(pack, s);
        for (size_t e = 0; e < row.count; e++) pack->places[row.columns[e]] = 0;
    }
}

/* Leaves each used column's number of users in `places`, above COUNTED to tell it from a slot. */
#define COUNTED (INT32_MAX - FM_MAX_PACK)

static bool deserves_slot(const fm_pack *pack, int32_t n_users) {
    return (size_t)n_users * LIST_ENTRY_COST >= pack->count;
}

/* Counts the users of each column, and returns how many entries the lists will need. */
static size_t count_users(fm_pack *pack) {
    const int32_t slot_users = (int32_t)fm_ceil_div(pack->count, LIST_ENTRY_COST);
    size_t n_entries = 0, n_slots = 0;
    for (size_t s = 0; s < pack->count; s++) {
        fm_row row = source_row(pack, s);
        for (size_t e = 0; e < row.count; e++) {
            int32_t *place = &pack->places[row.columns[e]];
            n_entries += 1 + (*place == 0);
            *place = FM_MAX(*place, COUNTED) + 1;
            n_slots += *place == COUNTED + slot_users;
        }
    }
    pack->n_slots = n_slots;
    return n_entries;
}

static bool fill_sparse(fm_pack *pack) {
    const size_t strip = fm_simd_for(pack->dtype)->strip_cols;
    const fm_dtype dtype = pack->dtype, stored = pack->data->X.dtype;
    size_t n_entries = count_users(pack);
    if (n_entries >= COUNTED || !reserve(pack, pack->n_slots * pack->width, n_entries))
        return false;
    memset(pack->panels, 0, pack->n_slots * pack->width * fm_size_of(dtype));
    int32_t n_slots = 0, lists_end = 0;
    /* Lists fill from the back, so a place ends up at its list's start, with sources ascending. */
    for (size_t s = pack->count; s-- > 0;) {
        fm_row row = source_row(pack, s);
        size_t lane = s / strip * strip * pack->n_slots + s % strip;
        for (size_t e = 0; e < row.count; e++) {
            int32_t *place = &pack->places[row.columns[e]];
            if (*place > COUNTED && deserves_slot(pack, *place - COUNTED)) {
                *place = ++n_slots;
            } else if (*place > COUNTED) {
                lists_end += *place - COUNTED;
                pack->list_sources[lists_end] = -1;
                *place = ~lists_end++;
            }
            double value = fm_get(row.values, stored, e) * pack->kernel->scale;
            if (*place > 0) {
                fm_set(pack->panels, dtype, lane + (size_t)(*place - 1) * strip, value);
            } else {
                int32_t at = ~++*place;
                pack->list_sources[at] = (int32_t)s;
                fm_set(pack->list_values, dtype, (size_t)at, value);
            }
        }
    }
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
        if (sparse) pack->places = FM_NEW(&pack->arena, int32_t, data->X.n_cols);
    }
    if (pack->arena.failed) return false;
    if (sparse) clear_places(pack);
    pack->count = count;
    pack->width = fm_round_up(count, sparse ? simd->strip_cols : 2 * simd->lanes);
    for (size_t s = 0; s < pack->width; s++) {
        if (s < count) pack->rows[s] = rows[fm_index(index, s)];
        fm_set(pack->offsets, pack->dtype, s,
               s < count && !looked_up ? -data->norms[pack->rows[s]] : 0);
        for (size_t k = 0, m = weights ? pack->n_folds : 0; k < m; k++)
            fm_set(pack->weights, pack->dtype, k * pack->width + s,
                   s < count ? weights[s * m + k] : 0);
        if (pack->quanta && s < count)
            pack->quanta[s] = (float)fm_quantum(data->norms[pack->rows[s]]);
    }
    return looked_up || (sparse ? fill_sparse(pack) : fill_dense(pack, scratch, n_threads));
}
