/* Queues the work that keeps the scores K weights up to date. */
#include "scorer.h"

#include <math.h>
#include <string.h>

#include "../simd/simd.h"
#include "sweep.h"

/* In multiply-adds. Cheaper values are recomputed faster than they are stored and fetched. */
#define CACHED_VALUE_COST 100
/* The same for 16-bit products, which wide vectors make cheaper still. */
#define CACHED_QUANTISED_COST_PER_LANE 14
/* A class's values are copied in one step, which more rows would make too long. */
#define MAX_TABLE_ROWS 8192

bool fm_scorer_wants_cache(const fm_kernel *kernel, const fm_kernel_rows *data) {
    const size_t lanes = fm_simd_for(FM_FLOAT32)->lanes;
    return fm_value_cost(kernel, data) >=
           (kernel->quantised ? CACHED_QUANTISED_COST_PER_LANE * lanes : CACHED_VALUE_COST);
}

void fm_scorer_init(fm_scorer *s, fm_arena *arena, const fm_kernel *kernel,
                    const fm_kernel_rows *data, const int32_t *rows, size_t n_rows,
                    double *const *scores, size_t n_folds, size_t cache_bytes, size_t n_threads) {
    assert(0 < n_folds && n_folds <= FM_MAX_FOLDS);
    *s = (fm_scorer){
        .rows = rows,
        .n_threads = n_threads,
        .value_cost = fm_value_cost(kernel, data),
        .packs = {fm_pack_empty(kernel, data, FM_FLOAT32, n_folds),
                  fm_pack_empty(kernel, data, FM_FLOAT64, n_folds)},
        .has_cache = cache_bytes && fm_scorer_wants_cache(kernel, data),
    };
    memcpy(s->scores, scores, n_folds * sizeof *scores);
    size_t max_rows = FM_MAX(fm_block_rows(s->value_cost), fm_simd_for(FM_FLOAT32)->panel_cols);
    s->scratch = fm_scratch_new(
        arena, fm_kernel_scratch_bytes(data, max_rows, FM_MIN(2 * n_rows, FM_MAX_PACK)));
    s->places = fm_empty(arena, FM_MAX_PACK, sizeof *s->places);
    s->columns = fm_empty(arena, FM_MAX_PACK, sizeof *s->columns);
    s->computed = fm_empty(arena, FM_MAX_PACK, sizeof *s->computed);
    s->by_column = fm_empty(arena, FM_MAX_PACK, sizeof *s->by_column);
    if (!s->has_cache) return;
    s->cached_rows = fm_empty(arena, FM_MAX_PACK, sizeof *s->cached_rows);
    fm_cache_init(&s->cache, arena, n_rows, cache_bytes);
    s->cached = fm_weighted_rows_new(arena, FM_MAX_PACK, n_folds);
    s->uncached = fm_weighted_rows_new(arena, FM_MAX_PACK, n_folds);
}

void fm_scorer_free(fm_scorer *s) {
    fm_pack_free(&s->packs[FM_FLOAT32]);
    fm_pack_free(&s->packs[FM_FLOAT64]);
    fm_pack_free(&s->held);
}

void fm_scorer_activate(fm_scorer *s, fm_dtype dtype, const int32_t *active, size_t n_active) {
    assert(!fm_scorer_busy(s) && fm_ascends_below(active, n_active, INT32_MAX));
    s->dtype = dtype;
    s->active = active;
    s->n_active = n_active;
    if (!s->has_cache) return;
    s->is_table = false;
    if (dtype != s->cache.dtype) fm_cache_clear(&s->cache, dtype);
    fm_cache_follow(&s->cache, active, n_active);
}

static void queue(fm_scorer *s, fm_scorer_job job) {
    assert(s->n_jobs < sizeof s->jobs / sizeof *s->jobs);
    if (job.sources.count && job.n_targets) s->jobs[s->n_jobs++] = job;
}

void fm_scorer_update(fm_scorer *s, fm_dtype dtype, const int32_t *targets, size_t n_targets,
                      fm_weighted_rows changes) {
    assert(s->n_jobs == 0);
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, dtype, changes, targets, .n_targets = n_targets});
}

size_t fm_scorer_most_held(const fm_scorer *s) { return fm_pack_limit(s->value_cost, FM_MAX_PACK); }

