/* Lays out a network's memory and moves parameters in and out of it. */
#include "trainer.h"

#include <string.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"

/* Beyond this many rows a batch's buffers would only push the weights out of the cache. */
#define MAX_CAPACITY 384
/* In prediction no sum crosses the rows, so there a part may have this many for each thread. */
#define PREDICTING_ROWS 192
/* Multiply-adds of a forward pass over one part, which has to stay a short step. */
#define MAX_PART_COST 400000000
#define SHARD_ROWS 108
#define MAX_BLOCKS_PER_LAYER 128
/* Multiply-adds of a block's gradient: enough to outweigh handing it to another core. */
#define MIN_BLOCK_COST 100000
/* Packing a dense layer is repaid by more rows than this. */
#define MAX_BORROWING_ROWS 128
#define COPY_ROWS 64
#define PARALLEL_COPY_VALUES 200000

/* An odd number of cache lines, so that a column's values spread over the cache's sets. */
static size_t spread(size_t count, fm_dtype dtype) {
    size_t line = 64 / fm_size_of(dtype);
    return fm_round_up(count, line) | line;
}

/* Rows in bfloat16 take half the room, and half the time. */
static size_t values_per_element(const fm_trainer *t) { return t->network.is_bfloat16 ? 2 : 1; }

/* Deltas are the gradient's B, which is read fastest in panels. */
static fm_rounded allocate_rounded(fm_trainer *t, size_t n_cols, bool is_in_panels,
                                   bool has_along) {
    const size_t panel = fm_simd_for(FM_FLOAT32)->panel_cols, n_pairs = fm_ceil_div(t->capacity, 2),
                 width = spread(fm_round_up(n_cols, panel), FM_FLOAT32),
                 along_stride = spread(fm_ceil_div(n_cols, 2), FM_FLOAT32);
    return (fm_rounded){
        .along = has_along ? fm_empty(&t->arena, 2 * n_pairs * along_stride, sizeof(float)) : NULL,
        .across = fm_empty(&t->arena, n_pairs * width, sizeof(float)),
        .along_stride = along_stride,
        .across_stride = is_in_panels ? panel : width,
        .panel_stride = is_in_panels ? n_pairs * panel : panel,
    };
}

void fm_allocate_buffers(fm_trainer *t, fm_layer *layers, size_t index, bool learns) {
    fm_layer *layer = &layers[index];
    const size_t size = fm_size_of(t->network.dtype);
    layer->outputs = fm_empty(&t->arena, t->capacity * layer->stride, size);
    if (index > 0) layer->inputs = layer[-1].outputs;
    else if (!t->is_sparse && learns)
        layer->inputs = fm_empty(&t->arena, t->capacity * layer->input_stride, size);
    if (!learns) return;
    layer->deltas = fm_zeros(&t->arena, t->capacity * layer->stride, size);
    layer->slopes = fm_empty(&t->arena, t->capacity * layer->stride, size);
    const size_t panel = fm_simd_for(t->network.dtype)->panel_cols;
    if (index > 0)
        layer->transposed =
            fm_zeros(&t->arena, fm_round_up(layer->fan_in, panel) * layer->fan_out, size);
    if (!t->network.is_bfloat16) return;
    layer->rounded_weights =
        fm_empty(&t->arena, fm_ceil_div(layer->fan_out, panel) * layer->panel_stride, size);
    layer->rounded_inputs = allocate_rounded(t, layer->fan_in, false, true);
    layer->rounded_deltas = allocate_rounded(t, layer->fan_out, true, index > 0);
}

