/* Kernel values in two passes, for rows of any kind: products first, then their function. */

FM_INLINE void read_dense(const fm_kernel *kernel, const fm_kernel_rows *data, size_t row,
                          real *to) {
    const size_t n_pairs = fm_ceil_div(data->X.n_cols, 2);
    if (fm_is_quantised(kernel, DTYPE))
        memcpy(to, data->quantised + 2 * row * n_pairs, 2 * n_pairs * sizeof(int16_t));
    else copy_shifted(&data->X, row, data->shift, kernel->scale, to);
}

/* Packs the panel of dense sources that starts at source `first`. */
static void pack_dense(fm_pack *pack, size_t first, void *scratch) {
    assert(pack->dtype == DTYPE && first % PANEL == 0 && first < pack->width);
    const size_t depth = fm_pack_depth(pack), n = FM_MIN(PANEL, pack->width - first);
    real *rows = scratch;
    for (size_t s = 0; s < n; s++) {
        if (first + s >= pack->count) memset(rows + s * depth, 0, depth * sizeof(real));
        else read_dense(pack->kernel, pack->data, (size_t)pack->rows[first + s], rows + s * depth);
    }
    transpose(rows, depth, (real *)pack->panels + first * depth, PANEL, n, depth);
}

static void quantise_rows(const fm_kernel *kernel, const fm_kernel_rows *data, size_t first,
                          size_t end) {
    assert(data->quantised && end <= data->X.n_rows);
    const size_t width = fm_round_up(data->X.n_cols, 2);
    for (size_t row = first; row < end; row++)
        copy_quantised(&data->X, row, data->shift, kernel->scale / fm_quantum(data->norms[row]),
                       data->quantised + row * width);
}

static void dequantise(const fm_kernel_block *block) {
    const real *quanta = (const void *)block->pack->quanta;
    for (size_t t = 0; t < block->n_rows; t++) {
        real *values = (real *)block->values + t * block->stride;
        const real quantum = (real)fm_quantum(block->targets->norms[block->rows[t]]);
        for (size_t s = 0; s < block->pack->width; s += LANES)
            store(values + s, __builtin_convertvector((mask)load(values + s), vec) * quantum *
                                  load(quanta + s));
    }
}

static void dense_products(const fm_kernel_block *block) {
    const fm_pack *pack = block->pack;
    const size_t depth = fm_pack_depth(pack);
    const bool quantised = fm_is_quantised(pack->kernel, DTYPE);
    real *rows = block->scratch.rows;
    const fm_matrix stored = quantised ? (fm_matrix){.n_rows = block->targets->X.n_rows,
                                                     .n_cols = depth,
                                                     .values = block->targets->quantised}
                                       : block->targets->X;
    for (size_t t = 0; t < block->n_rows; t++) {
        if (t + 2 < block->n_rows) fm_prefetch_row(&stored, (size_t)block->rows[t + 2]);
        read_dense(pack->kernel, block->targets, (size_t)block->rows[t], rows + t * depth);
    }
    multiply(&(fm_product){
        .n_rows = block->n_rows,
        .n_cols = pack->width,
        .depth = depth,
        .a = rows,
        .a_row_stride = depth,
        .a_depth_stride = 1,
        .b = pack->panels,
        .b_depth_stride = PANEL,
        .b_panel_stride = PANEL * depth,
        .out = block->values,
        .out_stride = block->stride,
        .term = quantised                                ? FM_SHORT_PAIRS
                : pack->kernel->metric == FM_L1_DISTANCE ? FM_DISTANCES
                                                         : FM_PRODUCTS,
    });
    if (quantised) dequantise(block);
}

/* A target's entries in the scratch: those with a slot first, those with a list last. */
typedef struct {
    size_t start, slots_end, lists_start, end;
} sorted_entries;

#define LOOKUPS 256

