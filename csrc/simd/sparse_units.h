/* Products of sparse rows with units that lie side by side, where the weights outgrow the cache, as
 * on text. A row would otherwise wait for those of each rare word. */

/* How many stored values ahead the weights are fetched. */
#define WEIGHTS_LEAD 64

/* As sparse_lane_dots, for `count` units. The row `next` follows this one, and is not empty. The
 * last vector overlaps the one before, rather than reach into another cache line. */
FM_INLINE void fetching_lane_dots(fm_row row, fm_row next, const double *w, size_t stride,
                                  size_t count, double *dots, const int n_vectors) {
    const real *x = row.values;
    size_t places[4];
    UNROLL for (int v = 0; v < n_vectors; v++) places[v] =
        v > 0 && v + 1 == n_vectors ? count - WIDE_LANES : (size_t)v * WIDE_LANES;
    const size_t n_own = row.count - FM_MIN(row.count, WEIGHTS_LEAD);
    wide sums[4];
    UNROLL for (int v = 0; v < n_vectors; v++) sums[v] = (wide){0};
    for (size_t e = 0; e < row.count; e++) {
        const int32_t column = e < n_own ? row.columns[e + WEIGHTS_LEAD]
                                         : next.columns[FM_MIN(e - n_own, next.count - 1)];
        const double *later = w + column * stride, *now = w + row.columns[e] * stride;
        UNROLL for (int v = 0; v < n_vectors; v++) {
            if (v * WIDE_LANES % 8 == 0) __builtin_prefetch(later + v * WIDE_LANES);
            sums[v] =
                multiply_add_wide(x[e] - (wide){0}, *(const wide *)(now + places[v]), sums[v]);
        }
        __builtin_prefetch(later + count - 1);
    }
    UNROLL for (int v = 0; v < n_vectors; v++) * (wide *)(dots + places[v]) = sums[v];
}

/* As unit_dots. */
static void fetching_dots(fm_row row, fm_row next, const fm_units *units, double *dots) {
    if (!next.count) next = row;
    for (size_t u = 0; u < units->count; u += 4 * WIDE_LANES) {
        const size_t count = FM_MIN(units->count - u, 4 * WIDE_LANES),
                     stride = units->feature_stride;
        const double *w = units->weights + u;
        if (count > 3 * WIDE_LANES) fetching_lane_dots(row, next, w, stride, count, dots + u, 4);
        else if (count > 2 * WIDE_LANES)
            fetching_lane_dots(row, next, w, stride, count, dots + u, 3);
        else if (count > WIDE_LANES) fetching_lane_dots(row, next, w, stride, count, dots + u, 2);
        else fetching_lane_dots(row, next, w, stride, count, dots + u, 1);
    }
}

/* Adds factor * steps[u] * row to each unit u. `steps` ends with a vector of zeros. */
static void add_to_units(fm_row row, double factor, const double *steps, double *w, size_t stride,
                         size_t count) {
    const size_t last = count - FM_MIN(count, WIDE_LANES);
    for (size_t e = 0; e < row.count; e++) {
        const wide x = factor * ((const real *)row.values)[e] - (wide){0};
        double *now = w + row.columns[e] * stride;
        const wide end = multiply_add_wide(x, *(const wide *)(steps + last), *(wide *)(now + last));
        for (size_t u = 0; u < last; u += WIDE_LANES)
            *(wide *)(now + u) =
                multiply_add_wide(x, *(const wide *)(steps + u), *(wide *)(now + u));
        *(wide *)(now + last) = end;
    }
}
