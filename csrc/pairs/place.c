/* Gathers the pairs' coefficients in the layout of `dual_coef_`. */
#include "pairs.h"

bool fm_place_coefficients(const double *values, const int64_t *lines, const int32_t *rows,
                           size_t count, double sign, fm_dual_coef out) {
    for (size_t i = 0; i < count; i++) {
        if (values[i] == 0) continue;
        const size_t line = (size_t)lines[i], row = (size_t)rows[i];
        if (line >= out.n_lines || row >= out.n_rows) return false;
        out.coef[line * out.n_rows + row] = sign * values[i];
        out.is_used[row] = true;
    }
    return true;
}
