/* Evaluates a fitted kernel machine, with each kernel value computed once for all class pairs. */
#include "predictor.h"

#include <stdatomic.h>

#include "../pairs/pairs.h"
#include "../runtime/pool.h"
#include "../runtime/system.h"
#include "../simd/simd.h"
#include "cells.h"
#include "sweep.h"

/* Multiply-adds below which a call stays on one thread. */
#define PARALLEL_COST 2000000
/* Values of the support vectors after which a step of packing takes no further segment. */
#define PACKING_STEP 4000000
/* Fewer of them do not repay waking a thread. */
#define PARALLEL_PACKING 100000
/* With cells, a task has this many blocks of rows, so that those near a segment still fill one. */
#define BLOCKS_PER_SKIPPING_TASK 16
/* The segments whose boxes a task's rows are compared with at once. */
#define GROUP 256

/* A pack of support vectors of one class, and their coefficients as a product's B. */
typedef struct {
    fm_pack pack;
    size_t class, first, count; /* the last two among the support vectors */
    void *coef;
} segment;

struct fm_predictor {
    fm_arena arena;
    fm_dtype dtype;
    size_t n_classes, n_vectors, value_cost;
    segment *segments;
    size_t n_segments, n_packed;
    fm_boxes boxes; /* of the segments; there are none without cells */
};

void fm_predictor_free(fm_predictor *p) {
    if (!p) return;
    for (size_t i = 0; i < p->n_segments; i++) fm_pack_free(&p->segments[i].pack);
    fm_arena_free(&p->arena);
}

static void pack_coefficients(const fm_predictor *p, segment *part, const double *coef) {
    size_t panel = fm_simd_for(p->dtype)->panel_cols, count = part->pack.count;
    for (size_t other = 0; other + 1 < p->n_classes; other++)
        for (size_t s = 0; s < count; s++)
            fm_set(part->coef, p->dtype, (other / panel * count + s) * panel + other % panel,
                   coef[other * p->n_vectors + s]);
}

/* Returns the number of segments, and lists them unless `segments` is NULL. */
static size_t cut_segments(const fm_predictor *p, const int32_t *n_support, const int32_t *cells,
                           segment *segments) {
    const bool has_pairs = p->n_classes > 2;
    const size_t most = fm_pack_limit(p->value_cost, FM_MAX_PACK);
    size_t n_segments = 0;
    for (size_t c = 0, first = 0, end = 0; c < (has_pairs ? p->n_classes : 1); c++) {
        end += has_pairs ? (size_t)n_support[c] : p->n_vectors;
        for (size_t count; first < end; first += count, n_segments++) {
            count = FM_MIN(end - first, most);
            for (size_t i = 1; cells && i < count; i++)
                if (cells[first + i] != cells[first]) count = i;
            if (segments)
                segments[n_segments] = (segment){.class = c, .first = first, .count = count};
        }
    }
    return n_segments;
}

fm_predictor *fm_predictor_new(const fm_kernel *kernel, const fm_kernel_rows *data,
                               const int32_t *n_support, size_t n_classes, const int32_t *cells,
                               fm_dtype dtype) {
    fm_arena arena = {0};
    fm_predictor *p = FM_NEW(&arena, fm_predictor, 1);
    if (!p) return NULL;
    *p = (fm_predictor){arena, dtype, n_classes, .value_cost = fm_value_cost(kernel, data)};
    for (size_t c = 0; c < n_classes; c++) p->n_vectors += (size_t)n_support[c];
    const size_t n_segments = cut_segments(p, n_support, cells, NULL);
    p->segments = FM_NEW(&p->arena, segment, n_segments);
    if (cells) p->boxes = fm_boxes_new(&p->arena, n_segments, data->X.n_cols);
    if (p->arena.failed) {
        fm_predictor_free(p);
        return NULL;
    }
    p->n_segments = cut_segments(p, n_support, cells, p->segments);
    for (size_t i = 0; i < n_segments; i++)
        p->segments[i].pack = fm_pack_empty(kernel, data, dtype, 1);
    return p;
}

typedef struct {
    fm_predictor *predictor;
    const int32_t *rows;
    const double *coef;
    size_t n_threads;
    atomic_bool has_failed;
} packing;

