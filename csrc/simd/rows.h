/* Operations between rows of samples, in either type, and vectors of doubles. */

#define WIDE_LANES (VECTOR_BYTES / 8)
typedef double wide __attribute__((vector_size(VECTOR_BYTES), aligned(8)));

/* As multiply_add: a unit gets the same bits in a tile of any size. */
FM_INLINE wide multiply_add_wide(wide a, wide b, wide c) {
#if defined(__aarch64__)
    return vfmaq_f64(c, a, b);
#elif VECTOR_BYTES == 64
    return _mm512_fmadd_pd(a, b, c);
#elif VECTOR_BYTES == 32
    return _mm256_fmadd_pd(a, b, c);
#else
    return a * b + c;
#endif
}

/* One lane of it. Left to itself, a compiler may or may not fuse the two. */
FM_INLINE double multiply_add_lane(double a, double b, double c) {
#if defined(__aarch64__) || VECTOR_BYTES > 16
    return __builtin_fma(a, b, c);
#else
    return a * b + c;
#endif
}

FM_INLINE wide load_wide(const real *from) {
#if REAL_BITS == 64
    return *(const wide *)from;
#else
    /* Compilers see one conversion here, where __builtin_convertvector becomes several. */
    wide widened = {0};
    UNROLL for (int lane = 0; lane < WIDE_LANES; lane++) widened[lane] = from[lane];
    return widened;
#endif
}

FM_INLINE double sum_wide(wide a) {
#if REAL_BITS == 64
    return sum_lanes((vec)a);
#else
    UNROLL for (int half = WIDE_LANES / 2; half; half /= 2)
        UNROLL for (int lane = 0; lane < half; lane++) a[lane] += a[lane + half];
    return a[0];
#endif
}

/* The columns left over after whole vectors. The constant bound keeps the compiler from
 * vectorising so short a loop. */
#define FOR_LAST_COLUMNS(j, first, n)                                                              \
    UNROLL for (size_t lane_ = 0, j = (first); lane_ < WIDE_LANES - 1;                             \
                lane_++, j++) if (j >= (n)) break;                                                 \
    else

FM_INLINE void fetch_for_later(const real *row, size_t j) {
    if (row) __builtin_prefetch(row + j, 0, 2);
}

/* dots[u] = x . w[u] for a constant n_units <= 5, which share the loads of x. Meanwhile the row
 * `next`, if any, is fetched: left to the hardware, memory would idle during each row's sums. */
FM_INLINE void dense_dots(const real *x, const real *next, size_t n, const double *w, size_t stride,
                          double *dots, const int n_units) {
    wide even[5] = {{0}}, odd[5] = {{0}};
    size_t j = 0;
    for (; j + 2 * WIDE_LANES <= n; j += 2 * WIDE_LANES) {
        fetch_for_later(next, j);
        if (2 * WIDE_LANES * sizeof(real) > 64) fetch_for_later(next, j + WIDE_LANES);
        wide first = load_wide(x + j), second = load_wide(x + j + WIDE_LANES);
        UNROLL for (int u = 0; u < n_units; u++) {
            even[u] += first * *(const wide *)(w + u * stride + j);
            odd[u] += second * *(const wide *)(w + u * stride + j + WIDE_LANES);
        }
    }
    fetch_for_later(next, j);
    fetch_for_later(next, n - 1);
    if (j + WIDE_LANES <= n) {
        UNROLL for (int u = 0; u < n_units; u++) even[u] +=
            load_wide(x + j) * *(const wide *)(w + u * stride + j);
        j += WIDE_LANES;
    }
    double rest[5] = {0};
    FOR_LAST_COLUMNS(k, j, n)
        UNROLL for (int u = 0; u < n_units; u++) rest[u] += x[k] * w[u * stride + k];
    UNROLL for (int u = 0; u < n_units; u++) dots[u] = sum_wide(even[u] + odd[u]) + rest[u];
}

