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
        multiply(&product);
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
        sum_rows(deltas, layer->stride, product.depth, gradient + (weights_end - first) * PANEL);
}

static void add_stored(const fm_update *update, size_t offset, size_t count, bool to_existing,
                       real *gradient) {
    for (size_t k = 0; k < update->n_stored; k++) {
        const real *stored = (const real *)update->stored[k] + offset;
        for (size_t at = 0; at < count; at += LANES)
            store(gradient + at,
                  k || to_existing ? load(gradient + at) + load(stored + at) : load(stored + at));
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

static void refresh_transposed(const fm_layer *layer, const real *panel, size_t first, size_t end,
                               size_t col) {
    for (size_t i = first, n_rows; i < end; i += n_rows) {
        n_rows = FM_MIN(end - i, PANEL - i % PANEL);
        real *to =
            (real *)layer->transposed + (i / PANEL * layer->fan_out + col) * PANEL + i % PANEL;
        transpose(panel + i * PANEL, PANEL, to, PANEL, n_rows, FM_MIN(PANEL, layer->fan_out - col));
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
    double squares = 0;
    for (size_t first = block->first; first < block->end; first += FM_UPDATE_ROWS) {
        for (size_t col = block->first_col; col < block->end_col; col += PANEL) {
            const size_t panel = layer->offset + col / PANEL * layer->panel_stride;
            const size_t end = FM_MIN(block->end, first + FM_UPDATE_ROWS),
                         n_cols = layer->fan_out - col;
            const size_t n_weights = FM_MIN(end, layer->fan_in) - first;
            /* Another core has just read these weights, so their lines are claimed early. */
            for (size_t at = first * PANEL; has_rows && at < end * PANEL; at += 64 / sizeof(real))
                prefetch_to_write(parameters + panel + at);
            if (has_rows) panel_gradient(layer, batch, update, first, end, col, gradient);
            if (update->n_stored)
                add_stored(update, panel + first * PANEL, (end - first) * PANEL, has_rows,
                           gradient);
            squares += sum_lanes(step_panel(update, parameters, gradient, panel + first * PANEL,
                                            n_weights, n_cols, (real)update->penalty));
            if (end > layer->fan_in)
                step_panel(update, parameters, gradient + n_weights * PANEL,
                           panel + layer->fan_in * PANEL, 1, n_cols, 0);
            if (layer->transposed && update->optimiser != FM_GRADIENT_ONLY)
                refresh_transposed(layer, parameters + panel, first, first + n_weights, col);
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
