/* Measures how many of the values in X are not zero, however they are stored. */
#include "online.h"

/* Enough for the share to a few per cent, in a small part of an epoch's time. */
#define SAMPLE_ROWS 512

double fm_density(const fm_matrix *X) {
    const size_t n_sampled = FM_MIN(X->n_rows, SAMPLE_ROWS);
    size_t count = 0;
    for (size_t i = 0; i < n_sampled; i++) {
        const fm_row x = fm_row_of(X, i * X->n_rows / n_sampled);
        if (X->dtype == FM_FLOAT32)
            for (size_t e = 0; e < x.count; e++) count += ((const float *)x.values)[e] != 0;
        else
            for (size_t e = 0; e < x.count; e++) count += ((const double *)x.values)[e] != 0;
    }
    return (double)count / ((double)n_sampled * (double)X->n_cols);
}