static void cut_into_blocks(fm_trainer *t, size_t index) {
    const fm_layer *layer = &t->network.layers[index];
    const size_t n_rows = layer->fan_in + 1, n_cols = layer->fan_out;
    const size_t rows = fm_round_up(fm_ceil_div(n_rows, MAX_BLOCKS_PER_LAYER), FM_UPDATE_ROWS);
    const size_t most_across = MAX_BLOCKS_PER_LAYER / fm_ceil_div(n_rows, rows),
                 fewest_cols = MIN_BLOCK_COST / (t->capacity * FM_MIN(rows, n_rows));
    const size_t cols = fm_round_up(FM_MAX(fm_ceil_div(n_cols, most_across), fewest_cols),
                                    fm_simd_for(t->network.dtype)->panel_cols);
    for (size_t i = 0; i < n_rows; i += rows)
        for (size_t j = 0; j < n_cols; j += cols)
            t->blocks[t->n_blocks++] =
                (fm_weight_block){index, i, FM_MIN(n_rows, i + rows), j, FM_MIN(n_cols, j + cols)};
}

static void allocate_layer(fm_trainer *t, size_t index, bool learns) {
    fm_layer *layer = &t->network.layers[index];
    const fm_dtype dtype = t->network.dtype;
    const size_t panel = fm_simd_for(dtype)->panel_cols;
    layer->offset = t->n_packed;
    layer->panel_stride = (layer->fan_in + 1) * panel;
    t->n_packed += fm_ceil_div(layer->fan_out, panel) * layer->panel_stride;
    layer->stride = spread(fm_round_up(layer->fan_out, panel), dtype);
    layer->input_stride = index > 0 ? layer[-1].stride : spread(layer->fan_in, dtype);
    fm_allocate_buffers(t, t->network.layers, index, learns);
    if (learns && !t->arena.failed) cut_into_blocks(t, index);
}

static void allocate_shards(fm_trainer *t) {
    const size_t lanes = fm_simd_for(t->network.dtype)->lanes;
    size_t row_values = 0, n_weights = 0;
    for (size_t i = 0; i < t->network.n_layers; i++) {
        const fm_layer *layer = &t->network.layers[i];
        row_values += layer->fan_in + layer->fan_out;
        n_weights += (layer->fan_in + 1) * fm_round_up(layer->fan_out, lanes);
    }
    size_t n_shards = t->capacity > 2 * SHARD_ROWS ? FM_MAX_SHARDS : 2;
    if (n_shards * n_weights > t->capacity * row_values / values_per_element(t)) return;
    t->n_shards = n_shards;
    for (size_t i = 0; i < n_shards; i++)
        t->shard_gradients[i] = fm_zeros(&t->arena, t->n_packed, fm_size_of(t->network.dtype));
}

fm_trainer *fm_trainer_new(fm_network shape, const int64_t *sizes, size_t batch_size, bool sparse,
                           bool learns, size_t n_threads) {
    assert(shape.n_layers > 0 && batch_size > 0);
    assert(!shape.is_bfloat16 || (shape.dtype == FM_FLOAT32 && learns && !sparse));
    fm_arena arena = {0};
    fm_trainer *t = FM_NEW(&arena, fm_trainer, 1);
    if (!t) return NULL;
    *t = (fm_trainer){.arena = arena, .network = shape, .is_sparse = sparse};
    double row_cost = 1;
    for (size_t i = sparse; i < shape.n_layers; i++)
        row_cost += (double)sizes[i] * (double)sizes[i + 1];
    const size_t most = FM_MAX(MAX_CAPACITY, learns ? 0 : PREDICTING_ROWS * n_threads);
    size_t limit = values_per_element(t) *
                   (size_t)fm_clip(MAX_PART_COST / row_cost, FM_TILE_ROWS, (double)most);
    t->capacity = fm_ceil_div(batch_size, fm_ceil_div(batch_size, limit));
    t->network.layers = FM_NEW(&t->arena, fm_layer, shape.n_layers);
    t->row_losses = fm_empty(&t->arena, t->capacity, sizeof(double));
    if (learns) {
        t->blocks = fm_empty(&t->arena, shape.n_layers * MAX_BLOCKS_PER_LAYER, sizeof *t->blocks);
        t->block_squares =
            fm_empty(&t->arena, shape.n_layers * MAX_BLOCKS_PER_LAYER, sizeof(double));
    }
    for (size_t i = 0; i < shape.n_layers && !t->arena.failed; i++) {
        t->network.layers[i] =
            (fm_layer){.fan_in = (size_t)sizes[i], .fan_out = (size_t)sizes[i + 1]};
        allocate_layer(t, i, learns);
    }
    if (learns && !sparse && !t->arena.failed) allocate_shards(t);
    /* Not cleared unless it learns: borrowed layers never touch their part. */
    if (!learns)
        t->vectors[FM_PARAMETERS] = fm_empty(&t->arena, t->n_packed, fm_size_of(shape.dtype));
    t->network.parameters = fm_trainer_vector(t, FM_PARAMETERS);
    if (!t->arena.failed) return t;
    fm_trainer_free(t);
    return NULL;
}

