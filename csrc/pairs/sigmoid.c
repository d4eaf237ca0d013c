/* Platt's sigmoid, by Newton's method with backtracking (Lin, Lin and Weng, 2007). */
#include <math.h>

#include "pairs.h"

#define MAX_STEPS 100
#define TYPICAL_SLOPE -3.0
#define RIDGE 1e-12

typedef struct {
    double loss, gradient[2], hessian[3];
} local_model;

static local_model evaluate(const double *values, const double *signed_weights, size_t n_rows,
                            const double targets[2], const double at[2]) {
    local_model m = {0, {0, 0}, {RIDGE, 0, RIDGE}};
    for (size_t i = 0; i < n_rows; i++) {
        double weight = fabs(signed_weights[i]), target = targets[signed_weights[i] > 0],
               value = values[i];
        double z = at[0] * value + at[1], small = exp(-fabs(z)), share = 1 / (1 + small);
        double residual = weight * (target - (z > 0 ? small : 1) * share);
        double curvature = weight * small * share * share;
        m.loss += weight * ((target - (z < 0)) * z - log(share));
        m.gradient[0] += residual * value, m.gradient[1] += residual;
        m.hessian[0] += curvature * value * value, m.hessian[1] += curvature * value,
            m.hessian[2] += curvature;
    }
    return m;
}

void fm_fit_sigmoid(const double *values, const double *signed_weights, size_t n_rows,
                    double *slope, double *offset) {
    double totals[2] = {0, 0};
    for (size_t i = 0; i < n_rows; i++) totals[signed_weights[i] > 0] += fabs(signed_weights[i]);
    /* Targets short of 0 and 1 keep the slope finite when the values separate the classes. */
    const double targets[2] = {1 / (totals[0] + 2), (totals[1] + 1) / (totals[1] + 2)};
    double at[2] = {TYPICAL_SLOPE, 0};
    local_model m = evaluate(values, signed_weights, n_rows, targets, at);
    for (int step = 0; step < MAX_STEPS; step++) {
        double determinant = m.hessian[0] * m.hessian[2] - m.hessian[1] * m.hessian[1];
        double direction[2] = {
            (m.hessian[1] * m.gradient[1] - m.hessian[2] * m.gradient[0]) / determinant,
            (m.hessian[1] * m.gradient[0] - m.hessian[0] * m.gradient[1]) / determinant};
        double descent = -(direction[0] * m.gradient[0] + direction[1] * m.gradient[1]);
        if (!(descent > 1e-9 * m.loss)) break;
        double length = 1;
        for (; length > 1e-10; length /= 2) {
            double trial[2] = {at[0] + length * direction[0], at[1] + length * direction[1]};
            local_model next = evaluate(values, signed_weights, n_rows, targets, trial);
            if (!(next.loss < m.loss - 1e-4 * length * descent)) continue;
            m = next, at[0] = trial[0], at[1] = trial[1];
            break;
        }
        if (length <= 1e-10) break;
    }
    *slope = at[0], *offset = at[1];
}
