/* Speeds coordinate descent along its slow directions, which the last few sweeps have in common. */
#include "l1_extrapolation.h"

#include <string.h>

#include "../linalg/cholesky.h"

#define HALVINGS 3
/* A trial that would have to read more values than this is given up. */
#define MAX_VALUES 4000000

void fm_extrapolation_init(fm_extrapolation *s, fm_fit *fit) {
    const size_t n_coordinates = fit->options->transposed.n_rows;
    *s = (fm_extrapolation){.fit = fit};
    s->used = fm_empty(&fit->arena, n_coordinates, sizeof(int32_t));
    s->is_used = FM_NEW(&fit->arena, bool, n_coordinates);
    for (size_t a = 0; a <= FM_PAST_SWEEPS; a++) {
        fm_l1_point *point = a < FM_PAST_SWEEPS ? &s->past[a] : &s->trial;
        point->weights = FM_NEW(&fit->arena, double, n_coordinates);
        point->errors = fm_empty(&fit->arena, fit->n_rows, sizeof(double));
    }
}

/* Newton's step in the span of the moves from each of the `count` past points to the present. */
static void find_shares(const fm_extrapolation *s, size_t count, double *shares) {
    const fm_fit *fit = s->fit;
    const fm_losses *l = &fit->losses;
    double hessian[FM_PAST_SWEEPS * FM_PAST_SWEEPS] = {0}, moves[FM_PAST_SWEEPS];
    for (size_t i = 0; i < fit->n_rows; i++) {
        const double slack = fm_slack(l, i, l->errors[i]), curvature = 2 * l->costs[i];
        if (slack == 0) continue;
        for (size_t a = 0; a < count; a++) moves[a] = l->errors[i] - s->past[a].errors[i];
        for (size_t a = 0; a < count; a++) {
            shares[a] -= curvature * slack * moves[a];
            for (size_t b = a; b < count; b++)
                hessian[a * count + b] += curvature * moves[a] * moves[b];
        }
    }
    for (size_t u = 0; u < s->n_used; u++) {
        const size_t j = (size_t)s->used[u];
        const double w = fit->w[j], slope = fm_l1_factor(fit->options, j) * ((w > 0) - (w < 0));
        for (size_t a = 0; a < count; a++) shares[a] -= slope * (w - s->past[a].weights[u]);
    }
    for (size_t a = 0; a < count; a++) hessian[a * count + a] *= 1 + 1e-10;
    fm_cholesky_rows((fm_square){hessian, count, count}, 0, count);
    fm_cholesky_solve((fm_square){hessian, count, count}, shares);
}

/* Fills in `trial`, where no weight crosses or leaves zero. Returns the objective's change. */
static double try_shares(fm_extrapolation *s, size_t count, const double *shares) {
    const fm_fit *fit = s->fit;
    const fm_losses *l = &fit->losses;
    double *errors = s->trial.errors, change = 0;
    memcpy(errors, l->errors, fit->n_rows * sizeof(double));
    for (size_t a = 0; a < count; a++)
        for (size_t i = 0; i < fit->n_rows; i++)
            errors[i] += shares[a] * (l->errors[i] - s->past[a].errors[i]);
    for (size_t u = 0, n_values = 0; u < s->n_used; u++) {
        const size_t j = (size_t)s->used[u];
        const double w = fit->w[j], penalty = fm_l1_factor(fit->options, j);
        double next = w;
        for (size_t a = 0; a < count; a++) next += shares[a] * (w - s->past[a].weights[u]);
        if (penalty > 0 && next != 0 && next * w <= 0) {
            const fm_row column = fm_row_of(&fit->options->transposed, j);
            if ((n_values += column.count) > MAX_VALUES) return INFINITY;
            fm_simd_for(FM_FLOAT64)->row_add(&column, next, errors);
            next = 0;
        }
        s->trial.weights[u] = next;
        change += penalty * (fabs(next) - fabs(w));
    }
    for (size_t i = 0; i < fit->n_rows; i++) {
        const double before = fm_slack(l, i, l->errors[i]), after = fm_slack(l, i, errors[i]);
        change += l->costs[i] * (after - before) * (after + before);
    }
    return change;
}

bool fm_extrapolate(fm_extrapolation *s) {
    fm_fit *fit = s->fit;
    const size_t count = FM_MIN(s->n_sweeps, FM_PAST_SWEEPS), bytes = fit->n_rows * sizeof(double);
    double shares[FM_PAST_SWEEPS] = {0};
    find_shares(s, count, shares);
    bool is_better = false;
    for (int halvings = 0; count && !is_better && halvings <= HALVINGS; halvings++) {
        is_better = try_shares(s, count, shares) < 0;
        for (size_t a = 0; a < count; a++) shares[a] /= 2;
    }
    const fm_l1_point oldest = s->past[s->n_sweeps++ % FM_PAST_SWEEPS];
    memcpy(oldest.errors, fit->losses.errors, bytes);
    for (size_t u = 0; u < s->n_used; u++) oldest.weights[u] = fit->w[s->used[u]];
    if (!is_better) return false;
    memcpy(fit->losses.errors, s->trial.errors, bytes);
    for (size_t u = 0; u < s->n_used; u++) fit->w[s->used[u]] = s->trial.weights[u];
    return true;
}
