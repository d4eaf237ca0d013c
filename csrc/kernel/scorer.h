/* All that a solver sees of the data: blocks of K, and the scores K weights kept up to date. */
#ifndef FM_SCORER_H
#define FM_SCORER_H

#include "cache.h"
#include "classes.h"
#include "pack.h"
#include "skipping.h"

/* Rows of the problem, each with a weight for every fold. */
typedef struct {
    int32_t *index;
    double *weights; /* (count, n_folds) */
    size_t count, n_folds;
} fm_weighted_rows;

FM_INLINE void fm_append_row(fm_weighted_rows *list, int32_t row, const double *weights) {
    for (size_t k = 0; k < list->n_folds; k++)
        list->weights[list->count * list->n_folds + k] = weights[k];
    list->index[list->count++] = row;
}

FM_INLINE fm_weighted_rows fm_weighted_rows_new(fm_arena *arena, size_t capacity, size_t n_folds) {
    int32_t *index = fm_empty(arena, capacity, sizeof(int32_t));
    return (fm_weighted_rows){index, fm_empty(arena, capacity * n_folds, sizeof(double)), 0,
                              n_folds};
}

typedef struct {
    enum { FM_ADD_COMPUTED, FM_FILL_CACHE, FM_FILL_TABLE, FM_ADD_CACHED } kind;
    fm_dtype dtype;
    fm_weighted_rows sources;
    const int32_t *targets;
    size_t n_targets;
    const fm_pack *pack; /* unless NULL, it holds the sources already */
    fm_class *within;    /* unless NULL, it is offered the values at the end */
} fm_scorer_job;

typedef struct {
    const int32_t *rows; /* the problem's rows in the data; all other indices are into this */
    double *scores[FM_MAX_FOLDS];
    fm_dtype dtype; /* of blocks, of the cache and of updates to the active rows */
    size_t n_threads, value_cost;
    const int32_t *active;
    size_t n_active;
    fm_pack packs[2];
    fm_scratch scratch;
    fm_pack held; /* changes that different rows get at different times */
    fm_scratch spare_scratch;

    fm_skipping skipping; /* in use if it has cells; every list of targets then has to ascend */

    bool has_cache;
    bool is_table; /* the cache holds every value */
    fm_cache cache;
    fm_weighted_rows cached, uncached;
    const void **cached_rows; /* (FM_MAX_PACK) */

    /* For fm_scorer_block, of (FM_MAX_PACK) each. */
    int32_t *places, *columns, *computed;
    uint64_t *by_column;

    fm_scorer_job jobs[4];
    size_t n_jobs, job, first_source, first_target;
    size_t n_sources; /* from the first on, that are going past their targets; 0 until chosen */
} fm_scorer;

/* Borrows its arguments. Lack of memory shows in the arena. */
void fm_scorer_init(fm_scorer *scorer, fm_arena *arena, const fm_kernel *kernel,
                    const fm_kernel_rows *data, const int32_t *rows, size_t n_rows,
                    double *const *scores, size_t n_folds, size_t cache_bytes, size_t n_threads);
void fm_scorer_free(fm_scorer *scorer);

/* Whether a scorer for these rows would use a cache. */
bool fm_scorer_wants_cache(const fm_kernel *kernel, const fm_kernel_rows *data);

/* The calls below queue work and need an idle scorer. Lists stay borrowed until it is idle again;
 * `active`, which ascends, stays borrowed until it is replaced. */
void fm_scorer_activate(fm_scorer *scorer, fm_dtype dtype, const int32_t *active, size_t n_active);

/* scores[t] += sum_s weights[s] K(t, s), for the active rows through the cache (unless that is a
 * table, at most FM_MAX_PACK sources, of which the first n_recurring may well change again)... */
void fm_scorer_update_active(fm_scorer *scorer, fm_weighted_rows changes, size_t n_recurring);
/* ...or for any rows, in either precision. This one may directly follow fm_scorer_activate. */
void fm_scorer_update(fm_scorer *scorer, fm_dtype dtype, const int32_t *targets, size_t n_targets,
                      fm_weighted_rows changes);

FM_INLINE bool fm_scorer_has_cached(const fm_scorer *scorer, size_t row) {
    return scorer->cache.slot_of[row] >= 0;
}

/* These two need a cache, and all rows active. The first counts the values that the second would
 * compute, or is infinite if they do not fit. fm_scorer_update_active may directly follow. */
double fm_scorer_table_cost(const fm_scorer *scorer, fm_class_pair pair);
void fm_scorer_tabulate(fm_scorer *scorer, fm_class_pair pair);

/* Packs changes, at most fm_scorer_most_held, in the active rows' precision. Returns false if
 * memory is short. */
size_t fm_scorer_most_held(const fm_scorer *scorer);
bool fm_scorer_hold(fm_scorer *scorer, fm_arena *arena, fm_weighted_rows changes);
/* Queues the update of some rows by the held changes. */
void fm_scorer_update_by_held(fm_scorer *scorer, const int32_t *targets, size_t n_targets);
/* Makes it at once. If `is_aside`, it may run beside any other work of the scorer on other rows. */
void fm_scorer_add_held(const fm_scorer *scorer, const int32_t *targets, size_t n_targets,
                        bool is_aside);

/* The precision for the values of these rows: `wanted`, unless float64 is quicker. */
fm_dtype fm_scorer_dtype_for(const fm_scorer *scorer, fm_dtype wanted, const int32_t *index,
                             size_t count);

bool fm_scorer_busy(const fm_scorer *scorer);
/* Does a bounded piece of the queued work. Returns false if memory is short. */
bool fm_scorer_step(fm_scorer *scorer);

/* block[a * stride + b] = K(index[a], index[b]) for at most FM_MAX_PACK active rows, at once.
 * Its type is fm_scorer_dtype_for those rows. The stride is at least fm_values_stride(count).
 * Returns false if memory is short. */
bool fm_scorer_block(fm_scorer *scorer, const int32_t *index, size_t count, void *block,
                     size_t stride);

#endif
