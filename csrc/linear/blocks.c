/* A problem's rows as blocks on the pool. */
#include "blocks.h"

#include <assert.h>

#include "../runtime/pool.h"

/* Work is counted in stored values. A row's own arrays cost as much as this many. */
#define ROW_VALUES 16
/* The most that one call reads, and its multiply-adds for a Gram matrix: short enough to stop. */
#define STEP_VALUES 16000000
#define STEP_COST 3e8
/* With cores to share it, a call does up to this many times as much, so that fewer end unevenly. */
#define MAX_STEP_GROWTH 4
/* Blocks that run side by side outweigh handing them to a core, and are enough to share evenly. */
#define MIN_BLOCK_VALUES 65536
#define MAX_BLOCK_VALUES 1000000
#define MIN_BLOCKS 8
#define AMPLE_BLOCKS 256
#define WAVE_BLOCKS_PER_THREAD 16
/* They also outweigh their sums: they hold this many values for each entry of a vector, or of a
 * Gram matrix. So the slots of a wave take a few megabytes at most. */
#define VALUES_PER_COLUMN 64
#define VALUES_PER_GRAM_ENTRY 32
/* The entries of the slots that one task adds up. */
#define TASK_ENTRIES 256

typedef struct fm_block_slot {
    _Alignas(64) fm_block_sums sums;
    double *vector; /* zero between waves */
    bool is_unfinished;
} slot;

static size_t step_growth(const fm_blocks *s) {
    return FM_MIN(s->problem->options->n_own_cores, MAX_STEP_GROWTH);
}

static bool can_share(size_t n_values, size_t block_values) {
    return block_values <= MAX_BLOCK_VALUES && n_values >= MIN_BLOCKS * block_values;
}

/* Rows that are too few or too wide for blocks side by side are cut only to bound a step. Those
 * blocks take turns, add straight to the total, and use the threads within. */
static void choose_sizes(fm_blocks *s) {
    const fm_linear_options *options = s->problem->options;
    const size_t n_rows = s->problem->n_rows, size = options->X.n_cols + 1;
    const size_t row_values = fm_mean_row_size(&options->X) + ROW_VALUES;
    size_t values = FM_MIN(n_rows * row_values / AMPLE_BLOCKS, MAX_BLOCK_VALUES);
    values = FM_MAX(values, FM_MAX(MIN_BLOCK_VALUES, VALUES_PER_COLUMN * size));
    const size_t for_gram = FM_MAX(values, VALUES_PER_GRAM_ENTRY * size * size);
    s->has_list = options->factorises && !can_share(n_rows * row_values, for_gram);
    if (options->factorises && !s->has_list) values = for_gram;
    if (can_share(n_rows * row_values, values)) {
        s->wave_size = FM_MIN(step_growth(s) * fm_ceil_div(STEP_VALUES, values),
                              WAVE_BLOCKS_PER_THREAD * options->n_own_cores);
    } else {
        values = STEP_VALUES / 2; /* a Hessian product reads its rows twice */
        s->wave_size = 1;
    }
    s->block_rows = FM_MIN(values / row_values + 1, n_rows);
    s->count = fm_ceil_div(n_rows, s->block_rows);
    s->wave_size = fm_ceil_div(s->count, fm_ceil_div(s->count, s->wave_size));
}

void fm_blocks_init(fm_blocks *s, fm_arena *arena, const fm_linear_problem *problem,
                    size_t n_threads) {
    assert(problem->n_rows > 0 && n_threads > 0 && problem->options->n_own_cores > 0);
    *s = (fm_blocks){.arena = arena, .problem = problem, .n_threads = n_threads};
    if (problem->exchange) return;
    choose_sizes(s);
    const fm_matrix *X = &problem->options->X;
    const bool sums_grams = problem->options->factorises && !s->has_list;
    const size_t last_rows = problem->n_rows - (s->count - 1) * s->block_rows;
    s->memory = FM_NEW(arena, double,
                       (s->count - 1) * fm_block_size(s->block_rows) + fm_block_size(last_rows));
    s->blocks = FM_NEW(arena, fm_row_block, s->count);
    s->slots = FM_NEW(arena, slot, s->wave_size);
    if (s->has_list) fm_row_list_init(&s->list, arena, X, problem->n_rows, n_threads);
    if (sums_grams)
        s->gram_scratch = fm_scratch_new(arena, fm_gram_scratch_size(X) * sizeof(double));
    for (size_t k = 0; s->slots && s->wave_size > 1 && k < s->wave_size; k++)
        s->slots[k].vector = FM_NEW(arena, double, sums_grams ? fm_gram_entries(X) : X->n_cols + 1);
}