static void pack_segment(void *context, size_t task, void *unused) {
    (void)unused;
    packing *job = context;
    const fm_predictor *p = job->predictor;
    segment *part = &p->segments[p->n_packed + task];
    const double *coef = job->coef + part->first;
    fm_arena temporary = {0};
    const fm_scratch scratch = fm_scratch_new(
        &temporary, fm_kernel_scratch_bytes(part->pack.data, fm_simd_for(p->dtype)->panel_cols, 0));
    if (temporary.failed || !fm_pack_fill(&part->pack, job->rows + part->first, NULL, coef,
                                          part->count, scratch, job->n_threads))
        atomic_store(&job->has_failed, true);
    else if (part->coef) pack_coefficients(p, part, coef);
    fm_arena_free(&temporary);
    if (!p->boxes.count) return;
    fm_box box;
    fm_enclose(part->pack.kernel, part->pack.data, job->rows + part->first, part->count, &box);
    fm_set_box(&p->boxes, p->n_packed + task, &box);
}

fm_status fm_predictor_pack(fm_predictor *p, const int32_t *rows, const double *coef,
                            size_t n_threads) {
    const size_t coef_cols = fm_round_up(p->n_classes - 1, fm_simd_for(p->dtype)->panel_cols);
    size_t end = p->n_packed, cost = 0;
    for (; end < p->n_segments && cost < PACKING_STEP; end++) {
        segment *part = &p->segments[end];
        if (p->n_classes > 2)
            part->coef = fm_zeros(&p->arena, coef_cols * part->count, fm_size_of(p->dtype));
        cost += part->count * (p->value_cost + p->n_classes);
    }
    if (p->arena.failed) return FM_NO_MEMORY;
    packing job = {.predictor = p, .rows = rows, .coef = coef, .n_threads = n_threads};
    fm_parallel_for(end - p->n_packed, cost < PARALLEL_PACKING ? 1 : n_threads, pack_segment, &job);
    p->n_packed = end;
    if (atomic_load(&job.has_failed)) return FM_NO_MEMORY;
    return end < p->n_segments ? FM_RUNNING : FM_CONVERGED;
}

typedef struct {
    const fm_predictor *predictor;
    const fm_kernel_rows *targets;
    size_t task_rows, block_rows, partial_stride;
    float reach;
    /* A task's scratch starts with sums (block_rows, partial_stride), and then with cells has flags
     * (task_rows, GROUP) that say which rows are near which segment. */
    size_t partial_bytes, flag_bytes;
    const double *intercepts;
    double *out;
    uint32_t *progress; /* the segments that each task has taken in */
    double deadline;
    size_t first_open; /* this task takes in a segment even if there is no time */
} prediction;

static void add_to_pairs(const prediction *job, const segment *part, const fm_kernel_block *block,
                         void *partial) {
    const fm_predictor *p = job->predictor;
    const fm_simd *simd = fm_simd_for(p->dtype);
    const size_t k = p->n_classes, c = part->class, stride = job->partial_stride;
    simd->multiply(&(fm_product){
        .n_rows = block->n_rows,
        .n_cols = k - 1,
        .depth = part->pack.count,
        .a = block->values,
        .a_row_stride = block->stride,
        .a_depth_stride = 1,
        .b = part->coef,
        .b_depth_stride = simd->panel_cols,
        .b_panel_stride = simd->panel_cols * part->pack.count,
        .out = partial,
        .out_stride = stride,
    });
    for (size_t r = 0; r + 1 < k; r++) {
        double *out = job->out + (r < c ? fm_pair_index(k, r, c) : fm_pair_index(k, c, r + 1));
        for (size_t t = 0; t < block->n_rows; t++)
            out[(size_t)block->rows[t] * fm_pair_count(k)] +=
                fm_get(partial, p->dtype, t * stride + r);
    }
}

static void add_segment(const prediction *job, const segment *part, const int32_t *rows,
                        size_t count, void *scratch) {
    const fm_kernel_scratch parts = fm_kernel_scratch_in(
        (char *)scratch + job->partial_bytes + job->flag_bytes, job->targets, job->block_rows);
    double sums[FM_MAX_BLOCK_ROWS];
    const fm_kernel_block block = {
        .pack = &part->pack,
        .targets = job->targets,
        .rows = rows,
        .n_rows = count,
        .scratch = parts,
        .values = parts.values,
        .stride = part->pack.width + 16,
        .sums = part->coef ? NULL : sums,
    };
    fm_simd_for(job->predictor->dtype)->kernel_block(&block);
    if (part->coef) add_to_pairs(job, part, &block, scratch);
    else
        for (size_t t = 0; t < count; t++) job->out[rows[t]] += sums[t];
}