FM_INLINE sorted_entries sort_entries(const fm_kernel_block *block, size_t t, size_t start,
                                      const fm_dtype dtype) {
    fm_row row = fm_row_of(&block->targets->X, (size_t)block->rows[t]);
    const int32_t *place_of = block->pack->places;
    const double scale = block->pack->kernel->scale;
    int32_t *places = block->scratch.places;
    real *values = block->scratch.rows;
    size_t front = start, back = start + row.count;
    for (size_t first = 0; first < row.count; first += LOOKUPS) {
        const size_t count = FM_MIN(LOOKUPS, row.count - first);
        /* Looked up first, so that the cache misses overlap. */
        int32_t found[LOOKUPS];
        for (size_t e = 0; e < count; e++) found[e] = place_of[row.columns[first + e]];
        /* Writes to both ends and keeps the one that applies: a branch would be mispredicted. */
        for (size_t e = 0; e < count; e++) {
            real value = (real)(fm_get(row.values, dtype, first + e) * scale);
            places[front] = found[e] - 1, values[front] = value;
            front += found[e] > 0;
            if (front == back) break;
            places[back - 1] = ~found[e], values[back - 1] = value;
            back -= found[e] < 0;
        }
    }
    return (sorted_entries){start, front, back, start + row.count};
}

FM_INLINE void sparse_products(const fm_kernel_block *block, const bool overlaps) {
    const fm_pack *pack = block->pack;
    const int32_t *places = block->scratch.places;
    const real *values = block->scratch.rows;
    sorted_entries entries[FM_MAX_BLOCK_ROWS];
    for (size_t t = 0, start = 0; t < block->n_rows; start = entries[t++].end) {
        if (t + 2 < block->n_rows) fm_prefetch_row(&block->targets->X, (size_t)block->rows[t + 2]);
        entries[t] = block->targets->X.dtype == FM_FLOAT32
                         ? sort_entries(block, t, start, FM_FLOAT32)
                         : sort_entries(block, t, start, FM_FLOAT64);
    }
    for (size_t s = 0; s < pack->width; s += STRIP) {
        const real *strip = (const real *)pack->panels + s * pack->n_slots;
        for (size_t t = 0; t < block->n_rows; t++) {
            size_t start = entries[t].start;
            vec sums[STRIP_VECTORS] = {{0}};
            sparse_strip(sums, entries[t].slots_end - start, places + start, values + start, strip,
                         STRIP, PANEL, STRIP_VECTORS, overlaps);
            real *out = (real *)block->values + t * block->stride + s;
            UNROLL for (int v = 0; v < STRIP_VECTORS; v++) store(out + v * LANES, sums[v]);
        }
    }
    const int32_t *sources = pack->list_sources;
    const real *source_values = pack->list_values;
    for (size_t t = 0; t < block->n_rows; t++) {
        real *out = (real *)block->values + t * block->stride;
        for (size_t e = entries[t].lists_start; e < entries[t].end; e++) {
            const real x = values[e];
            for (int32_t at = places[e]; sources[at] >= 0; at++)
                out[sources[at]] += overlaps ? overlap(splat(x), splat(source_values[at]))[0]
                                             : x * source_values[at];
        }
    }
}

static void looked_up_products(const fm_kernel_block *block) {
    const fm_pack *pack = block->pack;
    const fm_matrix X = block->targets->X;
    real *out = block->values;
    if (block->targets == pack->data) {
        /* A training matrix is symmetric, and along a source's row the targets are neighbours. */
        for (size_t s = 0; s < pack->count; s++) {
            const void *row = fm_row_of(&X, (size_t)pack->rows[s]).values;
            for (size_t t = 0; t < block->n_rows; t++)
                out[t * block->stride + s] = (real)fm_get(row, X.dtype, (size_t)block->rows[t]);
        }
    } else {
        for (size_t t = 0; t < block->n_rows; t++) {
            const void *row = fm_row_of(&X, (size_t)block->rows[t]).values;
            for (size_t s = 0; s < pack->count; s++)
                out[t * block->stride + s] = (real)fm_get(row, X.dtype, (size_t)pack->rows[s]);
        }
    }
    for (size_t t = 0; t < block->n_rows; t++)
        for (size_t s = pack->count; s < pack->width; s++) out[t * block->stride + s] = 0;
}

/* argument[s] = factor * product[s] + offset + source_offsets[s]. */
typedef struct {
    real factor, offset;
    const real *source_offsets;
} argument_form;

static const real no_offsets[FM_MAX_PACK];