/* A block that is not yet open has no rows, and so writes nothing. */
static void write_block(void *context, size_t k, void *scratch) {
    (void)scratch;
    const fm_blocks *s = context;
    const fm_row_block *b = &s->blocks[k];
    fm_losses_write(&b->losses, s->problem, b->first, b->order);
}

void fm_blocks_write(fm_blocks *s) { fm_parallel_for(s->count, s->n_threads, write_block, s); }

typedef struct {
    const fm_pass *pass;
    fm_blocks *blocks;
    size_t count;
} wave;

static void open_block(const fm_blocks *s, size_t k) {
    const size_t first = k * s->block_rows;
    fm_block_init(&s->blocks[k], s->memory + k * fm_block_size(s->block_rows), s->problem, first,
                  FM_MIN(s->block_rows, s->problem->n_rows - first), s->n_threads);
}

static void visit_block(void *context, size_t k, void *scratch) {
    const wave *w = context;
    const fm_pass *p = w->pass;
    const fm_blocks *s = w->blocks;
    const fm_matrix *X = &s->problem->options->X;
    fm_row_block *b = &s->blocks[s->cursor + k];
    slot *own = &s->slots[k];
    double *vector = own->vector ? own->vector : p->total;
    own->sums = (fm_block_sums){0};
    switch (p->kind) {
    case FM_PASS_OPEN: open_block(s, s->cursor + k); break;
    case FM_PASS_REFRESH:
        if (p->input) fm_block_set_weights(b, p->input);
        fm_block_add_dual_weights(b, vector);
        break;
    case FM_PASS_MOVE: fm_block_move(b, p->step, vector); break;
    case FM_PASS_SMOOTH:
        own->sums.losses.total = fm_block_smooth(b, p->inverse_sigma, p->max_curvature, vector);
        break;
    case FM_PASS_DIRECTION: fm_block_set_direction(b, p->input); break;
    case FM_PASS_DERIVATIVES: own->sums.derivatives = fm_block_derivatives(b, p->step); break;
    case FM_PASS_LIST: own->sums.counts = fm_block_list_free(b, p->only_switched); break;
    case FM_PASS_DIAGONAL: fm_block_add_diagonal(b, p->only_intercept, vector); break;
    case FM_PASS_PRODUCT: fm_block_add_product(b, p->input, vector); break;
    case FM_PASS_GRAM: {
        const fm_gram gram = {X, fm_gram_square(X, vector), scratch, s->n_threads};
        const double budget = STEP_COST * (double)step_growth(s) / (double)w->count;
        own->is_unfinished = !fm_block_add_gram(b, &gram, budget);
    }
    }
    if (p->kind == FM_PASS_REFRESH || p->kind == FM_PASS_MOVE) {
        own->sums.losses = fm_block_sum_losses(b);
        if (s->problem->score_unit > 0) own->sums.violation = fm_kkt_violation(&b->losses);
    }
}

static void add_scalars(fm_block_sums *total, const fm_block_sums *part) {
    total->losses.loss += part->losses.loss;
    total->losses.complementarity += part->losses.complementarity;
    total->losses.linear += part->losses.linear;
    total->losses.quadratic += part->losses.quadratic;
    total->losses.total += part->losses.total;
    total->losses.absolute_total += part->losses.absolute_total;
    total->losses.total_length += part->losses.total_length;
    total->violation = FM_MAX(total->violation, part->violation);
    total->derivatives.slope += part->derivatives.slope;
    total->derivatives.curvature += part->derivatives.curvature;
    total->counts.n_free += part->counts.n_free;
    total->counts.n_switched += part->counts.n_switched;
}

/* Moves a range of the slots' entries to the total. */
static void add_entries(void *context, size_t task, void *scratch) {
    (void)scratch;
    const wave *w = context;
    const fm_pass *p = w->pass;
    const size_t first = task * TASK_ENTRIES, end = FM_MIN(p->n_entries, first + TASK_ENTRIES);
    for (size_t k = 0; k < w->count; k++) {
        double *restrict part = w->blocks->slots[k].vector, *restrict total = p->total;
        for (size_t j = first; j < end; j++) {
            total[j] += part[j];
            part[j] = 0;
        }
    }
}