bool fm_scorer_hold(fm_scorer *s, fm_arena *arena, fm_weighted_rows changes) {
    assert(!fm_scorer_busy(s) && changes.count <= fm_scorer_most_held(s));
    if (!s->spare_scratch.memory) s->spare_scratch = fm_scratch_new(arena, s->scratch.bytes);
    if (!s->held.kernel || s->held.dtype != s->dtype) {
        fm_pack_free(&s->held);
        s->held = fm_pack_empty(s->packs->kernel, s->packs->data, s->dtype, changes.n_folds);
    }
    return s->spare_scratch.memory &&
           fm_pack_fill(&s->held, s->rows, changes.index, changes.weights, changes.count,
                        s->scratch, s->n_threads);
}

void fm_scorer_update_by_held(fm_scorer *s, const int32_t *targets, size_t n_targets) {
    const fm_weighted_rows sources = {s->held.rows, NULL, s->held.count, s->held.n_folds};
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, s->dtype, sources, targets, n_targets,
                             .pack = &s->held});
}

void fm_scorer_add_held(const fm_scorer *s, const int32_t *targets, size_t n_targets,
                        bool is_aside) {
    if (!n_targets) return;
    fm_sweep_run(&(fm_sweep){.pack = &s->held,
                             .rows = s->rows,
                             .index = targets,
                             .n_targets = n_targets,
                             .scratch = is_aside ? s->spare_scratch : s->scratch,
                             .n_threads = s->n_threads,
                             .sums = s->scores});
}

double fm_scorer_table_cost(const fm_scorer *s, fm_class_pair pair) {
    if (s->n_active > MAX_TABLE_ROWS || !fm_cache_can_hold_all(&s->cache, s->n_active))
        return INFINITY;
    const double sizes[] = {(double)pair.n_first, (double)(s->n_active - pair.n_first)};
    double cost = sizes[0] * sizes[1];
    for (size_t k = 0; k < 2; k++)
        cost += sizes[k] * sizes[k] / 2 / (double)fm_class_users(pair.classes[k], s->dtype);
    return cost;
}

void fm_scorer_tabulate(fm_scorer *s, fm_class_pair pair) {
    assert(!fm_scorer_busy(s) && fm_ascends_below(s->active, s->n_active, s->n_active));
    fm_cache_hold_all(&s->cache, s->active, s->n_active);
    s->is_table = true;
    int32_t *all = s->cache.slot_rows;
    const fm_weighted_rows sides[] = {{all, NULL, pair.n_first, 0},
                                      {all + pair.n_first, NULL, s->n_active - pair.n_first, 0}};
    for (size_t k = 0; k < 2; k++) {
        const fm_weighted_rows own = sides[k];
        if (!own.count) continue;
        if (!fm_class_fetch(pair.classes[k], s->dtype,
                            fm_cache_at(&s->cache, *own.index, *own.index), s->cache.stride,
                            s->n_threads))
            queue(s, (fm_scorer_job){FM_FILL_TABLE, s->dtype, own, own.index, own.count,
                                     .within = pair.classes[k]});
    }
    queue(s, (fm_scorer_job){FM_FILL_TABLE, s->dtype, sides[0], sides[1].index,
                             .n_targets = sides[1].count});
}

void fm_scorer_update_active(fm_scorer *s, fm_weighted_rows changes, size_t n_recurring) {
    if (s->is_table) {
        queue(s, (fm_scorer_job){FM_ADD_CACHED, s->dtype, changes, s->active,
                                 .n_targets = s->n_active});
        return;
    }
    assert(!fm_scorer_busy(s) && n_recurring <= changes.count && changes.count <= FM_MAX_PACK);
    fm_cache *cache = &s->cache;
    size_t first_new_slot = cache->n_slots;
    s->cached.count = s->uncached.count = 0;
    for (size_t i = 0; i < changes.count; i++) {
        int32_t row = changes.index[i];
        bool has_slot = cache->slot_of[row] >= 0 || (i < n_recurring && fm_cache_admit(cache, row));
        fm_append_row(has_slot ? &s->cached : &s->uncached, row,
                      changes.weights + i * changes.n_folds);
    }
    fm_weighted_rows admitted = {cache->slot_rows + first_new_slot, NULL,
                                 cache->n_slots - first_new_slot, 0};
    queue(s, (fm_scorer_job){FM_FILL_CACHE, s->dtype, admitted, cache->columns,
                             .n_targets = cache->n_columns});
    queue(s, (fm_scorer_job){FM_ADD_CACHED, s->dtype, s->cached, cache->active_in_column,
                             .n_targets = cache->n_columns});
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, s->dtype, s->cached, cache->extras,
                             .n_targets = cache->n_extras});
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, s->dtype, s->uncached, s->active,
                             .n_targets = s->n_active});
}

bool fm_scorer_busy(const fm_scorer *s) { return s->n_jobs || fm_cache_busy(&s->cache); }