/* Turns a far target's products into arguments, recomputing those that could matter. */
static __attribute__((noinline)) void refine_far_row(const fm_kernel_block *block, size_t row,
                                                     argument_form form, real *values) {
    const fm_pack *pack = block->pack;
    const fm_matrix *X = &block->targets->X, *sources = &pack->data->X;
    const double rounding = fm_is_quantised(pack->kernel, DTYPE) ? 1e-3 : 256 * EPSILON;
    /* A source that is not negligible has about the target's norm. */
    const real negligible = (real)(-BY_DTYPE(30, 60) - rounding * block->targets->norms[row]);
    for (size_t s = 0; s < pack->width; s += LANES) {
        vec arguments =
            form.factor * load(values + s) + (form.offset + load(form.source_offsets + s));
        store(values + s, vec_min(splat(0), arguments));
        if (max_lane(keep_where(~(arguments < negligible), splat(1))) == 0) continue;
        for (size_t at = s; at < FM_MIN(s + LANES, pack->width); at++) {
            if (values[at] < negligible) continue;
            values[at] = at >= pack->count
                             ? 0
                             : (real)-fm_exact_distance(pack->kernel, fm_row_of(X, row), X->dtype,
                                                        fm_row_of(sources, (size_t)pack->rows[at]),
                                                        sources->dtype);
        }
    }
}

FM_INLINE argument_form form_of_target(const fm_kernel_block *block, size_t row, real *values) {
    const fm_kernel *kernel = block->pack->kernel;
    if (kernel->metric == FM_DOT || kernel->metric == FM_LOOKUP)
        return (argument_form){1, (real)kernel->coef0, no_offsets};
    const double norm = block->targets->norms[row];
    argument_form form = {2, (real)-norm, block->pack->offsets};
    if (kernel->metric == FM_L1_DISTANCE && !fm_is_sparse(&block->targets->X))
        form = (argument_form){-1, 0, no_offsets};
    if (norm <= fm_far_norm(DTYPE)) return form;
    refine_far_row(block, row, form, values);
    return (argument_form){1, 0, no_offsets};
}

FM_INLINE vec apply_to_vectors(const fm_pack *pack, argument_form form, real *values, size_t first,
                               const fm_function function, const bool summing,
                               const int n_vectors) {
    vec results[4], sum = {0};
    UNROLL for (int v = 0; v < n_vectors; v++) {
        size_t at = first + v * LANES;
        results[v] =
            form.factor * load(values + at) + (form.offset + load(form.source_offsets + at));
    }
    kernel_function(function, results, n_vectors, pack->kernel->degree);
    UNROLL for (int v = 0; v < n_vectors; v++) {
        size_t at = first + v * LANES;
        if (!summing) store(values + at, results[v]);
        else if (v == 0) sum = results[v] * load((const real *)pack->weights + at);
        else sum += results[v] * load((const real *)pack->weights + at);
    }
    return sum;
}

FM_INLINE void apply_function(const fm_kernel_block *block, const bool summing,
                              const fm_function function) {
    const fm_pack *pack = block->pack;
    for (size_t t = 0; t < block->n_rows; t++) {
        real *values = (real *)block->values + t * block->stride;
        const argument_form form = form_of_target(block, (size_t)block->rows[t], values);
        vec sum = {0};
        size_t s = 0;
        for (size_t width = pack->width; s + 4 * LANES <= width; s += 4 * LANES)
            sum += apply_to_vectors(pack, form, values, s, function, summing, 4);
        if (s < pack->width) sum += apply_to_vectors(pack, form, values, s, function, summing, 2);
        if (summing) block->sums[t] = sum_lanes(sum);
    }
}

static __attribute__((noinline)) void products_then_function(const fm_kernel_block *block) {
    const fm_kernel *kernel = block->pack->kernel;
    if (kernel->metric == FM_LOOKUP) looked_up_products(block);
    else if (!fm_is_sparse(&block->targets->X)) dense_products(block);
    else if (kernel->metric == FM_L1_DISTANCE) sparse_products(block, true);
    else sparse_products(block, false);
    if (block->sums) {
        WITH_CONSTANT_FUNCTION(kernel->function, apply_function, block, true)
    } else {
        WITH_CONSTANT_FUNCTION(kernel->function, apply_function, block, false)
    }
}
