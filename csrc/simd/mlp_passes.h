/* The forward and backward passes of a block of rows. */

/* ReLU without dropout needs no pass of its own: it is the tile's last step, both ways. */
FM_INLINE bool is_fused(const fm_network *network, const fm_batch *batch) {
    return network->activation == ACTIVATION_relu && batch->dropout == 0;
}

/* True with probability 1 - rate. A hash of the unit's place makes the draw independent of which
 * thread asks, and of the vector's width. */
FM_INLINE mask survivors(uint32_t seed, size_t first_unit, double rate) {
    typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));
    words hash = __builtin_convertvector(lane_numbers(), words) + (uint32_t)first_unit;
    hash = hash * 0x9e3779b9u + seed;
    hash = (hash ^ hash >> 16) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return __builtin_convertvector(hash >= (uint32_t)(rate * 0x1p32), mask);
}

FM_INLINE void activate_rows(const fm_layer *layer, const fm_batch *batch, uint32_t seed,
                             size_t first, size_t end, const fm_activation activation) {
    const real boost = (real)(1 / (1 - batch->dropout));
    for (size_t i = first; i < end; i++) {
        for (size_t j = 0; j < layer->fan_out; j += LANES) {
            const size_t at = i * layer->stride + j;
            activated unit = activate(activation, load((real *)layer->outputs + at));
            if (batch->dropout > 0) {
                vec factor = keep_where(survivors(seed, i * layer->fan_out + j, batch->dropout),
                                        splat(boost));
                unit = (activated){unit.value * factor, unit.slope * factor};
            }
            store((real *)layer->outputs + at, unit.value);
            if (batch->training) store((real *)layer->slopes + at, unit.slope);
        }
    }
}

FM_INLINE void sparse_forward_strip(const fm_product *p, fm_row row, size_t col, real *out,
                                    const int n_vectors) {
    const size_t start = col / PANEL * p->b_panel_stride;
    vec sums[STRIP_VECTORS];
    UNROLL for (int v = 0; v < n_vectors; v++) sums[v] =
        load((const real *)p->bias + start + v / TILE_VECTORS * p->b_panel_stride +
             v % TILE_VECTORS * LANES);
    sparse_strip(sums, row.count, row.columns, row.values, (const real *)p->b + start,
                 p->b_depth_stride, p->b_panel_stride, n_vectors, false);
    UNROLL for (int v = 0; v < n_vectors; v++)
        store(out + col + v * LANES,
              p->last_step == FM_STORE_POSITIVE ? vec_max(splat(0), sums[v]) : sums[v]);
}

/* Row i of the product, with `row` as that of A. */
static void multiply_sparse_row(const fm_product *p, size_t i, fm_row row) {
    real *out = (real *)p->out + i * p->out_stride;
    for (size_t col = 0; col < p->n_cols; col += STRIP) {
#define CASE(n)                                                                                    \
    case n: sparse_forward_strip(p, row, col, out, n); break
        switch (FM_MIN(fm_ceil_div(p->n_cols - col, LANES), STRIP_VECTORS)) {
            CASE(1);
            CASE(2);
            CASE(3);
            CASE(4);
            CASE(5);
            CASE(6);
            CASE(7);
            CASE(8);
        }
#undef CASE
    }
}

/* Lists a row's non-zeros, and stops soon after `most` of them. The lists need LANES more places.
 */
FM_INLINE size_t list_nonzeros(const real *row, size_t n_cols, size_t most, int32_t *columns,
                               real *values) {
    size_t count = 0;
#if VECTOR_BYTES == 64 && REAL_BITS == 32
    for (size_t j = 0; j < n_cols && count <= most; j += LANES) {
        const vec some = load_partly(row + j, n_cols - j);
        const __mmask16 kept = _mm512_cmpneq_ps_mask(some, splat(0));
        store(values + count, _mm512_maskz_compress_ps(kept, some));
        _mm512_storeu_si512(columns + count, _mm512_maskz_compress_epi32(
                                                 kept, (__m512i)(lane_numbers() + (int32_t)j)));
        count += (size_t)__builtin_popcount(kept);
    }
#else
    for (size_t j = 0; j < n_cols && count <= most; j++) {
        columns[count] = (int32_t)j, values[count] = row[j];
        count += row[j] != 0;
    }
#endif
    return count;
}

/* A non-zero costs about this many terms of the tile, which shares each weight among its rows, as
 * long as the weights stay in the core's caches. */
#define NONZERO_COST 6
#define CACHED_WEIGHT_BYTES (1 << 19)
#define MAX_NONZEROS 1024