void fm_trainer_free(fm_trainer *t) {
    if (t) fm_arena_free(&t->arena);
}

void *fm_trainer_vector(fm_trainer *t, fm_vector which) {
    if (!t->vectors[which])
        t->vectors[which] = fm_zeros(&t->arena, t->n_packed, fm_size_of(t->network.dtype));
    return t->vectors[which];
}

typedef struct {
    const fm_layer *layer;
    char *packed, *weights, *biases;
    size_t panel_bytes, size;
    bool inwards;
} layer_copy;

static void copy_rows(void *context, size_t task, void *scratch) {
    (void)scratch;
    const layer_copy c = *(layer_copy *)context;
    const size_t fan_in = c.layer->fan_in, row_bytes = c.layer->fan_out * c.size;
    const size_t end = FM_MIN(fan_in + 1, (task + 1) * COPY_ROWS);
    for (size_t at = 0; at < row_bytes; at += c.panel_bytes) {
        char *panel = c.packed + at / c.panel_bytes * c.layer->panel_stride * c.size;
        const size_t bytes = FM_MIN(c.panel_bytes, row_bytes - at);
        for (size_t i = task * COPY_ROWS; i < end; i++) {
            char *packed = panel + i * c.panel_bytes;
            char *plain = (i < fan_in ? c.weights + i * row_bytes : c.biases) + at;
            memcpy(c.inwards ? packed : plain, c.inwards ? plain : packed, bytes);
            if (c.inwards && bytes < c.panel_bytes)
                memset(packed + bytes, 0, c.panel_bytes - bytes);
        }
    }
}

bool fm_trainer_borrow(fm_trainer *t, size_t index, const void *weights, const void *biases) {
    assert(index < t->network.n_layers);
    fm_layer *layer = &t->network.layers[index];
    const bool is_worth_packing = (index > 0 || !t->is_sparse) && t->capacity > MAX_BORROWING_ROWS,
               is_too_narrow = layer->fan_out < fm_simd_for(t->network.dtype)->lanes,
               is_lone_unit = index > 0 && layer->fan_out == 1;
    if ((is_worth_packing || is_too_narrow) && !is_lone_unit) return false;
    layer->plain_weights = weights, layer->plain_biases = biases;
    return true;
}

bool fm_trainer_copy(fm_trainer *t, fm_vector which, size_t index, void *weights, void *biases,
                     bool inwards, size_t n_threads) {
    assert(index < t->network.n_layers);
    const fm_layer *layer = &t->network.layers[index];
    const fm_dtype dtype = t->network.dtype;
    const fm_simd *simd = fm_simd_for(dtype);
    const size_t panel = simd->panel_cols;
    void *vector = fm_trainer_vector(t, which);
    if (!vector) return false;
    const size_t size = fm_size_of(dtype);
    layer_copy job = {
        layer, fm_at(vector, dtype, layer->offset), weights, biases, panel * size, size, inwards};
    const bool is_large = layer->fan_in * layer->fan_out > PARALLEL_COPY_VALUES;
    fm_parallel_for(fm_ceil_div(layer->fan_in + 1, COPY_ROWS), is_large ? n_threads : 1, copy_rows,
                    &job);
    if (which == FM_PARAMETERS && inwards && layer->deltas) simd->network_refresh(layer, vector);
    return true;
}
