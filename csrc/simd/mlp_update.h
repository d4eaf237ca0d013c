/* The gradient of a block of weights, used by the optimiser while it is still in the cache. */

/* Of one panel. Several rows at a time, because one sum alone waits on its own latency. */
static void sum_rows(const real *rows, size_t stride, size_t n_rows, real *out) {
    vec sums[3][TILE_VECTORS] = {{{0}}};
    for (size_t i = 0; i < n_rows; i += 3)
        UNROLL for (size_t r = 0; r < 3; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) if (i + r < n_rows) sums[r][v] +=
            load(rows + (i + r) * stride + v * LANES);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        store(out + v * LANES, sums[0][v] + sums[1][v] + sums[2][v]);
}

/* The transposed product, deltas' inputs, whose one row is then spread down the panel. */
static void lone_unit_gradient(const fm_product *p) {
    for (size_t i = 0; i < p->n_rows; i += PANEL) {
        _Alignas(64) real sums[PANEL];
        const size_t count = FM_MIN(PANEL, p->n_rows - i);
        multiply(&(fm_product){
            .n_rows = 1,
            .n_cols = count,
            .depth = p->depth,
            .a = p->b,
            .a_depth_stride = p->b_depth_stride,
            .b = (const real *)p->a + i,
            .b_depth_stride = p->a_depth_stride,
            .out = sums,
        });
        for (size_t k = 0; k < count; k++) store((real *)p->out + (i + k) * PANEL, (vec){sums[k]});
    }
}

/* gradient (end - first, PANEL) = inputs[:, first:end]' deltas[:, one panel]. The biases' input
 * is 1. */
static void panel_gradient(const fm_layer *layer, const fm_batch *batch, const fm_update *update,
                           size_t first, size_t end, size_t col, real *gradient) {
    const size_t weights_end = FM_MIN(end, layer->fan_in);
    const real *deltas = (const real *)layer->deltas + update->first_row * layer->stride + col;
    fm_product product = {
        .n_cols = FM_MIN(PANEL, layer->fan_out - col),
        .depth = update->end_row - update->first_row,
        .b = deltas,
        .b_depth_stride = layer->stride,
        .out = gradient,
        .out_stride = PANEL,
    };
    if (layer->inputs) {
        product.n_rows = weights_end - first;
        product.a = (const real *)layer->inputs + update->first_row * layer->input_stride + first;
        product.a_row_stride = 1, product.a_depth_stride = layer->input_stride;
        if (is_rounded(layer)) use_rounded_columns(&product, layer, update->first_row, first, col);
        if (lone_unit_weights(layer)) lone_unit_gradient(&product);
        else multiply(&product);
    } else {
        for (size_t i = first; i < weights_end; i++) {
            size_t start = (size_t)batch->column_starts[i],
                   count = (size_t)batch->column_starts[i + 1] - start;
            vec sums[TILE_VECTORS] = {{0}};
            sparse_strip(sums, count, batch->column_rows + start,
                         (const real *)batch->column_values + start, deltas, layer->stride, 0,
                         TILE_VECTORS, false);
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                store(gradient + (i - first) * PANEL + v * LANES, sums[v]);
        }
    }
    if (end > weights_end)
        sum_rows(deltas, layer->stride, update->end_row - update->first_row,
                 gradient + (weights_end - first) * PANEL);
}

static void add_stored(const fm_update *update, size_t offset, size_t n_rows, size_t n_cols,
                       bool to_existing, real *gradient) {
    for (size_t k = 0; k < update->n_stored; k++) {
        const real *stored = (const real *)update->stored[k] + offset;
        for (size_t row = 0; row < n_rows * PANEL; row += PANEL)
            UNROLL for (size_t v = 0; v < TILE_VECTORS; v++) {
                const size_t at = row + v * LANES;
                if (v * LANES >= n_cols) break;
                store(gradient + at, k || to_existing ? load(gradient + at) + load(stored + at)
                                                      : load(stored + at));
            }
    }
}