/* The product for dense rows, which leaves out their zeros until it meets a row with too few of
 * those. That changes no bit. A single row shares no weight, so any fair share of zeros pays. */
static __attribute__((noinline)) void multiply_skipping_zeros(fm_product p) {
    int32_t columns[MAX_NONZEROS + LANES];
    real values[MAX_NONZEROS + LANES];
    const bool is_cached = p.depth * p.n_cols * sizeof(real) <= CACHED_WEIGHT_BYTES;
    const size_t paying = p.n_rows == 1 ? p.depth * 2 / 3 : is_cached * p.depth / NONZERO_COST,
                 most = p.n_cols < PANEL / 2 ? 0 : FM_MIN(paying, MAX_NONZEROS);
    for (; p.n_rows; p.n_rows--) {
        const size_t count = list_nonzeros(p.a, p.depth, most, columns, values);
        if (count > most) break;
        multiply_sparse_row(&p, 0, (fm_row){.count = count, .columns = columns, .values = values});
        p.a = (const real *)p.a + p.a_row_stride, p.out = (real *)p.out + p.out_stride;
    }
    multiply(&p);
}

/* Row i of the batch in working units: in its place among the inputs, or where X has it. */
FM_INLINE const real *working_row(const fm_layer *layer, const fm_batch *batch, size_t i,
                                  size_t end) {
    if (i + PREFETCH_ROWS < end) fm_prefetch_row(batch->X, (size_t)batch->rows[i + PREFETCH_ROWS]);
    const real *restrict from = fm_row_of(batch->X, (size_t)batch->rows[i]).values;
    if (!batch->column_units) return from;
    real *restrict to = (real *)layer->inputs + i * layer->input_stride;
    const double *shifts = batch->column_units, *scales = shifts + layer->fan_in;
    for (size_t j = 0; j < layer->fan_in; j++) to[j] = (real)((from[j] - shifts[j]) / scales[j]);
    return to;
}

/* Shuffled rows' targets lie far apart, and are needed once the forward pass is over. */
FM_INLINE void fetch_targets(const fm_batch *batch, size_t n_outputs, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        const size_t row = (size_t)batch->rows[i];
        if (batch->labels) __builtin_prefetch(batch->labels + row);
        if (batch->targets) __builtin_prefetch((const real *)batch->targets + row * n_outputs);
        if (batch->weights) __builtin_prefetch(batch->weights + row);
    }
}

static void gather_inputs(const fm_layer *layer, const fm_batch *batch, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        const real *row = working_row(layer, batch, i, end);
        real *to = (real *)layer->inputs + i * layer->input_stride;
        if (is_rounded(layer)) {
            const real *next = i + 1 < end ? working_row(layer, batch, i + 1, end) : NULL;
            round_two_rows(&layer->rounded_inputs, i++, row, next, layer->fan_in);
        } else if (row != to) {
            memcpy(to, row, layer->fan_in * sizeof(real));
        }
    }
}

/* A lone unit, such as a regressor's output, would fill one lane of the tile, so its products run
 * along the inputs instead. Returns its weights side by side, or NULL for any other layer. */
FM_INLINE const real *lone_unit_weights(const fm_layer *layer) {
    if (layer->fan_out > 1 || !layer->inputs || is_rounded(layer)) return NULL;
    return layer->transposed ? layer->transposed : layer->plain_weights;
}

static void multiply_lone_unit(const fm_product *p, const real *weights) {
    for (size_t i = 0; i < p->n_rows; i++) {
        const real *inputs = (const real *)p->a + i * p->a_row_stride;
        vec sums = splat(0);
        for (size_t j = 0; j < p->depth; j += LANES)
            sums = multiply_add(load_partly(inputs + j, p->depth - j),
                                load_partly(weights + j, p->depth - j), sums);
        const vec sum = {sum_lanes(sums) + *(const real *)p->bias};
        store((real *)p->out + i * p->out_stride,
              p->last_step == FM_STORE_POSITIVE ? vec_max(splat(0), sum) : sum);
    }
}

