/* Cells of rows that lie close together, and bounds on the kernel between them. */
#include "cells.h"

#include <math.h>
#include <string.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"

#define TASK_ROWS 1024
/* Many times the rounding of a coordinate. */
#define WIDENING 1e-6
/* Larger coordinates and distances would overflow or underflow in float32. */
#define MAX_COORDINATE 1e15
#define MAX_DISTANCE 120

static void read_row(const fm_matrix *X, size_t i, double *values) {
    const fm_row row = fm_row_of(X, i);
    if (row.columns) memset(values, 0, X->n_cols * sizeof *values);
    for (size_t e = 0; e < row.count; e++)
        values[fm_index(row.columns, e)] = fm_get(row.values, X->dtype, e);
}

typedef struct {
    const fm_matrix *X;
    const fm_tree_node *tree;
    int32_t *cells;
} descent;

static void descend(void *context, size_t task, void *scratch) {
    (void)scratch;
    const descent *job = context;
    double values[FM_MAX_BOX_COLUMNS];
    for (size_t i = task * TASK_ROWS; i < FM_MIN(job->X->n_rows, (task + 1) * TASK_ROWS); i++) {
        read_row(job->X, i, values);
        int32_t at = 0;
        do at = job->tree[at].next[values[job->tree[at].column] >= job->tree[at].threshold];
        while (at >= 0);
        job->cells[i] = ~at;
    }
}

void fm_find_cells(const fm_matrix *X, const fm_tree_node *tree, int32_t *cells, size_t n_threads) {
    assert(X->n_cols <= FM_MAX_BOX_COLUMNS);
    fm_parallel_for(fm_ceil_div(X->n_rows, TASK_ROWS), n_threads, descend,
                    &(descent){X, tree, cells});
}

fm_boxes fm_boxes_new(fm_arena *arena, size_t count, size_t n_cols) {
    const size_t stride = fm_round_up(count, 64);
    float *lower = FM_NEW(arena, float, n_cols *stride);
    return (fm_boxes){count, n_cols, stride, lower, FM_NEW(arena, float, n_cols *stride)};
}

void fm_set_box(const fm_boxes *boxes, size_t number, const fm_box *box) {
    for (size_t j = 0; j < boxes->n_cols; j++) {
        boxes->lower[j * boxes->stride + number] = box->lower[j];
        boxes->upper[j * boxes->stride + number] = box->upper[j];
    }
}

void fm_enclose(const fm_kernel *kernel, const fm_kernel_rows *data, const int32_t *rows,
                size_t count, fm_box *box) {
    const size_t n_cols = data->X.n_cols;
    assert(count > 0 && n_cols <= FM_MAX_BOX_COLUMNS);
    double values[FM_MAX_BOX_COLUMNS], lower[FM_MAX_BOX_COLUMNS], upper[FM_MAX_BOX_COLUMNS];
    read_row(&data->X, (size_t)rows[0], lower);
    memcpy(upper, lower, n_cols * sizeof *upper);
    for (size_t i = 1; i < count; i++) {
        if (i + 4 < count) fm_prefetch_row(&data->X, (size_t)rows[i + 4]);
        read_row(&data->X, (size_t)rows[i], values);
        for (size_t j = 0; j < n_cols; j++)
            lower[j] = FM_MIN(values[j], lower[j]), upper[j] = FM_MAX(values[j], upper[j]);
    }
    for (size_t j = 0; j < n_cols; j++) {
        const double shift = data->shift ? data->shift[j] : 0;
        /* Clipping can only bring two values closer. */
        const double low = fm_clip((lower[j] - shift) * kernel->scale, -MAX_COORDINATE,
                                   MAX_COORDINATE),
                     high = fm_clip((upper[j] - shift) * kernel->scale, -MAX_COORDINATE,
                                    MAX_COORDINATE);
        box->lower[j] = (float)(low - WIDENING * fabs(low));
        box->upper[j] = (float)(high + WIDENING * fabs(high));
    }
}

typedef struct {
    const fm_kernel *kernel;
    const fm_kernel_rows *data;
    const int32_t *rows;
    const int64_t *starts;
    fm_box *each;
    fm_boxes all;
    float *bounds;
} bounding;

static void enclose_cell(void *context, size_t cell, void *scratch) {
    (void)scratch;
    const bounding *job = context;
    fm_enclose(job->kernel, job->data, job->rows + job->starts[cell],
               (size_t)(job->starts[cell + 1] - job->starts[cell]), &job->each[cell]);
    fm_set_box(&job->all, cell, &job->each[cell]);
}

static void bound_cell(void *context, size_t cell, void *scratch) {
    const bounding *job = context;
    float *distances = scratch, *bounds = job->bounds + cell * job->all.count;
    fm_simd_for(FM_FLOAT32)
        ->box_distances(&job->all, &job->each[cell], job->kernel->metric, distances);
    for (size_t other = 0; other < job->all.count; other++)
        bounds[other] = exp2f(-FM_MIN(FM_SHORTENING * distances[other], MAX_DISTANCE));
}

bool fm_bound_cells(const fm_kernel *kernel, const fm_kernel_rows *data, const int32_t *rows,
                    const int64_t *starts, size_t count, float *bounds, size_t n_threads) {
    fm_arena arena = {0};
    bounding job = {kernel, data, rows, starts, .bounds = bounds};
    job.each = fm_empty(&arena, count, sizeof(fm_box));
    job.all = fm_boxes_new(&arena, count, data->X.n_cols);
    const fm_scratch distances = fm_scratch_new(&arena, job.all.stride * sizeof(float));
    const bool has_memory = !arena.failed;
    if (has_memory) {
        fm_parallel_for(count, n_threads, enclose_cell, &job);
        fm_parallel_with(distances, count, n_threads, bound_cell, &job);
    }
    fm_arena_free(&arena);
    return has_memory;
}
