/* Fills long arrays on the threads, which then share the faults of the fresh pages too. */
#ifndef FM_FILLS_H
#define FM_FILLS_H

#include "../runtime/common.h"

void fm_copy_values(const double *values, size_t count, double *out, size_t n_threads);

/* out (n_tables, count) = tables[:, places], for tables (n_tables, width). A place that is out of
 * range takes the last column. */
void fm_look_up(const double *tables, size_t n_tables, size_t width, const int32_t *places,
                size_t count, double *out, size_t n_threads);

#endif