/* Columns [col, col + n_cols) of the layer's outputs, before any activation but a fused one. */
static void forward_columns(const fm_network *network, const fm_layer *layer, const fm_batch *batch,
                            size_t first, size_t end, size_t col, size_t n_cols, bool rectify) {
    const real *packed = (const real *)network->parameters + layer->offset;
    const bool is_plain = layer->plain_weights;
    fm_product product = {
        .n_rows = end - first,
        .n_cols = n_cols,
        .depth = layer->fan_in,
        .a_row_stride = layer->input_stride,
        .a_depth_stride = 1,
        .b = is_plain ? (const real *)layer->plain_weights + col : packed,
        .bias = is_plain ? (const real *)layer->plain_biases + col : packed + layer->fan_in * PANEL,
        .b_depth_stride = is_plain ? layer->fan_out : PANEL,
        .b_panel_stride = is_plain ? PANEL : layer->panel_stride,
        .out = (real *)layer->outputs + first * layer->stride + col,
        .out_stride = layer->stride,
        .first_step = FM_FROM_BIAS,
        .last_step = rectify ? FM_STORE_POSITIVE : FM_STORE,
    };
    if (layer->inputs) {
        product.a = (const real *)layer->inputs + first * layer->input_stride;
        if (is_rounded(layer)) {
            product.b = layer->rounded_weights;
            use_rounded_rows(&product, &layer->rounded_inputs, first);
        }
        if (lone_unit_weights(layer)) multiply_lone_unit(&product, lone_unit_weights(layer));
        else multiply(&product);
    } else if (fm_is_sparse(batch->X)) {
        for (size_t i = first; i < end; i++)
            multiply_sparse_row(&product, i - first, fm_row_of(batch->X, (size_t)batch->rows[i]));
    } else {
        product.a = fm_row_of(batch->X, (size_t)batch->rows[first]).values;
        product.a_row_stride = layer->fan_in;
        multiply_skipping_zeros(product);
    }
}

/* Products read whole vectors, and plain arrays have no padding. So this many of their last columns
 * take a product of their own, which overlaps the first. */
FM_INLINE size_t count_overlapping(const fm_layer *layer) {
    if (!layer->plain_weights || layer->fan_out % LANES == 0) return 0;
    return FM_MIN(fm_round_up(layer->fan_out % PANEL, LANES), layer->fan_out / LANES * LANES);
}

static void network_forward(const fm_network *network, const fm_batch *batch, size_t first,
                            size_t end) {
    assert(network->dtype == DTYPE && first <= end && end <= batch->n_rows);
    uint64_t seed = batch->dropout_seed;
    if (network->layers->inputs) gather_inputs(network->layers, batch, first, end);
    if (batch->training)
        fetch_targets(batch, network->layers[network->n_layers - 1].fan_out, first, end);
    for (size_t l = 0; l < network->n_layers; l++) {
        const fm_layer *layer = &network->layers[l];
        const bool is_hidden = l + 1 < network->n_layers,
                   rectify = is_hidden && is_fused(network, batch);
        if (l > 0 && is_rounded(layer))
            round_rows(&layer->rounded_inputs, layer->inputs, layer->input_stride, first, end,
                       layer->fan_in);
        const size_t n_last = count_overlapping(layer);
        forward_columns(network, layer, batch, first, end, 0, layer->fan_out - n_last, rectify);
        if (n_last)
            forward_columns(network, layer, batch, first, end, layer->fan_out - n_last, n_last,
                            rectify);
        if (!is_hidden || rectify) continue;
        const uint32_t layer_seed = (uint32_t)fm_random(&seed);
        switch (network->activation) {
            EACH_ACTIVATION(CALL_WITH, ACTIVATION_, activate_rows, layer, batch, layer_seed, first,
                            end)
        }
    }
}

/* deltas before = (deltas W') * the slope of the activation. */
static void network_backward(const fm_network *network, const fm_batch *batch, size_t first,
                             size_t end) {
    assert(network->dtype == DTYPE && first <= end && end <= batch->n_rows);
    const bool fused = is_fused(network, batch);
    for (const fm_layer *layer = &network->layers[network->n_layers - 1];; layer--) {
        if (is_rounded(layer))
            round_rows(&layer->rounded_deltas, layer->deltas, layer->stride, first, end,
                       layer->fan_out);
        if (layer == network->layers) return;
        const fm_layer *before = layer - 1;
        fm_product product = {
            .n_rows = end - first,
            .n_cols = layer->fan_in,
            .depth = layer->fan_out,
            .a = (const real *)layer->deltas + first * layer->stride,
            .a_row_stride = layer->stride,
            .a_depth_stride = 1,
            .b = layer->transposed,
            .b_depth_stride = PANEL,
            .b_panel_stride = PANEL * layer->fan_out,
            .out = (real *)before->deltas + first * before->stride,
            .out_stride = before->stride,
            .gate =
                (const real *)(fused ? before->outputs : before->slopes) + first * before->stride,
            .last_step = fused ? FM_STORE_WHERE_POSITIVE : FM_STORE_TIMES,
        };
        if (is_rounded(layer)) use_rounded_rows(&product, &layer->rounded_deltas, first);
        multiply(&product);
    }
}
