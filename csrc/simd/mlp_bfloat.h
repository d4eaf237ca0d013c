/* Rounds the operands of a network's products to bfloat16. */

FM_INLINE bool is_rounded(const fm_layer *layer) { return HAS_FEATURES && layer->rounded_weights; }

FM_INLINE real *across_at(const fm_rounded *rounded, size_t row, size_t col) {
    return (real *)rounded->across + col / PANEL * rounded->panel_stride +
           row / 2 * rounded->across_stride + col % PANEL;
}

/* Rows i and i + 1 of a batch, for an even i. Past the last row, `second` is NULL. */
FM_INLINE void round_two_rows(const fm_rounded *to, size_t i, const real *first, const real *second,
                              size_t n_cols) {
    const fm_rounded rounded = *to;
    for (size_t j = 0; j < n_cols; j += 2 * LANES) {
        vec values[2][2] = {{{0}}};
        UNROLL for (size_t v = 0; v < 2; v++) {
            const size_t col = j + v * LANES;
            if (col >= n_cols) break;
            values[0][v] = load_partly(first + col, n_cols - col);
            if (second) values[1][v] = load_partly(second + col, n_cols - col);
            store(across_at(&rounded, i, col), bfloat_pairs(values[0][v], values[1][v]));
        }
        UNROLL for (size_t r = 0; r < 2; r++) if (rounded.along)
            store((real *)rounded.along + (i + r) * rounded.along_stride + j / 2,
                  bfloat_run(values[r][0], values[r][1]));
    }
}

/* Rows [first, end) of `from`, for an even `first`. */
static void round_rows(const fm_rounded *to, const real *from, size_t stride, size_t first,
                       size_t end, size_t n_cols) {
    assert(first % 2 == 0);
    for (size_t i = first; i < end; i += 2)
        round_two_rows(to, i, from + i * stride, i + 1 < end ? from + (i + 1) * stride : NULL,
                       n_cols);
}

/* Makes the rows from `first` on the A of a pass's product, whose B has been rounded too. */
FM_INLINE void use_rounded_rows(fm_product *p, const fm_rounded *rows, size_t first) {
    p->a = (const real *)rows->along + first * rows->along_stride;
    p->a_row_stride = rows->along_stride;
    p->depth = fm_ceil_div(p->depth, 2);
    p->term = FM_BFLOAT_PAIRS;
}

/* Turns the gradient's product, of the inputs from `first` on and the deltas' panel at `col`, into
 * that of their rounded values. */
FM_INLINE void use_rounded_columns(fm_product *p, const fm_layer *layer, size_t row, size_t first,
                                   size_t col) {
    p->a = across_at(&layer->rounded_inputs, row, first);
    p->a_depth_stride = layer->rounded_inputs.across_stride;
    p->b = across_at(&layer->rounded_deltas, row, col);
    p->b_depth_stride = layer->rounded_deltas.across_stride;
    p->depth = fm_ceil_div(p->depth, 2);
    p->term = FM_BFLOAT_PAIRS;
}

/* Rounds n_rows rows of a panel of weights: in pairs of rows for the forward product and, unless
 * `runs` is NULL, in pairs of columns, at the same stride, for the backward one. */
FM_INLINE void round_weights(const real *weights, size_t n_rows, real *pairs, real *runs) {
    const fm_rounded to = {
        .along = runs, .along_stride = PANEL, .across = pairs, .across_stride = PANEL};
    for (size_t i = 0; i < n_rows; i += 2)
        round_two_rows(&to, i, weights + i * PANEL,
                       i + 1 < n_rows ? weights + (i + 1) * PANEL : NULL, PANEL);
}
