/* Keeps the scores K weights up to date, in bounded steps. */
#include "scorer.h"

#include <math.h>
#include <string.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"
#include "sweep.h"

/* In multiply-adds. Cheaper values are recomputed faster than they are stored and fetched. */
#define CACHED_VALUE_COST 100
/* The same for 16-bit products, which wide vectors make cheaper still. */
#define CACHED_QUANTISED_COST_PER_LANE 14
/* From this cost on, even scattered values are fetched faster than dense rows give them. */
#define LOOKED_UP_VALUE_COST 512
/* A step has this much work for each thread, but stays short even if those share one core. */
#define STEP_COST 400000000
#define MAX_STEP_THREADS 8
#define COLUMNS_PER_TASK 1024
/* Enough to spread the cost of reading a target; few enough to stay in the nearer caches. */
#define SOURCES_PER_PACK 1024
/* A triangle of a table is filled in bands of this many rows, whose corners are computed twice. */
#define SOURCES_PER_BAND 128
/* A class's values are copied in one step, which more rows would make too long. */
#define MAX_TABLE_ROWS 8192
/* In a cell, far rows are each other's neighbours, and float32 finds those values one by one. */
#define ROWS_PER_FAR_ROW 16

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
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, dtype, changes, targets, n_targets, NULL});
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
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, s->dtype, sources, targets, n_targets, &s->held});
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

static void *table_at(const fm_scorer *s, int32_t row, int32_t column) {
    return fm_at(fm_cache_row(&s->cache, row), s->dtype, (size_t)column);
}

void fm_scorer_tabulate(fm_scorer *s, fm_class_pair pair) {
    assert(!fm_scorer_busy(s) && fm_ascends_below(s->active, s->n_active, s->n_active));
    fm_cache_hold_all(&s->cache, s->active, s->n_active);
    s->is_table = true;
    int32_t *all = s->cache.slot_rows;
    const fm_weighted_rows sides[] = {{all, NULL, pair.n_first, 0},
                                      {all + pair.n_first, NULL, s->n_active - pair.n_first, 0}};
    for (size_t k = 0; k < 2 && sides[k].count; k++) {
        const fm_weighted_rows own = sides[k];
        if (!fm_class_fetch(pair.classes[k], s->dtype, table_at(s, *own.index, *own.index),
                            s->cache.stride, s->n_threads))
            queue(s, (fm_scorer_job){FM_FILL_TABLE, s->dtype, own, own.index, own.count,
                                     .within = pair.classes[k]});
    }
    queue(s, (fm_scorer_job){FM_FILL_TABLE, s->dtype, sides[0], sides[1].index, sides[1].count});
}

void fm_scorer_update_active(fm_scorer *s, fm_weighted_rows changes, size_t n_recurring) {
    if (s->is_table) {
        queue(s, (fm_scorer_job){FM_ADD_CACHED, s->dtype, changes, s->active, s->n_active});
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
    queue(s, (fm_scorer_job){FM_FILL_CACHE, s->dtype, admitted, cache->columns, cache->n_columns,
                             NULL});
    queue(s, (fm_scorer_job){FM_ADD_CACHED, s->dtype, s->cached, cache->active_in_column,
                             cache->n_columns, NULL});
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, s->dtype, s->cached, cache->extras, cache->n_extras,
                             NULL});
    queue(s, (fm_scorer_job){FM_ADD_COMPUTED, s->dtype, s->uncached, s->active, s->n_active, NULL});
}

bool fm_scorer_busy(const fm_scorer *s) { return s->n_jobs || fm_cache_busy(&s->cache); }

/* The part of the current job that one step does. */
typedef struct {
    fm_scorer *scorer;
    fm_weighted_rows sources;
    const int32_t *targets;
    size_t n_targets;
} piece;

static void add_cached_columns(void *context, size_t task, void *scratch) {
    (void)scratch;
    const piece *p = context;
    const fm_scorer *s = p->scorer;
    size_t first = task * COLUMNS_PER_TASK, count = FM_MIN(COLUMNS_PER_TASK, p->n_targets - first);
    double sums[COLUMNS_PER_TASK];
    for (size_t k = 0; k < p->sources.n_folds; k++) {
        fm_simd_for(s->dtype)->combine_rows(s->cached_rows, p->sources.weights + k,
                                            p->sources.n_folds, p->sources.count,
                                            s->first_target + first, fm_round_up(count, 16), sums);
        for (size_t c = 0; c < count; c++)
            if (p->targets[first + c] >= 0) s->scores[k][p->targets[first + c]] += sums[c];
    }
}

static void add_cached(piece *p) {
    for (size_t i = 0; i < p->sources.count; i++)
        p->scorer->cached_rows[i] = fm_cache_row(&p->scorer->cache, p->sources.index[i]);
    fm_parallel_for(fm_ceil_div(p->n_targets, COLUMNS_PER_TASK), p->scorer->n_threads,
                    add_cached_columns, p);
}

fm_dtype fm_scorer_dtype_for(const fm_scorer *s, fm_dtype wanted, const int32_t *index,
                             size_t count) {
    if (!s->skipping.cells) return wanted;
    size_t n_far = 0;
    for (size_t i = 0; i < count; i++)
        n_far += s->packs->data->norms[s->rows[index[i]]] > fm_far_norm(FM_FLOAT32);
    return n_far * ROWS_PER_FAR_ROW > count ? FM_FLOAT64 : wanted;
}

