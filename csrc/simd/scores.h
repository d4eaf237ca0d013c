/* The scores of rows against linear units. A score's sum has one order in every shape of
 * tile, so its bits do not depend on the other rows. A lone unit scores sparse rows by dot_rows. */

#define SCORE_ROWS (TILE_VECTORS == 4 ? 6 : 3)
#define SCORE_UNITS (LANES < 4 ? LANES : 4)
#define FETCHING_UNITS 12
#define SPARSE_UNITS 8

/* out (n_rows, n_units) = x weights' + intercepts, for rows of `n` values. */
typedef struct {
    size_t n, n_rows, n_units;
    const void *x;
    const real *weights, *intercepts;
    real *out;
} scoring;

typedef enum {
    AS_STORED,
    WIDENED,       /* x is in float32 */
    LAST_ABSOLUTE, /* the last unit reads |x| */
} reading;

/* The first `count` values from place `at` on, and then zeros. Nothing beyond them is touched. */
FM_INLINE vec read_values(const void *values, size_t at, int count, const reading how) {
    const real *from = (const real *)values + at;
    const float *narrow = (const float *)values + at;
    vec found = {0};
    if (count == LANES && how != WIDENED) found = load(from);
#if VECTOR_BYTES == 64
    else if (how != WIDENED) found = NATIVE(maskz_loadu)((1u << count) - 1, from);
    else if (count == LANES) found = (vec)_mm512_cvtps_pd(_mm256_loadu_ps(narrow));
    else found = (vec)_mm512_cvtps_pd(_mm256_maskz_loadu_ps((1u << count) - 1, narrow));
#elif VECTOR_BYTES == 32
    else if (how != WIDENED) found = NATIVE(maskload)(from, (__m256i)(lane_numbers() < count));
    else if (count == LANES) found = (vec)_mm256_cvtps_pd(_mm_loadu_ps(narrow));
    else {
        const __m128i wanted = _mm_cmplt_epi32(_mm_setr_epi32(0, 1, 2, 3), _mm_set1_epi32(count));
        found = (vec)_mm256_cvtps_pd(_mm_maskload_ps(narrow, wanted));
    }
#else
    else
        UNROLL for (int lane = 0; lane < LANES; lane++) if (lane < count) found[lane] =
            how == WIDENED ? narrow[lane] : from[lane];
#endif
    return found;
}

/* Lane i of the result is lane i ^ flip of `a`, or of `b` if i has the given bit. */
FM_INLINE vec interleave(vec a, vec b, int bit, int flip) {
#ifdef __clang__
    vec mixed = a;
    UNROLL for (int lane = 0; lane < LANES; lane++) mixed[lane] = (lane & bit ? b : a)[lane ^ flip];
    return mixed;
#else
    const mask lanes = lane_numbers();
    return __builtin_shuffle(a, b, (lanes ^ flip) + (((lanes & bit) != 0) & LANES));
#endif
}

/* Adds each lane to the one at `distance`, in `a` and in `b`, and keeps half the sums of each. */
FM_INLINE vec fold(vec a, vec b, int distance) {
    return interleave(a, b, distance, 0) + interleave(a, b, distance, distance);
}

/* Lane u of the result is the sum of the lanes of sums[u], for a constant count up to 4. */
FM_INLINE vec sum_each_vector(const vec *sums, const int count) {
    vec total = fold(sums[0], sums[1 % count], 1);
    if (LANES > 2) total = fold(total, fold(sums[2 % count], sums[3 % count], 1), 2);
    UNROLL for (int distance = 4; distance < LANES; distance *= 2) total +=
        swap_lanes(total, distance);
    return total;
}

FM_INLINE void add_columns(const scoring *s, vec sums[][SCORE_UNITS], size_t row, size_t unit,
                           size_t j, int count, const int n_rows, const int n_units,
                           const reading how) {
    /* The first units fetch the next tile's rows: left to the hardware, memory would idle. */
    const size_t ahead = unit < FETCHING_UNITS ? n_rows * s->n : 0;
    vec x[SCORE_ROWS];
    UNROLL for (int r = 0; r < n_rows; r++) {
        const size_t at = (row + r) * s->n + j,
                     size = how == WIDENED ? sizeof(float) : sizeof(real);
        x[r] = read_values(s->x, at, count, how);
        PIN(x[r]); /* or GCC loads it again for each unit */
        if (n_rows > 1) __builtin_prefetch((void *)((uintptr_t)s->x + (at + ahead) * size));
    }
    UNROLL for (int u = 0; u < n_units; u++) {
        vec w = read_values(s->weights, (unit + u) * s->n + j, count, AS_STORED);
        PIN(w);
        const bool is_absolute = how == LAST_ABSOLUTE && u == n_units - 1;
        UNROLL for (int r = 0; r < n_rows; r++) sums[r][u] =
            multiply_add(is_absolute ? vec_abs(x[r]) : x[r], w, sums[r][u]);
    }
}

FM_INLINE void score_tile(const scoring *s, size_t row, size_t unit, const int n_rows,
                          const int n_units, const reading how) {
    vec sums[SCORE_ROWS][SCORE_UNITS];
    UNROLL for (int r = 0; r < n_rows; r++) UNROLL for (int u = 0; u < n_units; u++) sums[r][u] =
        splat(0);
    size_t j = 0;
    for (; j + LANES <= s->n; j += LANES)
        add_columns(s, sums, row, unit, j, LANES, n_rows, n_units, how);
    if (j < s->n) add_columns(s, sums, row, unit, j, (int)(s->n % LANES), n_rows, n_units, how);
    const vec intercepts = read_values(s->intercepts, unit, n_units, AS_STORED);
    UNROLL for (int r = 0; r < n_rows; r++) {
        const vec scores = sum_each_vector(sums[r], n_units) + intercepts;
        memcpy(s->out + (row + r) * s->n_units + unit, &scores, n_units * sizeof(real));
    }
}