/* For the group of segments from `group` on, and the rows from `first` on. */
static void flag_near_rows(const prediction *job, size_t group, size_t first, size_t count,
                           bool *is_near) {
    const fm_kernel *kernel = job->predictor->segments->pack.kernel;
    fm_boxes boxes = job->predictor->boxes;
    boxes.count = FM_MIN(boxes.count - group, GROUP), boxes.lower += group, boxes.upper += group;
    for (size_t t = 0; t < count; t++) {
        fm_box box;
        float distances[GROUP];
        fm_enclose(kernel, job->targets, &(int32_t){(int32_t)(first + t)}, 1, &box);
        fm_simd_for(FM_FLOAT32)->box_distances(&boxes, &box, kernel->metric, distances);
        for (size_t i = 0; i < boxes.count; i++)
            is_near[t * GROUP + i] = FM_SHORTENING * distances[i] < job->reach;
    }
}

static void predict_rows(void *context, size_t task, void *scratch) {
    const prediction *job = context;
    const fm_predictor *p = job->predictor;
    const size_t first = task * job->task_rows,
                 count = FM_MIN(job->task_rows, job->targets->X.n_rows - first);
    const size_t n_pairs = FM_MAX(fm_pair_count(p->n_classes), 1), n_before = job->progress[task];
    for (size_t t = first; !n_before && t < first + count; t++)
        for (size_t pair = 0; pair < n_pairs; pair++)
            job->out[t * n_pairs + pair] = job->intercepts[pair];
    bool *is_near = job->flag_bytes ? (bool *)scratch + job->partial_bytes : NULL;
    size_t n_done = n_before;
    for (bool must = task == job->first_open; n_done < p->n_segments; n_done++, must = false) {
        if (!must && fm_seconds() > job->deadline) break;
        if (is_near && (n_done == n_before || n_done % GROUP == 0))
            flag_near_rows(job, n_done / GROUP * GROUP, first, count, is_near);
        int32_t rows[FM_MAX_BLOCK_ROWS];
        for (size_t t = 0, n_listed = 0; t < count; t++) {
            rows[n_listed] = (int32_t)(first + t);
            n_listed += !is_near || is_near[t * GROUP + n_done % GROUP];
            if (n_listed < job->block_rows && !(n_listed && t + 1 == count)) continue;
            add_segment(job, &p->segments[n_done], rows, n_listed, scratch);
            n_listed = 0;
        }
    }
    job->progress[task] = (uint32_t)n_done;
}

/* As many tasks for each thread, and of whole tiles. */
static size_t rows_per_task(const fm_predictor *p, size_t n_rows, size_t n_threads) {
    const size_t most =
        fm_block_rows(p->value_cost) * (p->boxes.count ? BLOCKS_PER_SKIPPING_TASK : 1);
    const size_t n_tasks = fm_round_up(fm_ceil_div(n_rows, most), n_threads);
    return FM_MIN(fm_round_up(fm_ceil_div(n_rows, n_tasks), FM_TILE_ROWS), n_rows);
}

static size_t find_open(const prediction *job, size_t n_tasks) {
    size_t task = 0;
    while (task < n_tasks && job->progress[task] == job->predictor->n_segments) task++;
    return task;
}

fm_status fm_predict(const fm_predictor *p, const fm_kernel_rows *targets, const double *intercepts,
                     float reach, double *out, uint32_t *progress, double seconds,
                     size_t n_threads) {
    assert(p->n_packed == p->n_segments && n_threads > 0);
    const size_t n_rows = targets->X.n_rows;
    if (n_rows == 0) return FM_CONVERGED;
    if (n_rows * p->n_vectors * p->value_cost < PARALLEL_COST) n_threads = 1;
    fm_arena arena = {0};
    prediction job = {.predictor = p,
                      .targets = targets,
                      .task_rows = rows_per_task(p, n_rows, n_threads),
                      .reach = reach,
                      .intercepts = intercepts,
                      .out = out,
                      .progress = progress,
                      .deadline = fm_seconds() + seconds};
    job.block_rows = FM_MIN(job.task_rows, fm_block_rows(p->value_cost));
    job.flag_bytes = p->boxes.count ? job.task_rows * GROUP * sizeof(bool) : 0;
    job.partial_stride = fm_round_up(p->n_classes, 16);
    job.partial_bytes = job.block_rows * job.partial_stride * fm_size_of(p->dtype);
    const size_t block_bytes =
        fm_kernel_scratch_bytes(targets, job.block_rows, FM_MIN(p->n_vectors, FM_MAX_PACK));
    const fm_scratch scratch =
        fm_scratch_new(&arena, job.partial_bytes + job.flag_bytes + block_bytes);
    if (arena.failed) return FM_NO_MEMORY;
    const size_t n_tasks = fm_ceil_div(n_rows, job.task_rows);
    job.first_open = find_open(&job, n_tasks);
    fm_parallel_with(scratch, n_tasks, n_threads, predict_rows, &job);
    fm_arena_free(&arena);
    return find_open(&job, n_tasks) < n_tasks ? FM_RUNNING : FM_CONVERGED;
}
