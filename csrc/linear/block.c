/* A block of rows: all that Newton's method keeps for each row. */
#include "block.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "../linalg/passes.h"
#include "../linalg/vectors.h"

/* Five of doubles, one that `listed` and the flags share, and one for `order` and `rows`. */
enum { OWN_ARRAYS = 7 };
/* Short sparse rows go in order of length, so that the processor can predict where their loops end,
 * unless most have the same. Longer ones count as this long. */
#define SHORT_ROW 64

size_t fm_block_size(size_t n_rows) {
    return (FM_LOSS_ARRAYS + OWN_ARRAYS) * fm_array_stride(n_rows);
}

static const fm_matrix *matrix_of(const fm_row_block *b) { return &b->problem->options->X; }

static size_t row_at(const fm_row_block *b, size_t i) {
    return b->rows ? (size_t)b->rows[i] : b->first + i;
}

static size_t short_length(const fm_row_block *b, size_t i) {
    return FM_MIN(fm_row_of(matrix_of(b), row_at(b, i)).count, SHORT_ROW);
}

static void sort_by_length(fm_row_block *b, size_t n_rows, int32_t *order, int32_t *rows) {
    size_t starts[SHORT_ROW + 2] = {0};
    for (size_t i = 0; i < n_rows; i++) starts[short_length(b, i) + 1]++;
    for (size_t length = 1; length <= SHORT_ROW + 1; length++) {
        if (starts[length] > n_rows / 2) return;
        starts[length] += starts[length - 1];
    }
    for (size_t i = 0; i < n_rows; i++) {
        const size_t place = starts[short_length(b, i)]++;
        order[place] = (int32_t)i;
        rows[place] = (int32_t)row_at(b, i);
    }
    b->order = order, b->rows = rows;
}

void fm_block_init(fm_row_block *b, double *memory, const fm_linear_problem *problem, size_t first,
                   size_t n_rows, size_t n_threads) {
    const size_t stride = fm_array_stride(n_rows);
    double *own = memory + FM_LOSS_ARRAYS * stride;
    *b = (fm_row_block){.problem = problem,
                        .first = first,
                        .n_threads = n_threads,
                        .offsets = own,
                        .changes = own + stride,
                        .scratch = own + 2 * stride,
                        .factors = own + 3 * stride,
                        .listed = (int32_t *)(own + 4 * stride),
                        .gains = own + 5 * stride};
    b->was_free = (bool *)(b->listed + stride);
    b->is_free = b->was_free + stride;
    b->smoothing.offsets = b->offsets;
    b->rows = problem->rows ? problem->rows + first : NULL;
    int32_t *order = (int32_t *)(own + 6 * stride);
    if (fm_is_sparse(matrix_of(b)) && fm_mean_row_size(matrix_of(b)) < SHORT_ROW / 2)
        sort_by_length(b, n_rows, order, order + stride);
    b->totals = fm_losses_init(&b->losses, memory, problem, first, n_rows, b->order);
}

/* dots[i] = x_i . w, for all the block's rows. */
static void dot_rows(const fm_row_block *b, const double *w, double *dots) {
    const fm_matrix X = fm_rows_from(matrix_of(b), b->rows ? 0 : b->first);
    fm_dot_rows(&X, b->rows, b->losses.n_rows, w, dots, b->n_threads);
}

static void add_listed_rows(fm_row_block *b, const double *factors, double *sum) {
    b->lacked_memory |=
        !fm_add_rows(matrix_of(b), b->listed, b->n_listed, factors, sum, b->n_threads);
}

/* dual_weights += X' (cost * (multipliers - before)), where NULL stands for zeros. */
static void add_changes(fm_row_block *b, const double *before, double *dual_weights) {
    const fm_losses l = b->losses;
    size_t n_listed = 0;
    for (size_t i = 0; i < l.n_rows; i++) {
        const double change = l.costs[i] * (l.multipliers[i] - (before ? before[i] : 0));
        b->listed[n_listed] = (int32_t)row_at(b, i);
        b->factors[n_listed] = change;
        n_listed += change != 0;
    }
    b->n_listed = n_listed;
    add_listed_rows(b, b->factors, dual_weights);
}

void fm_block_set_weights(fm_row_block *b, const double *w) {
    dot_rows(b, w, b->losses.errors);
    fm_losses_subtract_scores(&b->losses, w[matrix_of(b)->n_cols]);
}

void fm_block_add_dual_weights(fm_row_block *b, double *dual_weights) {
    add_changes(b, NULL, dual_weights);
}

fm_loss_sums fm_block_sum_losses(const fm_row_block *b) {
    return fm_simd_for(FM_FLOAT64)->sum_losses(&b->losses);
}

