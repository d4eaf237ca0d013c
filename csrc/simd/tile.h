/* The register tile and the matrix products built on it. */

/* As wide as the registers allow: 16 of them on SSE2 and AVX2, 32 on AVX-512 and NEON. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#define PANEL (TILE_VECTORS * LANES)

/* A sparse row has one broadcast to spend, so its tile is one row of this many vectors. */
#define STRIP_VECTORS 8
#define STRIP (STRIP_VECTORS * LANES)

FM_INLINE bool has_last_step(fm_term term) {
    return term == FM_PRODUCTS || term == FM_BFLOAT_PAIRS;
}

FM_INLINE void finish_tile(const fm_product *p, vec sums[][TILE_VECTORS], size_t at,
                           const int n_rows, const int n_vectors, const fm_last_step last_step) {
    real *out = p->out;
    const real *gate = p->gate;
    const size_t stride = p->out_stride;
    UNROLL for (int r = 0; r < n_rows; r++, at += stride) {
        UNROLL for (int v = 0; v < n_vectors; v++) {
            vec sum = sums[r][v];
            if (last_step == FM_STORE_POSITIVE) sum = vec_max(splat(0), sum);
            if (last_step == FM_STORE_WHERE_POSITIVE)
                sum = keep_where(load(gate + at + v * LANES) > 0, sum);
            if (last_step == FM_STORE_TIMES) sum *= load(gate + at + v * LANES);
            store(out + at + v * LANES, sum);
        }
    }
}

/* sums[r] += row r of `a` times the panel `b`. */
FM_INLINE void add_terms(vec sums[][TILE_VECTORS], const real *a, size_t a_row, size_t a_step,
                         const real *b, size_t b_step, size_t depth, const int n_rows,
                         const int n_vectors, const fm_term term) {
    for (size_t k = depth; k; k--, a += a_step, b += b_step) {
        vec right[TILE_VECTORS];
        UNROLL for (int v = 0; v < n_vectors; v++) right[v] = load(b + v * LANES);
        UNROLL for (int r = 0; r < n_rows; r++) {
            const vec left = broadcast_operand(a + r * a_row, term);
            UNROLL for (int v = 0; v < n_vectors; v++) sums[r][v] =
                add_term(sums[r][v], left, right[v], term);
        }
    }
}

/* One tile of the product: `a` is its first row, `b` its panel, `at` its place in `out`. */
FM_INLINE void tile(const fm_product *p, const real *a, const real *b, size_t at, const int n_rows,
                    const int n_vectors, const fm_term term) {
    const size_t b_step = p->b_depth_stride;
    vec sums[FM_TILE_ROWS][TILE_VECTORS];
    if (p->first_step == FM_FROM_OUT) {
        UNROLL for (int r = 0; r < n_rows; r++) UNROLL for (int v = 0; v < n_vectors; v++)
            sums[r][v] = load((real *)p->out + at + r * p->out_stride + v * LANES);
    } else {
        UNROLL for (int v = 0; v < n_vectors; v++) {
            vec first = p->first_step == FM_FROM_BIAS
                            ? load((const real *)p->bias + (b - (const real *)p->b) + v * LANES)
                            : splat(0);
            UNROLL for (int r = 0; r < n_rows; r++) sums[r][v] = first;
        }
    }
    add_terms(sums, a, p->a_row_stride, p->a_depth_stride, b, b_step, p->depth, n_rows, n_vectors,
              term);
#define FINISH(step)                                                                               \
    case step: finish_tile(p, sums, at, n_rows, n_vectors, step); break
    switch (has_last_step(term) ? p->last_step : FM_STORE) {
        FINISH(FM_STORE);
        FINISH(FM_STORE_POSITIVE);
        FINISH(FM_STORE_WHERE_POSITIVE);
        FINISH(FM_STORE_TIMES);
    }
#undef FINISH
}

/* All the tiles down one panel, which stays in the nearest cache meanwhile. */
FM_INLINE void panel_tiles(const fm_product *p, const real *b, size_t at, const int n_vectors,
                           const fm_term term) {
    const real *a = p->a;
    for (size_t left = p->n_rows, rows; left; left -= rows) {
        /* Short tiles wait on the multiplier's latency, so eight rows split as four and four. */
        rows = left == 8 || term == FM_DISTANCES ? 4 : FM_TILE_ROWS;
        if (rows > left) rows = left >= 4 ? 4 : left >= 2 ? 2 : 1;
        if (rows == FM_TILE_ROWS && term != FM_DISTANCES)
            tile(p, a, b, at, FM_TILE_ROWS, n_vectors, term);
        else if (rows == 4) tile(p, a, b, at, 4, n_vectors, term);
        else if (rows == 2) tile(p, a, b, at, 2, n_vectors, term);
        else tile(p, a, b, at, 1, n_vectors, term);
        a += rows * p->a_row_stride;
        at += rows * p->out_stride;
    }
}

