/* Tells whether rows are mostly zeros, however they are stored. */
#include "online.h"

/* Values counted between two looks at the limit. */
#define BLOCK 1024

bool fm_has_fewer_nonzeros(const fm_matrix *X, size_t limit) {
    const size_t n_stored = fm_is_sparse(X) ? (size_t)X->offsets[X->n_rows] : X->n_rows * X->n_cols;
    const float *floats = X->values;
    const double *doubles = X->values;
    size_t count = 0;
    for (size_t first = 0; count < limit && count + (n_stored - first) >= limit;) {
        const size_t end = FM_MIN(n_stored, first + BLOCK);
        if (X->dtype == FM_FLOAT32)
            for (size_t i = first; i < end; i++) count += floats[i] != 0;
        else
            for (size_t i = first; i < end; i++) count += doubles[i] != 0;
        first = end;
    }
    return count < limit;
}