/* Steps n_rows rows of a panel, from `offset` in the packed vectors. Returns their old squares. */
FM_INLINE vec step_rows(const fm_update *update, real *parameters, const real *gradients,
                        size_t offset, size_t n_rows, size_t n_cols, real penalty,
                        const fm_optimiser optimiser) {
    real *out = update->gradient, *first_moments = update->first_moments,
         *second_moments = update->second_moments;
    const real rate = (real)update->rate, epsilon = (real)FM_MAX(update->epsilon, FLT_MIN);
    const real keep = (real)update->momentum, take = (real)(1 - update->momentum);
    const real keep_second = (real)update->second_momentum,
               take_second = (real)(1 - update->second_momentum);
    vec squares[TILE_VECTORS] = {{0}};
    for (size_t row = 0; row < n_rows * PANEL; row += PANEL) {
        UNROLL for (size_t v = 0; v < TILE_VECTORS; v++) {
            if (v * LANES >= n_cols) break;
            const size_t at = offset + row + v * LANES;
            vec weights = load(parameters + at),
                gradient = load(gradients + row + v * LANES) + penalty * weights;
            squares[v] += weights * weights;
            if (optimiser == FM_GRADIENT_ONLY) {
                store(out + at, gradient);
            } else if (optimiser == FM_ADAM) {
                vec mean = keep * load(first_moments + at) + take * gradient;
                vec square =
                    keep_second * load(second_moments + at) + take_second * gradient * gradient;
                store(first_moments + at, mean);
                store(second_moments + at, square);
                store(parameters + at, weights - rate * mean / (vec_sqrt(square) + epsilon));
            } else {
                vec velocity = keep * load(first_moments + at) - rate * gradient;
                store(first_moments + at, velocity);
                store(parameters + at,
                      weights + (optimiser == FM_NESTEROV ? keep * velocity - rate * gradient
                                                          : velocity));
            }
        }
    }
    UNROLL for (int v = 1; v < TILE_VECTORS; v++) squares[0] += squares[v];
    return squares[0];
}

static vec step_panel(const fm_update *update, real *parameters, const real *gradients,
                      size_t offset, size_t n_rows, size_t n_cols, real penalty) {
#define STEP(name) step_rows(update, parameters, gradients, offset, n_rows, n_cols, penalty, name)
    switch (update->optimiser) {
    case FM_SGD: return STEP(FM_SGD);
    case FM_NESTEROV: return STEP(FM_NESTEROV);
    case FM_ADAM: return STEP(FM_ADAM);
    default: return STEP(FM_GRADIENT_ONLY);
    }
#undef STEP
}

/* Brings the copies of rows [first, end) of the panel at `col` up to date with its weights. */
static void refresh_copies(const fm_layer *layer, const real *panel, size_t first, size_t end,
                           size_t col) {
    assert(end - first <= FM_UPDATE_ROWS);
    _Alignas(64) real runs[HAS_FEATURES ? FM_UPDATE_ROWS * PANEL : 1];
    const real *from = panel + first * PANEL;
    const size_t n_together = is_rounded(layer) ? 2 : 1;
    if (is_rounded(layer)) {
        real *pairs = (real *)layer->rounded_weights + col / PANEL * layer->panel_stride;
        round_weights(from, end - first, pairs + first / 2 * PANEL,
                      layer->transposed ? runs : NULL);
        from = runs;
    }
    const size_t n_cols = fm_ceil_div(FM_MIN(PANEL, layer->fan_out - col), n_together);
    for (size_t i = first, n_rows; layer->transposed && i < end; i += n_rows) {
        n_rows = FM_MIN(end - i, PANEL - i % PANEL);
        real *to = (real *)layer->transposed + i / PANEL * layer->fan_out * PANEL;
        transpose(from + (i - first) * PANEL, PANEL, to + col / n_together * PANEL + i % PANEL,
                  PANEL, n_rows, n_cols);
    }
}