double fm_block_smooth(fm_row_block *b, double inverse_sigma, double max_curvature,
                       double *dual_weights) {
    const fm_losses *l = &b->losses;
    assert(!(l->softness + inverse_sigma <= 0) && max_curvature > 0);
    b->smoothing.gain = 1 / (l->softness + inverse_sigma);
    b->smoothing.gains = isinf(max_curvature) ? NULL : b->gains;
    if (b->smoothing.gains) {
        for (size_t i = 0; i < l->n_rows; i++) {
            const double least = l->costs[i] * (l->lengths[i] * l->lengths[i]) / max_curvature;
            const double own = FM_MAX(inverse_sigma, least - l->softness);
            b->offsets[i] = own * l->multipliers[i];
            b->gains[i] = 1 / (l->softness + own);
        }
    } else {
        for (size_t i = 0; i < l->n_rows; i++) b->offsets[i] = inverse_sigma * l->multipliers[i];
    }
    fm_block_move(b, 0, dual_weights);
    return fm_dot(l->costs, l->multipliers, l->n_rows);
}

void fm_block_set_direction(fm_row_block *b, const double *direction) {
    const double intercept = direction[matrix_of(b)->n_cols];
    dot_rows(b, direction, b->changes);
    for (size_t i = 0; i < b->losses.n_rows; i++) b->changes[i] += intercept;
}

fm_derivatives fm_block_derivatives(const fm_row_block *b, double step) {
    fm_derivatives at;
    fm_simd_for(FM_FLOAT64)
        ->slope_of_losses(&b->losses, b->smoothing, b->changes, step, &at.slope, &at.curvature);
    return at;
}

void fm_block_move(fm_row_block *b, double step, double *dual_weights) {
    double *before = b->losses.multipliers;
    fm_simd_for(FM_FLOAT64)->step_losses(&b->losses, b->smoothing, b->changes, step, b->scratch);
    b->losses.multipliers = b->scratch;
    b->scratch = before;
    add_changes(b, before, dual_weights);
}

/* Eight flags, each 0 or 1, are read as one word. */
FM_INLINE uint64_t eight_flags(const bool *flags) {
    uint64_t word;
    memcpy(&word, flags, sizeof word);
    return word;
}

FM_INLINE size_t count_flags(uint64_t word) { return word * UINT64_C(0x0101010101010101) >> 56; }

fm_free_counts fm_block_list_free(fm_row_block *b, bool only_switched) {
    const fm_losses l = b->losses;
    const double *gains = b->smoothing.gains;
    const bool *is_free = b->is_free, *was_free = b->was_free;
    fm_simd_for(FM_FLOAT64)->mark_free(&l, b->is_free);
    fm_free_counts counts = {0};
    size_t n_listed = 0;
    for (size_t first = 0; first < l.n_rows; first += 8) {
        const uint64_t now = eight_flags(is_free + first),
                       switched = now ^ eight_flags(was_free + first);
        counts.n_free += count_flags(now);
        counts.n_switched += count_flags(switched);
        if (!(only_switched ? switched : now)) continue;
        for (size_t i = first; i < FM_MIN(first + 8, l.n_rows); i++) {
            b->listed[n_listed] = (int32_t)row_at(b, i);
            b->factors[n_listed] =
                (gains ? l.costs[i] * gains[i] : l.costs[i]) * (2 * is_free[i] - 1);
            n_listed += is_free[i] ^ (only_switched & was_free[i]);
        }
    }
    memcpy(b->was_free, is_free, l.count);
    b->n_listed = n_listed;
    b->n_in_gram = 0;
    return counts;
}

bool fm_block_add_gram(fm_row_block *b, const fm_gram *gram, double budget) {
    const size_t done = b->n_in_gram;
    assert(done <= b->n_listed && gram->X == matrix_of(b));
    b->n_in_gram +=
        fm_gram_add(gram, b->listed + done, b->factors + done, b->n_listed - done, budget);
    return b->n_in_gram == b->n_listed;
}

FM_INLINE void add_squares(fm_row row, const fm_dtype dtype, double factor, double *restrict sums) {
    for (size_t e = 0; e < row.count; e++) {
        const double value = fm_get(row.values, dtype, e);
        sums[fm_index(row.columns, e)] += factor * value * value;
    }
}

void fm_block_add_diagonal(const fm_row_block *b, bool only_intercept, double *diagonal) {
    const fm_matrix *X = matrix_of(b);
    for (size_t i = 0; i < b->n_listed; i++) {
        const fm_row row = fm_row_of(X, (size_t)b->listed[i]);
        const double factor = b->factors[i];
        diagonal[X->n_cols] += factor;
        if (only_intercept) continue;
        if (X->dtype == FM_FLOAT32) add_squares(row, FM_FLOAT32, factor, diagonal);
        else add_squares(row, FM_FLOAT64, factor, diagonal);
    }
}

void fm_block_add_product(fm_row_block *b, const double *vector, double *product) {
    const size_t d = matrix_of(b)->n_cols;
    assert(vector != product);
    double *terms = b->scratch, total = 0;
    fm_dot_rows(matrix_of(b), b->listed, b->n_listed, vector, terms, b->n_threads);
    for (size_t i = 0; i < b->n_listed; i++) {
        terms[i] = b->factors[i] * (terms[i] + vector[d]);
        total += terms[i];
    }
    product[d] += total;
    add_listed_rows(b, terms, product);
}
