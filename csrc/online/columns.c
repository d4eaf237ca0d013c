/* Reads and writes a few columns of the weights, and brings them up to date. */
#include "columns.h"

#include <math.h>
#include <stdlib.h>

/* How many columns ahead the weights are fetched. */
#define LEAD 16

size_t fm_stored_columns(const fm_matrix *X, int32_t *columns, int32_t *places) {
    const size_t n_stored = fm_row_start(X, X->n_rows), n_words = fm_ceil_div(X->n_cols, 64);
    uint64_t *is_stored = calloc(n_words, sizeof *is_stored);
    /* Only the entries of stored columns are touched. */
    int32_t *place_of = malloc(X->n_cols * sizeof *place_of);
    size_t count = SIZE_MAX;
    if (is_stored && place_of) {
        count = 0;
        for (size_t e = 0; e < n_stored; e++)
            is_stored[X->columns[e] >> 6] |= UINT64_C(1) << (X->columns[e] & 63);
        for (size_t word = 0; word < n_words; word++) {
            for (uint64_t bits = is_stored[word]; bits; bits &= bits - 1) {
                columns[count] = (int32_t)(64 * word) + __builtin_ctzll(bits);
                place_of[columns[count]] = (int32_t)count;
                count++;
            }
        }
        for (size_t e = 0; e < n_stored; e++) places[e] = place_of[X->columns[e]];
    }
    free(is_stored);
    free(place_of);
    return count;
}

FM_INLINE void fetch_column(const fm_columns *kept, size_t column) {
    const size_t n = kept->n_units;
    __builtin_prefetch(kept->ages + column);
    for (size_t u = 0; u < n + 7; u += 8) {
        const size_t at = column * n + FM_MIN(u, n - 1);
        __builtin_prefetch(kept->weights + at);
        if (kept->sums) __builtin_prefetch(kept->sums + at);
    }
}

/* The first total in (low, high] whose l1 reaches the given one, or `high`. */
static const fm_drift_total *first_reaching(const fm_drift_total *low, const fm_drift_total *high,
                                            double l1) {
    if (high->l1 < l1) return high;
    while (high - low > 1) {
        const fm_drift_total *middle = low + (high - low) / 2;
        if (middle->l1 < l1) low = middle;
        else high = middle;
    }
    return high;
}

void fm_read_columns(const fm_columns *kept, const int32_t *columns, size_t count, size_t width,
                     double *weights, double *sums) {
    const size_t n = kept->n_units;
    const fm_drift_total *now = kept->totals + kept->n_calls;
    for (size_t k = 0; k < count; k++) {
        fetch_column(kept, (size_t)columns[FM_MIN(k + LEAD, count - 1)]);
        const size_t at = (size_t)columns[k] * n;
        const fm_drift_total *then = kept->totals + FM_MIN(kept->ages[columns[k]], kept->n_calls);
        const double scale = now->scale / then->scale, l1 = (now->l1 - then->l1) * now->scale;
        const double scale_sum = (now->scale_sum - then->scale_sum) / then->scale;
        if (l1 == 0) {
            for (size_t u = 0; u < n; u++) weights[u * width + k] = scale * kept->weights[at + u];
            for (size_t u = 0; sums && u < n; u++)
                sums[u * width + k] = kept->sums[at + u] + scale_sum * kept->weights[at + u];
            continue;
        }
        for (size_t u = 0; u < n; u++) {
            const double w = kept->weights[at + u], size = scale * fabs(w) - l1;
            weights[u * width + k] = size > 0 ? copysign(size, w) : 0;
            if (!sums) continue;
            sums[u * width + k] = kept->sums[at + u];
            if (w == 0) continue;
            /* The weight adds to the sum until the call that takes it to 0. */
            const double reach = fabs(w) / then->scale + then->l1;
            const fm_drift_total *end = first_reaching(then, now, reach);
            sums[u * width + k] += copysign(
                reach * (end->scale_sum - then->scale_sum) - (end->l1_sum - then->l1_sum), w);
        }
    }
}

void fm_write_columns(const fm_columns *kept, const int32_t *columns, size_t count, size_t width,
                      const double *weights, const double *sums) {
    const size_t n = kept->n_units;
    for (size_t k = 0; k < count; k++) {
        if (kept->ages[columns[k]] >= kept->n_calls) continue;
        fetch_column(kept, (size_t)columns[FM_MIN(k + LEAD, count - 1)]);
        const size_t at = (size_t)columns[k] * n;
        for (size_t u = 0; u < n; u++) kept->weights[at + u] = weights[u * width + k];
        for (size_t u = 0; sums && u < n; u++) kept->sums[at + u] = sums[u * width + k];
        kept->ages[columns[k]] = kept->n_calls;
    }
}