FM_INLINE void score_all_units(const scoring *s, size_t row, const int n_rows, const reading how) {
    size_t unit = 0;
    for (; unit + SCORE_UNITS < s->n_units; unit += SCORE_UNITS)
        score_tile(s, row, unit, n_rows, SCORE_UNITS, how == WIDENED ? WIDENED : AS_STORED);
    UNROLL for (int count = 1; count <= SCORE_UNITS; count++) if (unit + count == s->n_units)
        score_tile(s, row, unit, n_rows, count, how);
}

FM_INLINE void score_all(const scoring s, const reading how) {
    size_t row = 0;
    for (; row + SCORE_ROWS <= s.n_rows; row += SCORE_ROWS)
        score_all_units(&s, row, SCORE_ROWS, how);
    for (; row < s.n_rows; row++) score_all_units(&s, row, 1, how);
}

/* A constant count of units, which share the loads of the row. Their weights start `n` apart. */
FM_INLINE void score_sparse_tile(fm_row row, const double *coef, const double *intercepts, size_t n,
                                 double *scores, const int count) {
    double sums[SPARSE_UNITS];
    UNROLL for (int u = 0; u < count; u++) sums[u] = intercepts[u];
    for (size_t e = 0; e < row.count; e++) {
        const double x = ((const real *)row.values)[e], *weights = coef + row.columns[e];
        UNROLL for (int u = 0; u < count; u++) sums[u] =
            multiply_add_lane(x, weights[u * n], sums[u]);
    }
    UNROLL for (int u = 0; u < count; u++) scores[u] = sums[u];
}

/* scores (n_rows, n_units) = X coef' + intercepts. All the rows meet a few units at a time, whose
 * weights then stay in the cache. */
static void score_sparse_rows(const fm_matrix *X, const double *coef, const double *intercepts,
                              size_t n_units, double *scores) {
    assert(X->dtype == DTYPE && fm_is_sparse(X));
    const size_t n = X->n_cols;
    for (size_t u = 0; u < n_units; u += SPARSE_UNITS)
        UNROLL for (int count = 1; count <= SPARSE_UNITS; count++) {
            if ((size_t)count != FM_MIN(n_units - u, SPARSE_UNITS)) continue;
            for (size_t i = 0; i < X->n_rows; i++)
                score_sparse_tile(fm_row_of(X, i), coef + u * n, intercepts + u, n,
                                  scores + i * n_units + u, count);
        }
}

#if REAL_BITS == 64

/* scores (n_rows, n_units) = X coef' + intercepts, for a dense X of either type. */
static void score_rows(const fm_matrix *X, const double *coef, const double *intercepts,
                       size_t n_units, double *scores) {
    assert(!fm_is_sparse(X));
    const scoring s = {X->n_cols, X->n_rows, n_units, X->values, coef, intercepts, scores};
    if (X->dtype == DTYPE) score_all(s, AS_STORED);
    else score_all(s, WIDENED);
}

#else

/* The place of the score that leads all the others by more than `lead`, or -1. */
FM_INLINE int64_t clear_leader(const real *scores, int count, real lead) {
    vec highest = splat(-FAR_AWAY), tally = {0};
    for (int u = 0; u < count; u += LANES)
        highest = choose(lane_numbers() < count - u, vec_max(highest, load(scores + u)), highest);
    const real least = max_lane(highest) - lead;
    /* Each contender adds its place and `count`, so a lone one leaves less than twice that. */
    for (int u = 0; u < count; u += LANES) {
        const mask contends = (lane_numbers() < count - u) & (load(scores + u) >= least);
        tally += keep_where(contends, __builtin_convertvector(lane_numbers() + (u + count), vec));
    }
    const int64_t place = (int64_t)sum_lanes(tally) - count;
    return place < count ? place : -1;
}

/* places[i] = the unit whose score in float64 is sure to be row i's highest, or -1. `scores` has
 * room for n_rows * (n_units + 1) + 16 floats.
 *
 * A term passes through fewer than k = n_cols / LANES + 12 roundings, counting its weight's, the
 * comparison's and float64's own. So a score is off by at most size * k u / (1 - k u), with
 * u = EPSILON / 2 and `size` the sum of its terms' sizes, and that sum's own rounding leaves this
 * below size * k * EPSILON while k u < 1 / 4. A size below FAR_AWAY rules out overflow, and any
 * infinity or NaN in the row shows in it. */
static void screen_rows(const fm_matrix *X, const fm_screen *screen, float *scores,
                        int64_t *places) {
    const size_t n = X->n_cols, n_rows = X->n_rows, count = screen->n_units;
    assert(X->dtype == DTYPE && !fm_is_sparse(X) && FM_MAX(n, count) <= FM_MAX_SCREENED);
    const scoring s = {n,     n_rows, count + 1, X->values, screen->weights, screen->intercepts,
                       scores};
    score_all(s, LAST_ABSOLUTE);
    const real error = (real)(n / LANES + 12) * EPSILON;
    for (size_t i = 0; i < n_rows; i++, scores += count + 1) {
        const real size = scores[count];
        places[i] = size < FAR_AWAY / 4 ? clear_leader(scores, (int)count, 2 * error * size) : -1;
    }
}

#endif