/* w += factors[r] * x[r], for each row in turn. */
FM_INLINE void add_several(const real **x, size_t n, const double *restrict factors,
                           double *restrict w, const int count) {
    size_t j = 0;
    for (; j + WIDE_LANES <= n; j += WIDE_LANES) {
        wide sum = *(wide *)(w + j);
        UNROLL for (int r = 0; r < count; r++) sum =
            multiply_add_wide(factors[r] - (wide){0}, load_wide(x[r] + j), sum);
        *(wide *)(w + j) = sum;
    }
    FOR_LAST_COLUMNS(k, j, n)
        UNROLL for (int r = 0; r < count; r++) w[k] = multiply_add_lane(factors[r], x[r][k], w[k]);
}

/* The weights of a sparse row's features lie `stride` apart. */
FM_INLINE double sparse_dot(fm_row row, const double *w, size_t stride) {
    const real *x = row.values;
    double sums[4] = {0};
    size_t e = 0;
    for (; e + 4 <= row.count; e += 4)
        UNROLL for (int k = 0; k < 4; k++) sums[k] += x[e + k] * w[row.columns[e + k] * stride];
    for (; e < row.count; e++) sums[0] += x[e] * w[row.columns[e] * stride];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

FM_INLINE void sparse_add(fm_row row, double factor, double *w, size_t stride) {
    const real *x = row.values;
    for (size_t e = 0; e < row.count; e++) {
        double *weight = w + row.columns[e] * stride;
        *weight = multiply_add_lane(factor, x[e], *weight);
    }
}

FM_INLINE void sparse_lane_dots(fm_row row, const double *w, size_t stride, double *dots,
                                const int n_vectors) {
    const real *x = row.values;
    wide sums[4] = {{0}};
    for (size_t e = 0; e < row.count; e++)
        UNROLL for (int v = 0; v < n_vectors; v++) sums[v] = multiply_add_wide(
            x[e] - (wide){0}, *(const wide *)(w + row.columns[e] * stride + v * WIDE_LANES),
            sums[v]);
    UNROLL for (int v = 0; v < n_vectors; v++) * (wide *)(dots + v * WIDE_LANES) = sums[v];
}

/* dots[u] = row . unit u, with `next` as in dense_dots. `dots` has room for n_units +
 * FM_UNIT_PADDING values. */
FM_INLINE void unit_dots(fm_row row, const real *next, const fm_units *units, double *dots) {
    const double *w = units->weights;
    const size_t n = units->count;
    if (!row.columns) {
        const size_t stride = units->unit_stride;
        size_t u = 0;
        for (; u + 4 <= n && u + 5 != n; u += 4)
            dense_dots(row.values, next, row.count, w + u * stride, stride, dots + u, 4);
        if (n - u == 5)
            dense_dots(row.values, next, row.count, w + u * stride, stride, dots + u, 5);
        if (n - u == 3)
            dense_dots(row.values, next, row.count, w + u * stride, stride, dots + u, 3);
        if (n - u == 2)
            dense_dots(row.values, next, row.count, w + u * stride, stride, dots + u, 2);
        if (n - u == 1)
            dense_dots(row.values, next, row.count, w + u * stride, stride, dots + u, 1);
    } else if (units->feature_stride == 1) {
        for (size_t u = 0; u < n; u++) dots[u] = sparse_dot(row, w + u * units->unit_stride, 1);
    } else {
        const size_t stride = units->feature_stride;
        for (size_t u = 0; u < n; u += 4 * WIDE_LANES) {
            size_t n_vectors = fm_ceil_div(n - u, WIDE_LANES);
            if (n_vectors >= 4) sparse_lane_dots(row, w + u, stride, dots + u, 4);
            else if (n_vectors == 3) sparse_lane_dots(row, w + u, stride, dots + u, 3);
            else if (n_vectors == 2) sparse_lane_dots(row, w + u, stride, dots + u, 2);
            else sparse_lane_dots(row, w + u, stride, dots + u, 1);
        }
    }
}

FM_INLINE double row_dot(fm_row row, const double *w) {
    if (row.columns) return sparse_dot(row, w, 1);
    double dot;
    dense_dots(row.values, NULL, row.count, w, 0, &dot, 1);
    return dot;
}

FM_INLINE void row_add(fm_row row, double factor, double *w, size_t feature_stride) {
    const real *x = row.values;
    if (row.columns) sparse_add(row, factor, w, feature_stride);
    else add_several(&x, row.count, &factor, w, 1);
}

/* The same for solvers that are compiled once. Copying a row for each call would stall it. */
static double dot_one_row(const fm_row *row, const double *w) { return row_dot(*row, w); }
static void add_one_row(const fm_row *row, double factor, double *w) {
    row_add(*row, factor, w, 1);
}
static void dot_with_units(fm_row row, const fm_units *units, double *dots) {
    assert(row.columns || units->feature_stride == 1);
    unit_dots(row, NULL, units, dots);
}

static void add_to_unit(fm_row row, double factor, const fm_units *units, size_t u) {
    assert(u < units->count);
    row_add(row, factor, units->weights + u * units->unit_stride, units->feature_stride);
}

/* How many rows ahead to fetch: enough to cover a trip to memory when rows are short. */
#define PREFETCH_ROWS 8

/* Finds the dense rows from place `i` on, and starts to fetch later ones that are scattered. */
FM_INLINE void find_rows(const fm_matrix *X, const int32_t *rows, size_t i, size_t end,
                         const real **x, const int count) {
    UNROLL for (int r = 0; r < count; r++, i++) {
        if (rows && i + PREFETCH_ROWS < end) fm_prefetch_row(X, (size_t)rows[i + PREFETCH_ROWS]);
        x[r] = (const real *)X->values + fm_index(rows, i) * X->n_cols;
    }
}

/* dots[r] = x[r] . w, with the same bits for any count. */
FM_INLINE void dot_several(const real **x, size_t n, const double *w, double *dots,
                           const int count) {
    wide sums[FM_ROWS_AT_ONCE] = {{0}};
    size_t j = 0;
    for (; j + WIDE_LANES <= n; j += WIDE_LANES)
        UNROLL for (int r = 0; r < count; r++) sums[r] =
            multiply_add_wide(load_wide(x[r] + j), *(const wide *)(w + j), sums[r]);
    double totals[FM_ROWS_AT_ONCE];
    UNROLL for (int r = 0; r < count; r++) totals[r] = sum_wide(sums[r]);
    FOR_LAST_COLUMNS(k, j, n)
        UNROLL for (int r = 0; r < count; r++) totals[r] =
            multiply_add_lane(x[r][k], w[k], totals[r]);
    UNROLL for (int r = 0; r < count; r++) dots[r] = totals[r];
}

static void dot_rows(const fm_matrix *matrix, const int32_t *rows, size_t first, size_t end,
                     const double *w, double *out) {
    assert(matrix->dtype == DTYPE && first <= end);
    const fm_matrix X = *matrix;
    const real *x[FM_ROWS_AT_ONCE];
    size_t i = first;
    for (; fm_is_sparse(&X) && i < end; i++) {
        if (rows && i + PREFETCH_ROWS < end) fm_prefetch_row(&X, (size_t)rows[i + PREFETCH_ROWS]);
        out[i] = sparse_dot(fm_row_of(&X, fm_index(rows, i)), w, 1);
    }
    for (; i + FM_ROWS_AT_ONCE <= end; i += FM_ROWS_AT_ONCE) {
        find_rows(&X, rows, i, end, x, FM_ROWS_AT_ONCE);
        dot_several(x, X.n_cols, w, out + i, FM_ROWS_AT_ONCE);
    }
    for (; i < end; i++) {
        find_rows(&X, rows, i, end, x, 1);
        dot_several(x, X.n_cols, w, out + i, 1);
    }
}

static void add_rows(const fm_matrix *matrix, const int32_t *rows, size_t first, size_t end,
                     const double *factors, double *w) {
    assert(matrix->dtype == DTYPE && first <= end);
    const fm_matrix X = *matrix;
    const real *x[FM_ROWS_AT_ONCE];
    double held[FM_ROWS_AT_ONCE];
    int n_held = 0;
    for (size_t i = first; i < end; i++) {
        if (rows && i + PREFETCH_ROWS < end) fm_prefetch_row(&X, (size_t)rows[i + PREFETCH_ROWS]);
        if (factors[i] == 0) continue;
        const fm_row row = fm_row_of(&X, fm_index(rows, i));
        if (row.columns) sparse_add(row, factors[i], w, 1);
        else x[n_held] = row.values, held[n_held++] = factors[i];
        if (n_held < FM_ROWS_AT_ONCE) continue;
        add_several(x, X.n_cols, held, w, FM_ROWS_AT_ONCE);
        n_held = 0;
    }
    for (int r = 0; r < n_held; r++) add_several(x + r, X.n_cols, held + r, w, 1);
}

typedef double pair __attribute__((vector_size(16)));

/* Four stored values of a row, of which only the first `n` count. The rest repeat the last of those
 * as zeros, and are stored first. That spares a branch that short rows would mispredict. */
FM_INLINE pair dot_and_add_four(const real *x, const int32_t *columns, size_t n, double factor,
                                double rounder, double *w, const bool adds) {
    static const double counts[8] = {1, 1, 1, 1, 0, 0, 0, 0};
    double *weights[4];
    pair sum = {0}, next[2];
    UNROLL for (size_t k = 0; k < 4; k += 2) {
        const size_t first = FM_MIN(k, n - 1), second = FM_MIN(k + 1, n - 1);
        weights[k] = w + columns[first], weights[k + 1] = w + columns[second];
        const pair values =
            (pair){x[first], x[second]} * (pair){counts[4 - n + k], counts[5 - n + k]};
        const pair old = {*weights[k], *weights[k + 1]};
        const pair product = (values * old + rounder) - rounder;
        sum = k ? sum + product : product;
        next[k / 2] = old + factor * values;
    }
    if (!adds) return sum;
    UNROLL for (int k = 3; k >= 0; k--) * weights[k] = next[k / 2][k % 2];
    return sum;
}

/* Returns x . w, and if it `adds` then does w += factor x. Adding `rounder` and taking it away
 * rounds a product to its last digit, so sums below half of it are exact in any order. */
FM_INLINE double dot_and_add(const real *x, const int32_t *columns, size_t n, double factor,
                             double rounder, double *w, const bool adds) {
    if (n == 0) return 0;
    pair sum = {0};
    size_t e = 0;
    for (; e + 4 < n; e += 4)
        sum += dot_and_add_four(x + e, columns + e, 4, factor, rounder, w, adds);
    sum += dot_and_add_four(x + e, columns + e, n - e, factor, rounder, w, adds);
    return sum[0] + sum[1];
}

/* Fetching runs this many values ahead, and covers up to half as many of a span. */
#define PREFETCH_VALUES 384

/* As fm_stripes_visit, for parts of rows that hold about `mean_size` values. */
static void dot_and_add_spans(const fm_matrix *X, const fm_span *spans, size_t mean_size,
                              const double *factors, size_t count, double limit, double *w,
                              double *dots) {
    assert(X->dtype == DTYPE && fm_is_sparse(X));
    const real *values = X->values;
    const int32_t *columns = X->columns;
    const size_t ahead = PREFETCH_VALUES / (mean_size + 16) + 1,
                 fetched = FM_MIN(mean_size + 16, PREFETCH_VALUES / 2);
    for (size_t k = 0; k < count; k++) {
        if (k + ahead < count) {
            const fm_span next = spans[k + ahead];
            for (size_t e = next.first; e < next.first + fetched; e += 16) {
                __builtin_prefetch(columns + FM_MIN(e, next.end));
                __builtin_prefetch(values + FM_MIN(e, next.end));
                __builtin_prefetch(values + FM_MIN(e + 8, next.end));
            }
        }
        const size_t at = spans[k].first, n = spans[k].end - at;
        dots[k] = factors[k] == 0
                      ? dot_and_add(values + at, columns + at, n, 0, 4 * limit, w, false)
                      : dot_and_add(values + at, columns + at, n, factors[k], 4 * limit, w, true);
    }
}

/* Columns [first, first + width) of dense rows that end with an extra 1, as they are and times
 * their weights. Both outputs are (count, width), and what lies past the 1 is left alone. */
static void gather_columns(const fm_matrix *X, const int32_t *rows, const double *weights,
                           size_t count, size_t first, size_t width, double *restrict plain,
                           double *restrict weighted) {
    assert(X->dtype == DTYPE && !fm_is_sparse(X) && first <= X->n_cols && width % 8 == 0);
    const size_t n = FM_MIN(width, X->n_cols - first);
    const real *values = (const real *)X->values + first;
    for (size_t i = 0; i < count; i++, plain += width, weighted += width) {
        const real *restrict x = values + (size_t)rows[i] * X->n_cols;
        const char *next =
            (const char *)(values + (size_t)rows[FM_MIN(i + PREFETCH_ROWS, count - 1)] * X->n_cols);
        for (size_t at = 0; at < n * sizeof(real); at += 64) __builtin_prefetch(next + at);
        /* The product reads whole vectors, and a stray denormal would slow it. */
        if (n < width) memset(plain + n / 8 * 8, 0, 8 * sizeof(double));
        for (size_t j = 0; j < n; j++) weighted[j] = weights[i] * (plain[j] = x[j]);
        if (n < width) plain[n] = 1, weighted[n] = weights[i];
    }
}

static bool all_finite(const void *array, size_t n) {
    const real *values = array;
    /* x * 0 is 0 for a finite x and NaN for any other. */
    vec sums[4] = {{0}};
    size_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        UNROLL for (int v = 0; v < 4; v++) sums[v] += load(values + i + v * LANES) * 0;
    real sum = sum_lanes(sums[0] + sums[1] + sums[2] + sums[3]);
    for (; i < n; i++) sum += values[i] * 0;
    return sum == 0;
}

/* |x - shift|^2, or with `absolute` the sum of |x - shift|. A sparse row takes no shift. */
static double row_norm(fm_row row, const double *shift, bool absolute) {
    typedef int64_t wide_bits __attribute__((vector_size(VECTOR_BYTES)));
    const real *x = row.values;
    wide sums = {0};
    size_t j = 0;
    for (; j + WIDE_LANES <= row.count; j += WIDE_LANES) {
        wide value = shift ? load_wide(x + j) - *(const wide *)(shift + j) : load_wide(x + j);
        sums += absolute ? (wide)((wide_bits)value & INT64_MAX) : value * value;
    }
    double sum = sum_wide(sums);
    for (; j < row.count; j++) {
        double value = shift ? x[j] - shift[j] : x[j];
        sum += absolute ? fabs(value) : value * value;
    }
    return sum;
}

/* moments[0] += weight * (x - shift) and moments[1] += weight * (x - shift)^2, column by column,
 * over the stored values; moments[2] += weight where a sparse row stores one. */
static void add_moments(const fm_matrix *X, size_t first, size_t end, const double *weights,
                        const double *restrict shift, double *moments) {
    assert(X->dtype == DTYPE && first <= end && end <= X->n_rows);
    double *restrict sums = moments, *restrict squares = moments + X->n_cols;
    for (size_t i = first; i < end; i++) {
        fm_row row = fm_row_of(X, i);
        const real *restrict x = row.values;
        const double weight = weights ? weights[i] : 1;
        if (weight == 0) continue;
        if (row.columns) {
            for (size_t e = 0; e < row.count; e++) {
                size_t j = (size_t)row.columns[e];
                double value = x[e] - shift[j];
                sums[j] += weight * value;
                squares[j] += weight * value * value;
                moments[2 * X->n_cols + j] += weight;
            }
        } else {
            for (size_t j = 0; j < row.count; j++) {
                double value = x[j] - shift[j];
                sums[j] += weight * value;
                squares[j] += weight * value * value;
            }
        }
    }
}
