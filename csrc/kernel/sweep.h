/* Runs many target rows past one pack of sources, on several threads. */
#ifndef FM_SWEEP_H
#define FM_SWEEP_H

#include "cache.h"
#include "pack.h"

/* The targets are rows[index[0 .. n_targets)] of the pack's own data. Exactly one of the three
 * outputs is set. */
typedef struct {
    const fm_pack *pack;
    const int32_t *rows, *index;
    size_t n_targets;
    fm_scratch scratch;
    size_t n_threads;

    double *const *sums; /* sums[k][index[t]] += sum_s weights[k][s] K(t, s), for each fold k */
    void *by_target;     /* by_target[t * stride + s] = K(t, s) */
    void *by_source;     /* by_source[s * stride + t] = K(t, s) */
    size_t stride;

    /* K is symmetric, so with `by_source` a target in one of a cache's first n_filled slots can be
     * looked up there, in the sources' columns. */
    const fm_cache *cache;
    size_t n_filled;
    const int32_t *source_columns;
    /* Or its values can be written to mirror[t * stride + s] too, from t = first_mirrored on. */
    void *mirror;
    size_t first_mirrored;
} fm_sweep;

void fm_sweep_run(const fm_sweep *sweep);

/* out (n_targets, n_sources) = K between two lists of the data's rows, in double, at once.
 * Returns false if memory is short. */
bool fm_kernel_matrix(const fm_kernel *kernel, const fm_kernel_rows *data, const int32_t *targets,
                      size_t n_targets, const int32_t *sources, size_t n_sources, double *out,
                      size_t n_threads);

/* The work of one kernel value, in multiply-adds. */
size_t fm_value_cost(const fm_kernel *kernel, const fm_kernel_rows *data);

/* Targets in a block: few if they are short, so that their values stay in the nearest caches;
 * many if they are long, to spread the cost of reading the sources. */
FM_INLINE size_t fm_block_rows(size_t value_cost) {
    return value_cost < 24 ? 24 : FM_MAX_BLOCK_ROWS;
}

#endif
