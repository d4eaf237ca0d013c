/* Lays source rows out for the kernel block. */
#ifndef FM_PACK_H
#define FM_PACK_H

#include "../simd/kernel.h"

/* Fills the data's `quantised` from their rows, shift and norms. */
void fm_quantise(const fm_kernel *kernel, const fm_kernel_rows *data, size_t n_threads);

/* A pack starts empty and takes memory as it is filled. It borrows the kernel and the data. */
fm_pack fm_pack_empty(const fm_kernel *kernel, const fm_kernel_rows *data, fm_dtype dtype,
                      size_t n_folds);

/* Replaces the contents with rows[index[0 .. count)]. `index` and `weights`, which is
 * (count, n_folds), may be NULL. Returns false if memory is short. */
bool fm_pack_fill(fm_pack *pack, const int32_t *rows, const int32_t *index, const double *weights,
                  size_t count, fm_scratch scratch, size_t n_threads);

void fm_pack_free(fm_pack *pack);

/* Scratch for blocks of at most `max_rows` of these rows (the pack's panel counts as a block)
 * against at most `max_sources` sources, and its parts for a block that is no larger. */
size_t fm_kernel_scratch_bytes(const fm_kernel_rows *data, size_t max_rows, size_t max_sources);
fm_kernel_scratch fm_kernel_scratch_in(void *memory, const fm_kernel_rows *data, size_t n_rows);

/* The most sources to pack in one step: `wanted`, unless the rows are very long. */
FM_INLINE size_t fm_pack_limit(size_t value_cost, size_t wanted) {
    return FM_MIN(wanted, fm_round_up(4000000 / value_cost + 1, 128));
}

/* A row length for `count` kernel values that fits any pack's padding and spreads the rows of a
 * block over the cache's sets. */
FM_INLINE size_t fm_values_stride(size_t count) { return fm_round_up(count, 128) + 16; }

#endif
