/* Passes over a whole matrix that need no vector code. */
#include "matrix.h"

bool fm_is_canonical(const fm_matrix *X, size_t n_stored) {
    if (X->offsets[0] != 0) return false;
    for (size_t i = 0; i < X->n_rows; i++) {
        int64_t start = X->offsets[i], end = X->offsets[i + 1];
        if (end < start || (size_t)end > n_stored) return false;
        if (start == end) continue;
        int ascends = X->columns[start] >= 0 && (size_t)X->columns[end - 1] < X->n_cols;
        for (int64_t e = start + 1; e < end; e++) ascends &= X->columns[e - 1] < X->columns[e];
        if (!ascends) return false;
    }
    return true;
}

size_t fm_widest_row(const fm_matrix *X) {
    if (!fm_is_sparse(X)) return X->n_cols;
    size_t widest = 0;
    for (size_t i = 0; i < X->n_rows; i++) widest = FM_MAX(widest, fm_row_of(X, i).count);
    return widest;
}

/* Writes before it tests, to spare a branch: the arrays need room for one entry more. */
FM_INLINE size_t append(int32_t *columns, double *values, size_t count, size_t column,
                        double value) {
    if (columns) columns[count] = (int32_t)column, values[count] = value;
    return count + (value != 0);
}

void fm_compress(const fm_matrix *X, const double *shift, const int32_t *shifted, size_t n_shifted,
                 int64_t *offsets, int32_t *columns, double *values) {
    assert(fm_ascends_below(shifted, n_shifted, X->n_cols));
    const fm_dtype dtype = X->dtype;
    size_t count = 0;
    offsets[0] = 0;
    for (size_t i = 0; i < X->n_rows; i++) {
        fm_row row = fm_row_of(X, i);
        if (!row.columns) {
            for (size_t j = 0; j < row.count; j++)
                count = append(columns, values, count, j, fm_get(row.values, dtype, j) - shift[j]);
        } else {
            for (size_t k = 0, s = 0; k < row.count || s < n_shifted;) {
                int32_t stored = k < row.count ? row.columns[k] : INT32_MAX;
                int32_t moved = s < n_shifted ? shifted[s] : INT32_MAX;
                double value = stored <= moved ? fm_get(row.values, dtype, k++) : 0;
                if (moved <= stored) value -= shift[shifted[s++]];
                count = append(columns, values, count, (size_t)FM_MIN(stored, moved), value);
            }
        }
        offsets[i + 1] = (int64_t)count;
    }
}
