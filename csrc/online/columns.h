/* Weights that are kept column by column, so that a call on a few sparse rows need not touch the
 * rest. A column that calls have passed over catches up with them when it is next read. */
#ifndef FM_ONLINE_COLUMNS_H
#define FM_ONLINE_COLUMNS_H

#include "../runtime/matrix.h"

/* What a call does to a weight w on a column that it lacks: it adds scale_sum * w to the sum of the
 * iterates, multiplies w by `scale`, and then moves it `l1` towards 0. */
typedef struct {
    double scale, scale_sum, l1;
} fm_drift;

/* All the calls up to one. With the products p of the scales before each call, `l1` sums each l1
 * divided by the p after it, `scale_sum` sums p * scale_sum, and `l1_sum` sums that times `l1`. */
typedef struct {
    double scale, scale_sum, l1, l1_sum;
} fm_drift_total;

typedef struct {
    size_t n_units;
    double *weights, *sums;       /* (n_cols, n_units); the sums of the iterates may be NULL */
    int32_t *ages;                /* (n_cols): the calls that each column has had */
    const fm_drift_total *totals; /* (n_calls + 1) */
    int32_t n_calls;
} fm_columns;

/* Lists the columns in which a sparse X stores anything, ascending, and writes the place among them
 * of each stored value. Returns how many there are, or SIZE_MAX if memory ran out. */
size_t fm_stored_columns(const fm_matrix *X, int32_t *columns, int32_t *places);

/* `weights` and `sums` have a row of `width` for each unit, which starts with the given columns.
 * Writing leaves alone a column that is up to date, so it can be repeated. */
void fm_read_columns(const fm_columns *kept, const int32_t *columns, size_t count, size_t width,
                     double *weights, double *sums);
void fm_write_columns(const fm_columns *kept, const int32_t *columns, size_t count, size_t width,
                      const double *weights, const double *sums);

#endif
