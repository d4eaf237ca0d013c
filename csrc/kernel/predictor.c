/* Evaluates a fitted kernel machine, with each kernel value computed once for all class pairs. */
#include "predictor.h"

#include <stdatomic.h>

#include "../pairs/pairs.h"
#include "../runtime/pool.h"
#include "../runtime/system.h"
#include "../simd/simd.h"
#include "sweep.h"

/* Multiply-adds below which a call stays on one thread. */
#define PARALLEL_COST 2000000
/* Values of the support vectors after which a step of packing takes no further segment. */
#define PACKING_STEP 4000000
/* Fewer of them do not repay waking a thread. */
#define PARALLEL_PACKING 100000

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

fm_predictor *fm_predictor_new(const fm_kernel *kernel, const fm_kernel_rows *data,
                               const int32_t *n_support, size_t n_classes, fm_dtype dtype) {
    size_t n_vectors = 0;
    for (size_t c = 0; c < n_classes; c++) n_vectors += (size_t)n_support[c];
    const size_t value_cost = fm_value_cost(kernel, data);
    const size_t most = fm_pack_limit(value_cost, FM_MAX_PACK);
    fm_arena arena = {0};
    fm_predictor *p = FM_NEW(&arena, fm_predictor, 1);
    segment *segments = FM_NEW(&arena, segment, n_classes + n_vectors / most);
    if (arena.failed) {
        fm_arena_free(&arena);
        return NULL;
    }
    *p = (fm_predictor){arena, dtype, n_classes, n_vectors, value_cost, segments, 0, 0};
    const bool has_pairs = n_classes > 2;
    for (size_t c = 0, first = 0, end = 0; c < (has_pairs ? n_classes : 1); c++) {
        end += has_pairs ? (size_t)n_support[c] : n_vectors;
        for (size_t count; first < end; first += count) {
            count = FM_MIN(end - first, most);
            segments[p->n_segments++] =
                (segment){fm_pack_empty(kernel, data, dtype, 1), c, first, count, NULL};
        }
    }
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
    size_t block_rows, partial_stride;
    size_t partial_bytes; /* a task's scratch starts with sums (block_rows, partial_stride) */
    const double *intercepts;
    double *out;
    uint32_t *progress; /* the segments that each block has taken in */
    double deadline;
    size_t first_open; /* this block takes in a segment even if there is no time */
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

static void predict_block(void *context, size_t task, void *scratch) {
    const prediction *job = context;
    const fm_predictor *p = job->predictor;
    size_t first = task * job->block_rows,
           count = FM_MIN(job->block_rows, job->targets->X.n_rows - first);
    const fm_kernel_scratch parts =
        fm_kernel_scratch_in((char *)scratch + job->partial_bytes, job->targets, job->block_rows);
    int32_t rows[FM_MAX_BLOCK_ROWS];
    double sums[FM_MAX_BLOCK_ROWS];
    for (size_t t = 0; t < count; t++) rows[t] = (int32_t)(first + t);
    const size_t n_pairs = FM_MAX(fm_pair_count(p->n_classes), 1);
    size_t n_done = job->progress[task];
    for (size_t t = first; !n_done && t < first + count; t++)
        for (size_t pair = 0; pair < n_pairs; pair++)
            job->out[t * n_pairs + pair] = job->intercepts[pair];
    for (bool must = task == job->first_open; n_done < p->n_segments; n_done++, must = false) {
        if (!must && fm_seconds() > job->deadline) break;
        const segment *part = &p->segments[n_done];
        fm_kernel_block block = {
            .pack = &part->pack,
            .targets = job->targets,
            .rows = rows,
            .n_rows = count,
            .scratch = parts,
            .values = parts.values,
            .stride = part->pack.width + 16,
            .sums = part->coef ? NULL : sums,
        };
        fm_simd_for(p->dtype)->kernel_block(&block);
        if (part->coef) add_to_pairs(job, part, &block, scratch);
        else
            for (size_t t = 0; t < count; t++) job->out[first + t] += sums[t];
    }
    job->progress[task] = (uint32_t)n_done;
}

/* As many blocks for each thread, and of whole tiles, so that a row's place in its tile, and with
 * it its bits, ignore the threads. */
static size_t rows_per_block(const fm_predictor *p, size_t n_rows, size_t n_threads) {
    const size_t n_blocks =
        fm_round_up(fm_ceil_div(n_rows, fm_block_rows(p->value_cost)), n_threads);
    return FM_MIN(fm_round_up(fm_ceil_div(n_rows, n_blocks), FM_TILE_ROWS), n_rows);
}

static size_t find_open(const prediction *job, size_t n_blocks) {
    size_t block = 0;
    while (block < n_blocks && job->progress[block] == job->predictor->n_segments) block++;
    return block;
}

fm_status fm_predict(const fm_predictor *p, const fm_kernel_rows *targets, const double *intercepts,
                     double *out, uint32_t *progress, double seconds, size_t n_threads) {
    assert(p->n_packed == p->n_segments && n_threads > 0);
    const size_t n_rows = targets->X.n_rows;
    if (n_rows == 0) return FM_CONVERGED;
    if (n_rows * p->n_vectors * p->value_cost < PARALLEL_COST) n_threads = 1;
    fm_arena arena = {0};
    prediction job = {.predictor = p,
                      .targets = targets,
                      .block_rows = rows_per_block(p, n_rows, n_threads),
                      .intercepts = intercepts,
                      .out = out,
                      .progress = progress,
                      .deadline = fm_seconds() + seconds};
    job.partial_stride = fm_round_up(p->n_classes, 16);
    job.partial_bytes = job.block_rows * job.partial_stride * fm_size_of(p->dtype);
    const size_t block_bytes =
        fm_kernel_scratch_bytes(targets, job.block_rows, FM_MIN(p->n_vectors, FM_MAX_PACK));
    const fm_scratch scratch = fm_scratch_new(&arena, job.partial_bytes + block_bytes);
    if (arena.failed) return FM_NO_MEMORY;
    const size_t n_blocks = fm_ceil_div(n_rows, job.block_rows);
    job.first_open = find_open(&job, n_blocks);
    fm_parallel_with(scratch, n_blocks, n_threads, predict_block, &job);
    fm_arena_free(&arena);
    return find_open(&job, n_blocks) < n_blocks ? FM_RUNNING : FM_CONVERGED;
}
