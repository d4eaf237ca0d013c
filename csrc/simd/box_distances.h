/* The distances from one box to many. */

FM_INLINE void box_distances_by(const fm_boxes *boxes, const fm_box *box, real *distances,
                                const bool is_squared) {
    const real *lower = (const void *)boxes->lower, *upper = (const void *)boxes->upper;
    for (size_t first = 0; first < boxes->count; first += 4 * LANES) {
        vec sums[4] = {{0}};
        for (size_t j = 0; j < boxes->n_cols; j++) {
            UNROLL for (int v = 0; v < 4; v++) {
                const size_t at = j * boxes->stride + first + v * LANES;
                const vec gap = vec_max(
                    vec_max(load(lower + at) - box->upper[j], box->lower[j] - load(upper + at)),
                    splat(0));
                sums[v] = is_squared ? multiply_add(gap, gap, sums[v]) : sums[v] + gap;
            }
        }
        UNROLL for (int v = 0; v < 4; v++) store(distances + first + v * LANES, sums[v]);
    }
}

/* In float32 only. `distances` is (stride). */
static void box_distances(const fm_boxes *boxes, const fm_box *box, fm_metric metric,
                          void *distances) {
    assert(DTYPE == FM_FLOAT32 && boxes->stride % 64 == 0);
    if (metric == FM_SQUARED_DISTANCE) box_distances_by(boxes, box, distances, true);
    else box_distances_by(boxes, box, distances, false);
}
