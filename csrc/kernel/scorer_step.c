/* Does a scorer's queued work, in bounded steps. */
#include "../runtime/pool.h"
#include "../simd/simd.h"
#include "scorer.h"
#include "sweep.h"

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
/* In a cell, far rows are each other's neighbours, and float32 finds those values one by one. */
#define ROWS_PER_FAR_ROW 16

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
        sweep.by_source = fm_cache_at(&s->cache, p->sources.index[0], (int32_t)s->first_target);
        sweep.stride = s->cache.stride;
        sweep.cache = &s->cache, sweep.source_columns = s->columns;
        if (can_look_up(s, p->sources))
            sweep.n_filled = (size_t)s->cache.slot_of[p->sources.index[0]];
    } else if (job->kind == FM_FILL_TABLE) {
        sweep.by_source = fm_cache_at(&s->cache, p->sources.index[0], p->targets[0]);
        sweep.mirror = fm_cache_at(&s->cache, p->targets[0], p->sources.index[0]);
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
        fm_class_offer(job->within, s->dtype, fm_cache_at(&s->cache, *all.index, *all.index),
                       s->cache.stride, s->n_threads);
    if (++s->job == s->n_jobs) s->job = s->n_jobs = 0;
    return true;
}
