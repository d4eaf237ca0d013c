/* Weighted sums of kernel values that are already in memory. */

/* sums[c] = sum_r weights[r * weight_stride] rows[r][first + c] for c < count, a multiple of 16 up
 * to FM_MAX_PACK. */
static void combine_rows(const void *const *rows, const double *weights, size_t weight_stride,
                         size_t n_rows, size_t first, size_t count, double *sums) {
    assert(count % 16 == 0 && count <= FM_MAX_PACK);
    _Alignas(64) real partial[FM_MAX_PACK];
    memset(partial, 0, count * sizeof(real));
    for (size_t r = 0; r < n_rows; r += 4) {
        const real *from[4];
        real factors[4];
        UNROLL for (size_t k = 0; k < 4; k++) {
            from[k] = (const real *)rows[FM_MIN(r + k, n_rows - 1)] + first;
            factors[k] = r + k < n_rows ? (real)weights[(r + k) * weight_stride] : 0;
        }
        for (size_t c = 0; c < count; c += LANES) {
            vec sum = load(partial + c);
            UNROLL for (int k = 0; k < 4; k++) sum += factors[k] * load(from[k] + c);
            store(partial + c, sum);
        }
    }
    for (size_t c = 0; c < count; c++) sums[c] = partial[c];
}

/* Four targets from `t` on, in a constant n_folds <= 3 from `fold` on. */
FM_INLINE void weigh_tile(const fm_kernel_block *block, size_t t, size_t fold, double *sums,
                          const int n_folds) {
    const size_t width = block->pack->width, n_rows = block->n_rows;
    const real *weights = (const real *)block->pack->weights + fold * width, *values[4];
    UNROLL for (size_t r = 0; r < 4; r++) values[r] =
        (const real *)block->values + FM_MIN(t + r, n_rows - 1) * block->stride;
    vec totals[4][3] = {{{0}}};
    for (size_t s = 0; s < width; s += LANES) {
        vec factors[3];
        UNROLL for (int k = 0; k < n_folds; k++) factors[k] = load(weights + k * width + s);
        UNROLL for (int r = 0; r < 4; r++) {
            vec value = load(values[r] + s);
            PIN(value); /* or it is loaded once for each fold */
            UNROLL for (int k = 0; k < n_folds; k++) totals[r][k] += value * factors[k];
        }
    }
    UNROLL for (size_t r = 0; r < 4; r++)
        UNROLL for (int k = 0; k < n_folds; k++) if (t + r < n_rows)
            sums[(fold + k) * n_rows + t + r] = sum_lanes(totals[r][k]);
}

/* sums[k][t] = sum_s weights[k][s] values[t][s], for a pack of two or more folds. */
static void weigh_values(const fm_kernel_block *block, double *sums) {
    assert(block->pack->n_folds >= 2);
    const size_t n_folds = block->pack->n_folds;
    for (size_t t = 0; t < block->n_rows; t += 4) {
        size_t k = 0;
        for (; n_folds - k == 3 || n_folds - k > 4; k += 3) weigh_tile(block, t, k, sums, 3);
        for (; k < n_folds; k += 2) weigh_tile(block, t, k, sums, 2);
    }
}