/* Lists the new slots' columns. False if one has none, or if to compute values is as quick. */
static bool can_look_up(fm_scorer *s, fm_weighted_rows sources) {
    bool can = s->value_cost >= LOOKED_UP_VALUE_COST || fm_is_sparse(&s->packs->data->X);
    for (size_t i = 0; can && i < sources.count; i++)
        can = (s->columns[i] = s->cache.column_of[sources.index[i]]) >= 0;
    return can;
}

static bool is_triangle(const fm_scorer_job *job) {
    return job->kind == FM_FILL_TABLE && job->sources.index == job->targets;
}

static bool compute(const piece *p, const fm_scorer_job *job) {
    fm_scorer *s = p->scorer;
    fm_pack *pack =
        &s->packs[fm_scorer_dtype_for(s, job->dtype, p->sources.index, p->sources.count)];
    if (!job->pack && s->first_target == 0 &&
        !fm_pack_fill(pack, s->rows, p->sources.index, p->sources.weights, p->sources.count,
                      s->scratch, s->n_threads))
        return false;
    fm_sweep sweep = {.pack = job->pack ? job->pack : pack,
                      .rows = s->rows,
                      .index = p->targets,
                      .n_targets = p->n_targets,
                      .scratch = s->scratch,
                      .n_threads = s->n_threads};
    if (job->kind == FM_FILL_CACHE) {
        sweep.by_source =
            fm_at(fm_cache_row(&s->cache, p->sources.index[0]), s->dtype, s->first_target);
        sweep.stride = s->cache.stride;
        sweep.cache = &s->cache, sweep.source_columns = s->columns;
        if (can_look_up(s, p->sources))
            sweep.n_filled = (size_t)s->cache.slot_of[p->sources.index[0]];
    } else if (job->kind == FM_FILL_TABLE) {
        sweep.by_source = table_at(s, p->sources.index[0], p->targets[0]);
        sweep.mirror = table_at(s, p->targets[0], p->sources.index[0]);
        sweep.stride = s->cache.stride;
        if (is_triangle(job) && s->first_target < p->sources.count)
            sweep.first_mirrored = p->sources.count - s->first_target;
    } else {
        sweep.sums = s->scores;
    }
    fm_sweep_run(&sweep);
    return true;
}

static bool skips(const fm_scorer *s, const fm_scorer_job *job) {
    return s->skipping.cells && job->kind == FM_ADD_COMPUTED;
}

static size_t choose_sources(fm_scorer *s, const fm_scorer_job *job) {
    const fm_weighted_rows all = job->sources;
    if (job->pack) return all.count;
    const size_t wanted = is_triangle(job) ? SOURCES_PER_BAND : SOURCES_PER_PACK;
    const size_t count = FM_MIN(all.count - s->first_source, fm_pack_limit(s->value_cost, wanted));
    if (!skips(s, job)) return count;
    if (s->first_source == 0) fm_skipping_aim(&s->skipping, job->targets, job->n_targets);
    return fm_skipping_take(&s->skipping, all.index + s->first_source,
                            all.weights + s->first_source * all.n_folds, count, all.n_folds,
                            fm_simd_for(job->dtype)->strip_cols);
}

bool fm_scorer_step(fm_scorer *s) {
    assert(fm_scorer_busy(s));
    if (fm_cache_busy(&s->cache)) {
        fm_cache_step(&s->cache, s->n_threads);
        return true;
    }
    const fm_scorer_job *job = &s->jobs[s->job];
    const fm_weighted_rows all = job->sources;
    if (!s->n_sources) s->n_sources = choose_sources(s, job);
    const size_t n_done = is_triangle(job) ? s->first_source : 0;
    const int32_t *targets = skips(s, job) ? s->skipping.near : job->targets + n_done;
    const size_t n_targets = skips(s, job) ? s->skipping.n_near : job->n_targets - n_done;
    piece p;
    p.scorer = s;
    p.sources = (fm_weighted_rows){all.index + s->first_source,
                                   all.weights ? all.weights + s->first_source * all.n_folds : NULL,
                                   s->n_sources, all.n_folds};
    size_t target_cost = fm_round_up(p.sources.count, 16) *
                         (job->kind == FM_ADD_CACHED ? 16 * all.n_folds : s->value_cost);
    p.targets = targets + s->first_target;
    const size_t n_left = n_targets - s->first_target;
    const size_t step_rows = fm_round_up(STEP_COST / target_cost + 1, FM_MAX_BLOCK_ROWS);
    const size_t n_sharing = fm_pool_share(FM_MIN(s->n_threads, MAX_STEP_THREADS));
    p.n_targets = FM_MIN(n_left, step_rows * n_sharing);
    if (job->kind == FM_ADD_CACHED) add_cached(&p);
    else if (!compute(&p, job)) return false;

    if ((s->first_target += p.n_targets) < n_targets) return true;
    s->first_target = s->n_sources = 0;
    if ((s->first_source += p.sources.count) < all.count) return true;
    s->first_source = 0;
    if (job->within)
        fm_class_offer(job->within, s->dtype, table_at(s, *all.index, *all.index), s->cache.stride,
                       s->n_threads);
    if (++s->job == s->n_jobs) s->job = s->n_jobs = 0;
    return true;
}
