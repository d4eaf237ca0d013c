/* Dense rows of a few vectors, whose last columns and sums across lanes would cost more than all
 * the rest. The weights are padded with zeros to whole vectors. */

typedef int64_t wide_mask __attribute__((vector_size(VECTOR_BYTES)));

/* The first `count` values, and zeros. It reads no others. */
FM_INLINE wide load_first(const real *from, size_t count) {
#if VECTOR_BYTES == 64
    const __mmask8 kept = (__mmask8)((1u << count) - 1);
    return BY_DTYPE(_mm512_cvtps_pd(_mm256_maskz_loadu_ps(kept, from)),
                    _mm512_maskz_loadu_pd(kept, from));
#elif VECTOR_BYTES == 32
    static const real_bits edge[8] = {-1, -1, -1, -1, 0, 0, 0, 0};
    const void *kept = edge + 4 - count;
    return BY_DTYPE(_mm256_cvtps_pd(_mm_maskload_ps(from, _mm_loadu_si128(kept))),
                    _mm256_maskload_pd(from, _mm256_loadu_si256(kept)));
#else
    return (wide){from[0], count > 1 ? from[1] : 0};
#endif
}

/* Runs the statement for each vector of rows of n values. ROW_VECTOR(x) is that of x, from j on. */
#define FOR_ROW_VECTORS(n, ...)                                                                    \
    do {                                                                                           \
        const size_t last_ = ((n) - 1) / WIDE_LANES * WIDE_LANES, n_last_ = (n) - last_;           \
        size_t j = 0;                                                                              \
        for (const bool is_last_ = false; j < last_; j += WIDE_LANES) {                            \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const bool is_last_ = true;                                                                \
        __VA_ARGS__;                                                                               \
    } while (0)
#define ROW_VECTOR(x) (is_last_ ? load_first((x) + j, n_last_) : load_wide((x) + j))

/* Lane i of the result is lane i ^ flip: of `b` if i has the given bit, and else of `a`. */
FM_INLINE wide mix_lanes(wide a, wide b, const int bit, const int flip) {
#ifdef __clang__
    wide mixed = a;
    UNROLL for (int i = 0; i < WIDE_LANES; i++) mixed[i] = i & bit ? b[i ^ flip] : a[i ^ flip];
    return mixed;
#else
#define PICK(i) ((i ^ flip) % WIDE_LANES + (i & bit ? WIDE_LANES : 0))
    const int64_t all[8] = {PICK(0), PICK(1), PICK(2), PICK(3), PICK(4), PICK(5), PICK(6), PICK(7)};
    wide_mask chosen;
    memcpy(&chosen, all, sizeof chosen);
    return __builtin_shuffle(a, b, chosen);
#undef PICK
#endif
}

/* Lane k < count is the sum of the lanes of parts[k], which it overwrites. The sums share their
 * shuffles, and each has the same order whatever the count. */
FM_INLINE wide sum_each(wide *parts, const int count) {
    UNROLL for (int level = 0; level < __builtin_ctz(WIDE_LANES); level++) {
        const int bit = 1 << level;
        UNROLL for (int k = 0; k < WIDE_LANES; k++) {
            if (k >= count || k % (2 * bit)) continue;
            const wide a = parts[k], b = k + bit < count ? parts[k + bit] : a;
            parts[k] = mix_lanes(a, b, bit, 0) + mix_lanes(a, b, bit, bit);
        }
    }
    return parts[0];
}

/* Lane r * n_units + u is x[r] . w[u]. Meanwhile the rows `next` are fetched. */
FM_INLINE wide narrow_tile(const real *const *x, const real *const *next, size_t n, const double *w,
                           size_t stride, const int n_rows, const int n_units) {
    wide sums[WIDE_LANES];
    UNROLL for (int k = 0; k < n_rows * n_units; k++) sums[k] = (wide){0};
    FOR_ROW_VECTORS(
        n, UNROLL for (int r = 0; r < n_rows; r++) {
            if (next) __builtin_prefetch(next[r] + j);
            UNROLL for (int u = 0; u < n_units; u++) sums[r * n_units + u] = multiply_add_wide(
                ROW_VECTOR(x[r]), *(const wide *)(w + u * stride + j), sums[r * n_units + u]);
        });
    UNROLL for (int r = 0; r < n_rows; r++) if (next) __builtin_prefetch(next[r] + n - 1);
    return sum_each(sums, n_rows * n_units);
}

/* As unit_dots. There must be weights for a whole number of vectors of units. */
FM_INLINE void narrow_dots(const real *x, const real *const *next, size_t n, const fm_units *units,
                           double *dots) {
    const size_t stride = units->unit_stride;
    for (size_t u = 0; u < units->count; u += WIDE_LANES) {
        const double *w = units->weights + u * stride;
        *(wide *)(dots + u) = units->count - u > WIDE_LANES / 2
                                  ? narrow_tile(&x, next, n, w, stride, 1, WIDE_LANES)
                                  : narrow_tile(&x, next, n, w, stride, 1, WIDE_LANES / 2);
    }
}

/* w += the sum of factors[r] x[r]. */
FM_INLINE void narrow_add(const real *const *x, size_t n, const double *factors, double *w,
                          const int n_rows) {
    FOR_ROW_VECTORS(n, {
        wide sum = *(wide *)(w + j);
        UNROLL for (int r = 0; r < n_rows; r++) sum += factors[r] * ROW_VECTOR(x[r]);
        *(wide *)(w + j) = sum;
    });
}

enum { BLOCK_ROWS = FM_MIN(4, WIDE_LANES), BLOCK_PAIRS = BLOCK_ROWS * (BLOCK_ROWS - 1) / 2 };

FM_INLINE int pair_number(int r, int q) { return r * (r - 1) / 2 + q; }

/* overlaps[pair_number(r, q)] = x[r] . x[q] + constant, for q < r in a block of rows. One that
 * overflows becomes DBL_MAX, so that a step of 0 still changes no output. */
FM_INLINE void narrow_overlaps(const real *const *x, size_t n, double constant, double *overlaps) {
    wide sums[BLOCK_PAIRS];
    UNROLL for (int k = 0; k < BLOCK_PAIRS; k++) sums[k] = (wide){0};
    FOR_ROW_VECTORS(
        n, UNROLL for (int r = 1; r < BLOCK_ROWS; r++) {
            UNROLL for (int q = 0; q < r; q++) sums[pair_number(r, q)] +=
                ROW_VECTOR(x[r]) * ROW_VECTOR(x[q]);
        });
    UNROLL for (int k = 0; k < BLOCK_PAIRS; k += WIDE_LANES) {
        const wide totals = sum_each(sums + k, FM_MIN(WIDE_LANES, BLOCK_PAIRS - k)) + constant;
        const wide_mask is_finite = totals * 0 == 0, largest = (wide_mask)(DBL_MAX - (wide){0});
        *(wide *)(overlaps + k) = (wide)((is_finite & (wide_mask)totals) | (~is_finite & largest));
    }
}