FM_INLINE void all_tiles(const fm_product *p, const fm_term term) {
    const real *b = p->b;
    for (size_t col = 0; col < p->n_cols; col += PANEL, b += p->b_panel_stride) {
        size_t n_vectors = fm_ceil_div(p->n_cols - col, LANES);
        if (n_vectors >= TILE_VECTORS) panel_tiles(p, b, col, TILE_VECTORS, term);
#if TILE_VECTORS == 4
        else if (n_vectors == 3) panel_tiles(p, b, col, 3, term);
        else if (n_vectors == 2) panel_tiles(p, b, col, 2, term);
#endif
        else panel_tiles(p, b, col, 1, term);
    }
}

/* A deep B that is not packed goes in slices, so that its panels share their trips to memory. */
#define SLICE_DEPTH (1536 / sizeof(real))

static __attribute__((noinline)) void multiply(const fm_product *product) {
    assert(product->n_rows <= 1 || product->out_stride >= fm_round_up(product->n_cols, LANES));
    assert(product->first_step != FM_FROM_BIAS || product->bias);
    assert(product->last_step == FM_STORE || has_last_step(product->term));
    assert(product->term != FM_BFLOAT_PAIRS || (HAS_FEATURES && fm_has_feature(FM_BF16)));
    assert(product->last_step < FM_STORE_WHERE_POSITIVE || product->gate);
    fm_product p = *product; /* a local copy cannot alias the output */
    if (HAS_FEATURES && p.term == FM_SHORT_PAIRS && fm_has_feature(FM_VNNI)) p.term = FM_VNNI_PAIRS;
    const size_t depth = p.depth;
    const size_t slice = p.b_depth_stride != PANEL && depth > 2 * SLICE_DEPTH ? SLICE_DEPTH : depth;
    for (size_t done = 0;; p.first_step = FM_FROM_OUT) {
        p.depth = FM_MIN(slice, depth - done);
        done += p.depth;
        p.last_step = done == depth ? product->last_step : FM_STORE;
        if (p.term == FM_DISTANCES) all_tiles(&p, FM_DISTANCES);
        else if (p.term == FM_SHORT_PAIRS && HAS_SHORT_PAIRS) all_tiles(&p, FM_SHORT_PAIRS);
        else if (p.term == FM_VNNI_PAIRS && HAS_FEATURES) all_tiles(&p, FM_VNNI_PAIRS);
        else if (p.term == FM_BFLOAT_PAIRS && HAS_FEATURES) all_tiles(&p, FM_BFLOAT_PAIRS);
        else all_tiles(&p, FM_PRODUCTS);
        if (done == depth) return;
        p.a = (const real *)p.a + slice * p.a_depth_stride;
        p.b = (const real *)p.b + slice * p.b_depth_stride;
    }
}

/* The part of z that lies between 0 and x, in absolute value:
 * |x - z| = |x| + |z| - 2 overlap(x, z), and the overlap with a zero is zero. */
FM_INLINE vec overlap(vec x, vec z) {
    return vec_abs(vec_min(vec_max(z, vec_min(x, splat(0))), vec_max(x, splat(0))));
}

/* sums[v] += sum_e values[e] * B[columns[e], vector v], for n_vectors <= STRIP_VECTORS, with B laid
 * out as in fm_product. With `overlaps`, overlap() takes the place of the product. */
FM_INLINE void sparse_strip(vec *sums, size_t count, const int32_t *columns, const real *values,
                            const real *b, size_t b_depth_stride, size_t b_panel_stride,
                            const int n_vectors, const bool overlaps) {
    for (size_t e = 0; e < count; e++) {
        const real *row = b + (size_t)columns[e] * b_depth_stride;
        __asm__("" : "+r"(row)); /* or GCC works out each vector's address afresh */
        vec left = splat(values[e]);
        UNROLL for (int v = 0; v < n_vectors; v++) {
            vec right = load(row + v / TILE_VECTORS * b_panel_stride + v % TILE_VECTORS * LANES);
            if (overlaps) sums[v] += overlap(left, right);
            else sums[v] = multiply_add(left, right, sums[v]);
        }
    }
}
