/* Distances from plain differences, for rows too far from the origin to be expanded. */
#include <math.h>

#include "kernel.h"

double fm_exact_distance(const fm_kernel *kernel, fm_row x, fm_dtype x_type, fm_row z,
                         fm_dtype z_type) {
    double sum = 0;
    for (size_t a = 0, b = 0; a < x.count || b < z.count;) {
        size_t x_column = a < x.count ? fm_index(x.columns, a) : SIZE_MAX;
        size_t z_column = b < z.count ? fm_index(z.columns, b) : SIZE_MAX;
        double difference = x_column <= z_column ? fm_get(x.values, x_type, a++) : 0;
        if (z_column <= x_column) difference -= fm_get(z.values, z_type, b++);
        difference *= kernel->scale;
        sum += kernel->metric == FM_L1_DISTANCE ? fabs(difference) : difference * difference;
    }
    return sum;
}