/* The same for a whole layer, whose parameters have been written. */
static void network_refresh(const fm_layer *layer, const void *parameters) {
    const real *panel = (const real *)parameters + layer->offset;
    for (size_t col = 0; col < layer->fan_out; col += PANEL, panel += layer->panel_stride)
        for (size_t i = 0; i < layer->fan_in; i += FM_UPDATE_ROWS)
            refresh_copies(layer, panel, i, FM_MIN(layer->fan_in, i + FM_UPDATE_ROWS), col);
}

/* The moments of a large layer come from beyond the core's own caches. They are fetched a few rows
 * at a time between the gradient's products, which hides the wait. */
#define FETCH_ROWS FM_TILE_ROWS
#define LARGE_BYTES (1 << 20)

FM_INLINE bool is_large(const fm_layer *layer) {
    return layer->inputs && layer->fan_out > 1 &&
           layer->fan_in * layer->fan_out * sizeof(real) > LARGE_BYTES;
}

FM_INLINE void prefetch_step(const fm_layer *layer, const fm_update *update, const real *parameters,
                             size_t first, size_t count) {
    const real *moments[] = {update->first_moments, update->second_moments};
    for (size_t at = first; at < first + count; at += 64 / sizeof(real)) {
        /* Another core has just read these weights, so their lines are claimed early. */
        prefetch_to_write(parameters + at);
        UNROLL for (int k = 0; k < 2; k++) if (is_large(layer) && moments[k])
            __builtin_prefetch(moments[k] + at, 0, 2);
    }
}

/* Returns the sum of the squares of the block's weights, biases apart, before the step. */
static double network_update(const fm_network *network, const fm_batch *batch,
                             const fm_update *update, const fm_weight_block *block) {
    assert(block->layer < network->n_layers &&
           block->end <= network->layers[block->layer].fan_in + 1);
    assert(update->end_row <= batch->n_rows && update->n_stored <= FM_MAX_SHARDS + 1);
    const fm_layer *layer = &network->layers[block->layer];
    real *parameters = network->parameters;
    _Alignas(64) real gradient[FM_UPDATE_ROWS * PANEL];
    const bool has_rows = update->first_row < update->end_row;
    const size_t run_rows = is_large(layer) ? FETCH_ROWS : FM_UPDATE_ROWS;
    double squares = 0;
    for (size_t first = block->first; first < block->end; first += FM_UPDATE_ROWS) {
        for (size_t col = block->first_col; col < block->end_col; col += PANEL) {
            const size_t panel = layer->offset + col / PANEL * layer->panel_stride;
            const size_t end = FM_MIN(block->end, first + FM_UPDATE_ROWS),
                         n_cols = layer->fan_out - col;
            const size_t n_weights = FM_MIN(end, layer->fan_in) - first;
            for (size_t i = first; has_rows && i < end; i += run_rows) {
                const size_t run_end = FM_MIN(end, i + run_rows);
                prefetch_step(layer, update, parameters, panel + i * PANEL, (run_end - i) * PANEL);
                panel_gradient(layer, batch, update, i, run_end, col,
                               gradient + (i - first) * PANEL);
            }
            if (update->n_stored)
                add_stored(update, panel + first * PANEL, end - first, n_cols, has_rows, gradient);
            squares += sum_lanes(step_panel(update, parameters, gradient, panel + first * PANEL,
                                            n_weights, n_cols, (real)update->penalty));
            if (end > layer->fan_in)
                step_panel(update, parameters, gradient + n_weights * PANEL,
                           panel + layer->fan_in * PANEL, 1, n_cols, 0);
            if (update->optimiser != FM_GRADIENT_ONLY)
                refresh_copies(layer, parameters + panel, first, first + n_weights, col);
        }
    }
    return squares;
}

/* Stores the block's plain gradient over the update's rows. */
static void network_gradient(const fm_network *network, const fm_batch *batch,
                             const fm_update *update, const fm_weight_block *block) {
    const fm_layer *layer = &network->layers[block->layer];
    real *gradient = (real *)update->gradient + layer->offset + block->first * PANEL;
    for (size_t col = block->first_col; col < block->end_col; col += PANEL)
        panel_gradient(layer, batch, update, block->first, block->end, col,
                       gradient + col / PANEL * layer->panel_stride);
}
