/* Moves values into the layouts that the tile reads. */

typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));

/* to[j][i] = from[i][j] for i, j < 4. */
FM_INLINE void transpose_quads(const real *from, size_t from_stride, real *to, size_t to_stride) {
    quad a = *(const quad *)from, b = *(const quad *)(from + from_stride);
    quad c = *(const quad *)(from + 2 * from_stride), d = *(const quad *)(from + 3 * from_stride);
#ifdef __clang__
#define MIX(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
    typedef real_bits picks __attribute__((vector_size(sizeof(quad))));
#define MIX(x, y, ...) __builtin_shuffle(x, y, (picks){__VA_ARGS__})
#endif
#if REAL_BITS == 32
    const quad ab_low = MIX(a, b, 0, 4, 1, 5), ab_high = MIX(a, b, 2, 6, 3, 7);
    const quad cd_low = MIX(c, d, 0, 4, 1, 5), cd_high = MIX(c, d, 2, 6, 3, 7);
    const size_t second = 1, third = 2;
#else /* doubles mix fastest within each half */
    const quad ab_low = MIX(a, b, 0, 4, 2, 6), ab_high = MIX(a, b, 1, 5, 3, 7);
    const quad cd_low = MIX(c, d, 0, 4, 2, 6), cd_high = MIX(c, d, 1, 5, 3, 7);
    const size_t second = 2, third = 1;
#endif
    *(quad *)to = MIX(ab_low, cd_low, 0, 1, 4, 5);
    *(quad *)(to + second * to_stride) = MIX(ab_low, cd_low, 2, 3, 6, 7);
    *(quad *)(to + third * to_stride) = MIX(ab_high, cd_high, 0, 1, 4, 5);
    *(quad *)(to + 3 * to_stride) = MIX(ab_high, cd_high, 2, 3, 6, 7);
#undef MIX
}

/* to[j][i] = from[i][j] for i < n_rows, j < n_cols. */
static void transpose(const void *source, size_t from_stride, void *target, size_t to_stride,
                      size_t n_rows, size_t n_cols) {
    assert(from_stride >= n_cols && to_stride >= n_rows);
    const real *from = source;
    real *to = target;
    size_t whole_rows = n_rows & ~(size_t)3, whole_cols = n_cols & ~(size_t)3;
    for (size_t j = 0; j < whole_cols; j += 4)
        for (size_t i = 0; i < whole_rows; i += 4)
            transpose_quads(from + i * from_stride + j, from_stride, to + j * to_stride + i,
                            to_stride);
    for (size_t i = 0; i < n_rows; i++)
        for (size_t j = i < whole_rows ? whole_cols : 0; j < n_cols; j++)
            to[j * to_stride + i] = from[i * from_stride + j];
}

/* to = (row i of the dense X - shift) * scale, in double whatever the two types: rounding first
 * would lose the digits that a large shift uncovers. */
static void copy_shifted(const fm_matrix *X, size_t i, const double *restrict shift, double scale,
                         real *restrict to) {
    assert(!fm_is_sparse(X) && i < X->n_rows);
    const size_t n = X->n_cols;
    if (X->dtype == FM_FLOAT32) {
        const float *restrict from = (const float *)X->values + i * n;
        for (size_t j = 0; j < n; j++) to[j] = (real)((from[j] - shift[j]) * scale);
    } else {
        const double *restrict from = (const double *)X->values + i * n;
        for (size_t j = 0; j < n; j++) to[j] = (real)((from[j] - shift[j]) * scale);
    }
}

/* The same, rounded to 16-bit integers and padded to a whole number of pairs. */
static void copy_quantised(const fm_matrix *X, size_t i, const double *restrict shift, double scale,
                           int16_t *restrict to) {
    const size_t n = X->n_cols;
    /* Truncating a positive number plus a half rounds it, in a form that compilers vectorise. */
#define ROUNDED(x) (int16_t)((int32_t)((x - shift[j]) * scale + 32768.5) - 32768)
    if (X->dtype == FM_FLOAT32) {
        const float *restrict from = (const float *)X->values + i * n;
        for (size_t j = 0; j < n; j++) to[j] = ROUNDED(from[j]);
    } else {
        const double *restrict from = (const double *)X->values + i * n;
        for (size_t j = 0; j < n; j++) to[j] = ROUNDED(from[j]);
    }
#undef ROUNDED
    if (n % 2) to[n] = 0;
}
