/* The weights of several linear units that read the same rows. */
#ifndef FM_UNITS_H
#define FM_UNITS_H

#include "common.h"

/* Units that lie side by side are read in whole vectors, of at most this many doubles. */
enum { FM_UNIT_PADDING = 8 };

/* Weight j of unit u is weights[u * unit_stride + j * feature_stride]. Dense rows need
 * feature_stride 1. Sparse rows take that too, but are faster with unit_stride 1. */
typedef struct {
    size_t count;
    double *weights;
    size_t unit_stride, feature_stride;
} fm_units;

#endif
