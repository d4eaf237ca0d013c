/* The forward and backward passes of a block of rows. */

/* ReLU without dropout needs no pass of its own: it is the tile's last step, both ways. */
FM_INLINE bool is_fused(const fm_network *network, const fm_batch *batch) {
    return network->activation == FM_RELU && batch->dropout == 0;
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

FM_INLINE void sparse_forward_strip(const fm_layer *layer, const real *weights, fm_row row,
                                    real *out, bool rectify, const int n_vectors) {
    vec sums[STRIP_VECTORS];
    UNROLL for (int v = 0; v < n_vectors; v++) sums[v] =
        load(weights + v / TILE_VECTORS * layer->panel_stride + layer->fan_in * PANEL +
             v % TILE_VECTORS * LANES);
    sparse_strip(sums, row.count, row.columns, row.values, weights, PANEL, layer->panel_stride,
                 n_vectors, false);
    UNROLL for (int v = 0; v < n_vectors; v++)
        store(out + v * LANES, rectify ? vec_max(splat(0), sums[v]) : sums[v]);
}

static void sparse_forward(const fm_layer *layer, const real *weights, const fm_batch *batch,
                           size_t first, size_t end, bool rectify) {
    for (size_t j = 0, width; j < layer->fan_out; j += width) {
        width = j + STRIP - PANEL < layer->fan_out ? STRIP : PANEL;
        const real *panels = weights + j / PANEL * layer->panel_stride;
        for (size_t i = first; i < end; i++) {
            fm_row row = fm_row_of(batch->X, (size_t)batch->rows[i]);
            real *out = (real *)layer->outputs + i * layer->stride + j;
            if (width == STRIP)
                sparse_forward_strip(layer, panels, row, out, rectify, STRIP_VECTORS);
            else sparse_forward_strip(layer, panels, row, out, rectify, TILE_VECTORS);
        }
    }
}

static void gather_inputs(const fm_layer *layer, const fm_batch *batch, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        if (i + PREFETCH_ROWS < end)
            fm_prefetch_row(batch->X, (size_t)batch->rows[i + PREFETCH_ROWS]);
        memcpy((real *)layer->inputs + i * layer->input_stride,
               fm_row_of(batch->X, (size_t)batch->rows[i]).values, layer->fan_in * sizeof(real));
    }
}

static void network_forward(const fm_network *network, const fm_batch *batch, size_t first,
                            size_t end) {
    uint64_t seed = batch->dropout_seed;
    for (size_t l = 0; l < network->n_layers; l++) {
        const fm_layer *layer = &network->layers[l];
        const real *weights = (const real *)network->parameters + layer->offset;
        const bool is_hidden = l + 1 < network->n_layers,
                   rectify = is_hidden && is_fused(network, batch);
        if (l == 0 && fm_is_sparse(batch->X)) {
            sparse_forward(layer, weights, batch, first, end, rectify);
        } else {
            if (l == 0) gather_inputs(layer, batch, first, end);
            multiply(&(fm_product){
                .n_rows = end - first,
                .n_cols = layer->fan_out,
                .depth = layer->fan_in,
                .a = (const real *)layer->inputs + first * layer->input_stride,
                .a_row_stride = layer->input_stride,
                .a_depth_stride = 1,
                .b = weights,
                .b_depth_stride = PANEL,
                .b_panel_stride = layer->panel_stride,
                .out = (real *)layer->outputs + first * layer->stride,
                .out_stride = layer->stride,
                .first_step = FM_FROM_BIAS,
                .last_step = rectify ? FM_STORE_POSITIVE : FM_STORE,
            });
        }
        if (!is_hidden || rectify) continue;
#define ACTIVATE(name)                                                                             \
    case name: activate_rows(layer, batch, (uint32_t)fm_random(&seed), first, end, name); break;
        switch (network->activation) { EACH_ACTIVATION(ACTIVATE) }
#undef ACTIVATE
    }
}

/* deltas before = (deltas W') * the slope of the activation. */
static void network_backward(const fm_network *network, const fm_batch *batch, size_t first,
                             size_t end) {
    const bool fused = is_fused(network, batch);
    for (const fm_layer *layer = &network->layers[network->n_layers - 1]; layer > network->layers;
         layer--) {
        const fm_layer *before = layer - 1;
        multiply(&(fm_product){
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
        });
    }
}
