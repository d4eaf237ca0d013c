/* The rows that all the blocks have listed, as one list. */
#include "row_list.h"

#include "../runtime/pool.h"
#include "sparse_gram.h"

/* Threads share the Gram matrix of long rows by its columns. Short sparse rows are shared in parts,
 * each of which has this many products for an entry. Their sums take at most that many entries. */
#define PRODUCTS_PER_ENTRY 8
#define MAX_PART_ENTRIES (1 << 21)
/* Of 2^32. Its multiples spread evenly, whatever period the rows have. */
#define GOLDEN_SHARE 2654435769u

void fm_row_list_init(fm_row_list *l, fm_arena *arena, const fm_matrix *X, size_t n_rows,
                      size_t n_threads) {
    *l = (fm_row_list){.X = X, .arena = arena, .n_threads = n_threads, .sampling = 1};
    l->rows = fm_empty(arena, n_rows, sizeof(int32_t));
    l->factors = fm_empty(arena, n_rows, sizeof(double));
    l->scratch = FM_NEW(arena, double, fm_gram_scratch_size(X));
}

static size_t count_parts(const fm_row_list *l) {
    const size_t row_size = fm_mean_row_size(l->X), n_entries = fm_gram_entries(l->X);
    const size_t most = FM_MIN(l->count * row_size * row_size / (PRODUCTS_PER_ENTRY * n_entries),
                               FM_MIN(MAX_PART_ENTRIES / n_entries, FM_MAX_GRAM_PARTS));
    return fm_is_sparse(l->X) && fm_count_bands(l->X) == 1 && most > 1 ? most / 2 * 2 : 1;
}

void fm_row_list_collect(fm_row_list *l, const fm_row_block *blocks, size_t n_blocks) {
    const uint32_t most = (uint32_t)(UINT32_MAX / l->sampling);
    l->count = 0;
    for (const fm_row_block *b = blocks; b < blocks + n_blocks; b++) {
        for (size_t k = 0; k < b->n_listed; k++) {
            l->rows[l->count] = b->listed[k];
            l->factors[l->count] = b->factors[k] * (double)l->sampling;
            l->count += (uint32_t)b->listed[k] * GOLDEN_SHARE <= most;
        }
    }
    l->n_parts = count_parts(l);
    for (size_t k = 0; k < l->n_parts; k++) l->n_done[k] = k * l->count / l->n_parts;
}

static size_t part_end(const fm_row_list *l, size_t k) { return (k + 1) * l->count / l->n_parts; }

typedef struct {
    fm_row_list *list;
    double budget;
} summing;

static void sum_part(void *context, size_t k, void *scratch) {
    (void)scratch;
    const summing *s = context;
    fm_row_list *l = s->list;
    const fm_gram gram = {l->X, fm_gram_square(l->X, l->sums[k]), l->scratch, l->n_threads};
    const size_t at = l->n_done[k];
    l->n_done[k] +=
        fm_gram_add(&gram, l->rows + at, l->factors + at, part_end(l, k) - at, s->budget);
}

/* Leaves zeros in the parts. */
static void move_row_to_total(void *context, size_t i, void *scratch) {
    (void)scratch;
    const fm_row_list *l = context;
    const fm_square total = fm_gram_square(l->X, l->sums[0]);
    for (size_t k = 1; k < l->n_parts; k++) {
        double *restrict to = total.values + i * total.stride;
        double *restrict from = l->sums[k] + i * total.stride;
        for (size_t j = i; j < total.size; j++) to[j] += from[j], from[j] = 0;
    }
}

bool fm_row_list_add_gram(fm_row_list *l, double *gram, double budget) {
    l->sums[0] = gram;
    for (size_t k = 1; k < l->n_parts; k++)
        if (!l->sums[k]) l->sums[k] = FM_NEW(l->arena, double, fm_gram_entries(l->X));
    if (l->arena->failed) return true;
    fm_parallel_for(l->n_parts, l->n_threads, sum_part, &(summing){l, budget / (double)l->n_parts});
    for (size_t k = 0; k < l->n_parts; k++)
        if (l->n_done[k] < part_end(l, k)) return false;
    if (l->n_parts > 1) fm_parallel_for(l->X->n_cols + 1, l->n_threads, move_row_to_total, l);
    return true;
}
