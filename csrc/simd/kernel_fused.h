/* Kernel values of dense rows in one pass: a tile's products never leave the registers. */

/* Targets, read for the tile. Their products with a source, plus both offsets, are the argument. */
typedef struct {
    size_t count, depth;
    const real *rows, *source_offsets;
    real offsets[FM_MAX_BLOCK_ROWS];
    real *values[FM_MAX_BLOCK_ROWS];
    vec sums[FM_MAX_BLOCK_ROWS];
} fused_targets;

FM_INLINE void fused_tile(const fm_kernel_block *block, fused_targets *targets, size_t t, size_t s,
                          const int n_rows, const int n_vectors, const bool summing,
                          const fm_function function) {
    const fm_pack *pack = block->pack;
    const size_t depth = targets->depth;
    vec values[FM_TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < n_rows; r++) UNROLL for (int v = 0; v < n_vectors; v++)
        values[r][v] = load(targets->source_offsets + s + v * LANES) + targets->offsets[t + r];
    add_terms(values, targets->rows + t * depth, depth, 1, (const real *)pack->panels + s * depth,
              PANEL, depth, n_rows, n_vectors, FM_PRODUCTS);
    const real *weights = (const real *)pack->weights + s;
    const int rows_at_once = FM_MIN(n_rows, MAX_IN_STEP / n_vectors);
    /* Rows that must wait go to memory, or the compiler spills the function's own steps. */
    volatile vec waiting[FM_TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = rows_at_once; r < n_rows; r++) UNROLL for (int v = 0; v < n_vectors; v++)
        waiting[r][v] = values[r][v];
    UNROLL for (int first = 0; first < n_rows; first += rows_at_once) {
        vec results[MAX_IN_STEP];
        UNROLL for (int i = 0; i < rows_at_once * n_vectors; i++) results[i] =
            first ? waiting[first + i / n_vectors][i % n_vectors]
                  : values[i / n_vectors][i % n_vectors];
        kernel_function(function, results, rows_at_once * n_vectors, pack->kernel->degree);
        UNROLL for (int i = 0; i < rows_at_once * n_vectors; i++) {
            const size_t row = t + first + i / n_vectors, at = i % n_vectors * LANES;
            if (summing)
                targets->sums[row] =
                    multiply_add(results[i], load(weights + at), targets->sums[row]);
            else store(targets->values[row] + s + at, results[i]);
        }
    }
}

FM_INLINE void fused_panel(const fm_kernel_block *block, fused_targets *targets, size_t s,
                           const int n_vectors, const bool summing, const fm_function function) {
    size_t t = 0;
    for (; t + FM_TILE_ROWS <= targets->count; t += FM_TILE_ROWS)
        fused_tile(block, targets, t, s, FM_TILE_ROWS, n_vectors, summing, function);
    for (; t < targets->count; t++)
        fused_tile(block, targets, t, s, 1, n_vectors, summing, function);
}

FM_INLINE void fused_panels(const fm_kernel_block *block, fused_targets *targets,
                            const bool summing, const fm_function function) {
    size_t s = 0;
    for (size_t width = block->pack->width; s + PANEL <= width; s += PANEL)
        fused_panel(block, targets, s, TILE_VECTORS, summing, function);
    if (TILE_VECTORS > 2 && s < block->pack->width)
        fused_panel(block, targets, s, 2, summing, function);
}

static void far_target(const fm_kernel_block *block, size_t t) {
    fm_kernel_block single = *block;
    single.rows += t, single.n_rows = 1;
    single.values = (real *)block->values + t * block->stride;
    if (single.sums) single.sums += t;
    products_then_function(&single);
}

static void fused_block(const fm_kernel_block *block) {
    const fm_kernel *kernel = block->pack->kernel;
    const fm_kernel_rows *data = block->targets;
    const bool is_distance = kernel->metric == FM_SQUARED_DISTANCE;
    fused_targets targets;
    size_t count = 0, places[FM_MAX_BLOCK_ROWS];
    for (size_t t = 0; t < block->n_rows; t++) {
        fm_prefetch_row(&data->X, (size_t)block->rows[t]);
        if (is_distance && data->norms[block->rows[t]] > fm_far_norm(DTYPE)) far_target(block, t);
        else places[count++] = t;
    }
    real *rows = block->scratch.rows;
    for (size_t t = 0; t < count; t++) {
        const size_t row = (size_t)block->rows[places[t]];
        copy_shifted(&data->X, row, data->shift, (is_distance ? 2 : 1) * kernel->scale,
                     rows + t * data->X.n_cols);
        targets.offsets[t] = (real)(is_distance ? -data->norms[row] : kernel->coef0);
        targets.sums[t] = splat(0);
        targets.values[t] = (real *)block->values + places[t] * block->stride;
    }
    targets.count = count, targets.rows = rows, targets.depth = data->X.n_cols;
    targets.source_offsets = is_distance ? block->pack->offsets : no_offsets;
    if (block->sums) {
        WITH_CONSTANT_FUNCTION(kernel->function, fused_panels, block, &targets, true)
    } else {
        WITH_CONSTANT_FUNCTION(kernel->function, fused_panels, block, &targets, false)
    }
    for (size_t t = 0; t < count && block->sums; t++)
        block->sums[places[t]] = sum_lanes(targets.sums[t]);
}

static void kernel_block(const fm_kernel_block *block) {
    assert(block->pack->dtype == DTYPE && block->pack->width % (2 * LANES) == 0);
    assert(block->n_rows <= FM_MAX_BLOCK_ROWS && block->stride >= block->pack->width);
    assert(!block->sums || block->pack->n_folds == 1);
    assert(fm_is_sparse(&block->targets->X) == fm_is_sparse(&block->pack->data->X));
    const fm_kernel *kernel = block->pack->kernel;
    const bool has_products = kernel->metric == FM_DOT || kernel->metric == FM_SQUARED_DISTANCE;
    if (has_products && !fm_is_sparse(&block->targets->X) && !fm_is_quantised(kernel, DTYPE))
        fused_block(block);
    else products_then_function(block);
}
