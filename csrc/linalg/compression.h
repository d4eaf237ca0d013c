/* fm_compress, on several threads. Both functions return false if memory is short. */
#ifndef FM_COMPRESSION_H
#define FM_COMPRESSION_H

#include "../runtime/matrix.h"

/* The arguments of fm_compress. */
typedef struct {
    const fm_matrix *X;
    const double *shift;
    const int32_t *shifted;
    size_t n_shifted;
    int64_t *offsets;
    int32_t *columns;
    double *values;
} fm_compression;

bool fm_find_offsets(const fm_compression *job, size_t n_threads);
/* Fills the columns and the values, once the offsets are known. */
bool fm_fill_entries(const fm_compression *job, size_t n_threads);

#endif