static bool run_wave(fm_blocks *s, const fm_pass *p) {
    wave w = {p, s, FM_MIN(s->wave_size, s->count - s->cursor)};
    const fm_scratch scratch = p->kind == FM_PASS_GRAM ? s->gram_scratch : (fm_scratch){0};
    fm_parallel_with(scratch, w.count, s->n_threads, visit_block, &w);
    for (size_t k = 0; k < w.count; k++)
        if (s->slots[k].is_unfinished) return false;
    if (s->cursor == 0) s->sums = (fm_block_sums){0};
    for (size_t k = 0; k < w.count; k++) {
        add_scalars(&s->sums, &s->slots[k].sums);
        s->arena->failed |= s->blocks[s->cursor + k].lacked_memory;
    }
    if (s->wave_size > 1)
        fm_parallel_for(fm_ceil_div(p->n_entries, TASK_ENTRIES), s->n_threads, add_entries, &w);
    s->cursor += w.count;
    if (s->cursor < s->count) return false;
    s->cursor = 0;
    return true;
}

static bool run_pass(fm_blocks *s, const fm_pass *p) {
    fm_exchange *exchange = s->problem->exchange;
    if (!exchange) return run_wave(s, p);
    if (exchange->stage != FM_ANSWERED) {
        exchange->stage = FM_ASKED;
        exchange->pass = *p;
        return false;
    }
    exchange->stage = FM_IDLE;
    s->sums = exchange->sums;
    s->totals = exchange->totals;
    return true;
}

static size_t n_cols(const fm_blocks *s) { return s->problem->options->X.n_cols; }

bool fm_blocks_open(fm_blocks *s) {
    if (!run_pass(s, &(fm_pass){.kind = FM_PASS_OPEN})) return false;
    for (size_t k = 0; k < s->count; k++) {
        const fm_row_totals part = s->blocks[k].totals;
        s->totals.target_size += part.target_size;
        s->totals.cost += part.cost;
        s->totals.longest_row = FM_MAX(s->totals.longest_row, part.longest_row);
    }
    return true;
}

bool fm_blocks_refresh(fm_blocks *s, const double *w, double *dual_weights) {
    return run_pass(
        s, &(fm_pass){FM_PASS_REFRESH, .input = w, .total = dual_weights, .n_entries = n_cols(s)});
}

bool fm_blocks_move(fm_blocks *s, double step, double *dual_weights) {
    return run_pass(
        s, &(fm_pass){FM_PASS_MOVE, .step = step, .total = dual_weights, .n_entries = n_cols(s)});
}

bool fm_blocks_smooth(fm_blocks *s, double inverse_sigma, double max_curvature,
                      double *dual_weights) {
    return run_pass(s, &(fm_pass){FM_PASS_SMOOTH, .inverse_sigma = inverse_sigma,
                                  .max_curvature = max_curvature, .total = dual_weights,
                                  .n_entries = n_cols(s)});
}

bool fm_blocks_set_direction(fm_blocks *s, const double *direction) {
    return run_pass(s, &(fm_pass){FM_PASS_DIRECTION, .input = direction});
}

bool fm_blocks_derivatives(fm_blocks *s, double *step) {
    if (!run_pass(s, &(fm_pass){FM_PASS_DERIVATIVES, .step = *step})) return false;
    if (s->problem->exchange) *step = s->problem->exchange->pass.step;
    return true;
}

bool fm_blocks_list_free(fm_blocks *s, bool only_switched) {
    if (!run_pass(s, &(fm_pass){FM_PASS_LIST, .only_switched = only_switched})) return false;
    if (s->has_list) fm_row_list_collect(&s->list, s->blocks, s->count);
    return true;
}

bool fm_blocks_add_gram(fm_blocks *s, double *gram) {
    assert(s->problem->options->factorises);
    if (s->has_list)
        return fm_row_list_add_gram(&s->list, gram, STEP_COST * (double)step_growth(s));
    return run_pass(s, &(fm_pass){FM_PASS_GRAM, .total = gram,
                                  .n_entries = fm_gram_entries(&s->problem->options->X)});
}

bool fm_blocks_add_diagonal(fm_blocks *s, bool only_intercept, double *diagonal) {
    return run_pass(s, &(fm_pass){FM_PASS_DIAGONAL, .only_intercept = only_intercept,
                                  .total = diagonal, .n_entries = n_cols(s) + 1});
}

bool fm_blocks_add_product(fm_blocks *s, const double *vector, double *product) {
    return run_pass(s, &(fm_pass){FM_PASS_PRODUCT, .input = vector, .total = product,
                                  .n_entries = n_cols(s) + 1});
}
