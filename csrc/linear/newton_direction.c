/* Solves for a Newton direction: by Cholesky's method, by conjugate gradients, or for the L1
 * penalty by coordinate descent on the Gram matrix. */
#include <math.h>
#include <string.h>

#include "../linalg/cholesky.h"
#include "newton_state.h"

/* Subtracting rows leaves rounding behind, so the Gram matrix is rebuilt after this many turnovers.
 */
#define MAX_CHURN 16
/* Rough directions do while rounds are short. In a long one they zigzag, so they grow finer. */
#define ROUGHEST_TOLERANCE 0.2
#define FINEST_TOLERANCE 0.001
#define TOLERANCE_PER_STEP 0.85
#define MAX_CONJUGATE_STEPS 2000
/* They are tried first if a factorisation costs as much as this many steps, except for a loss with
 * kinks on dense rows, where they would soon have to give way. */
#define TRIAL_CONJUGATE_STEPS 12
#define MIN_TRIAL_COLUMNS 200

static size_t steps_per_factorisation(const fm_fit *fit, size_t n_free) {
    /* In a factorisation's multiply-adds: a stored value in a step, and a term of the Gram sums. */
    const bool is_sparse = fm_is_sparse(&fit->options->X);
    const double value_cost = is_sparse ? 50 : 14, term_cost = is_sparse ? 8 : 0.5;
    const double d = (double)fit->n_cols, row_size = (double)fm_mean_row_size(&fit->options->X);
    const double n_values = (double)n_free * row_size + 4 * d;
    const double cost = d * d * (d / 6 + 50) + term_cost * n_values * row_size;
    return (size_t)FM_MIN(cost / (value_cost * n_values), MAX_CONJUGATE_STEPS);
}

static bool tries_conjugate_gradients(const fm_fit *fit) {
    const fm_linear_options *options = fit->options;
    return !options->l1 && (options->squared || fm_is_sparse(&options->X)) &&
           fit->n_cols >= MIN_TRIAL_COLUMNS &&
           steps_per_factorisation(fit, fit->n_rows) >= TRIAL_CONJUGATE_STEPS;
}

void fm_newton_prepare(newton_state *s) {
    fm_fit *fit = &s->fit;
    s->is_counted = FM_NEW(&fit->arena, uint8_t, fit->n_rows);
    s->residual = FM_NEW(&fit->arena, double, fit->n_cols + 1);
    if (fit->options->factorises) {
        fm_gram_init(&s->gram, &fit->arena, &fit->options->X, fit->n_threads);
        s->factorises = !tries_conjugate_gradients(fit);
        if (s->factorises) return;
    }
    s->gains = FM_NEW(&fit->arena, double, fit->losses.count);
    s->scales = FM_NEW(&fit->arena, double, fit->n_cols + 1);
    s->conjugate = FM_NEW(&fit->arena, double, fit->n_cols + 1);
    s->product = FM_NEW(&fit->arena, double, fit->n_cols + 1);
    s->dots = FM_NEW(&fit->arena, double, fit->n_rows);
}

/* Lists the rows that have turned free or ceased to be, or all the free ones. */
static void list_free_rows(newton_state *s, bool only_switched) {
    const fm_losses l = s->fit.losses;
    const int32_t *rows = s->fit.problem->rows;
    const double *gains = s->smoothing.gains;
    size_t n_listed = 0, n_free = 0, n_switched = 0;
    for (size_t i = 0, n = s->fit.n_rows; i < n; i++) {
        bool is_free = fm_is_free(&l, i), has_switched = is_free != s->is_counted[i];
        s->listed[n_listed] = (int32_t)fm_index(rows, i);
        s->factors[n_listed] = l.costs[i] * (gains ? gains[i] : 2 * is_free - 1);
        n_listed += only_switched ? has_switched : is_free;
        n_free += is_free;
        n_switched += has_switched;
        s->is_counted[i] = is_free;
    }
    s->n_listed = n_listed, s->n_free = n_free;
    s->n_switched += n_switched;
}

/* With no free row a free intercept has no curvature. Any will do: the line search sets the length.
 */
static double intercept_curvature(const newton_state *s) {
    const fm_fit *fit = &s->fit;
    if (!fm_has_free_intercept(fit->options))
        return fit->options->l1 ? 0 : fit->options->intercept_penalty;
    return s->n_free ? 0
                     : s->smoothing.gain * fit->problem->objective / (double)fit->n_rows /
                               fit->target_scale +
                           1e-300;
}

static size_t n_unknowns(const newton_state *s) {
    return s->fit.n_cols + s->fit.options->fit_intercept;
}

static void form_hessian(newton_state *s) {
    const fm_gram *g = &s->gram;
    const size_t size = n_unknowns(s), stride = g->stride;
    const bool l1 = s->fit.options->l1;
    for (size_t i = 0; i < size; i++) {
        double *row = g->factor + i * stride;
        for (size_t j = i; j < size; j++) row[j] = s->smoothing.gain * g->sums[i * stride + j];
        for (size_t j = 0; l1 && j < i; j++) row[j] = g->factor[j * stride + i];
        /* The relative term outweighs the rounding in the sums, and so keeps the matrix definite.
         */
        row[i] = fabs(row[i]) * (1 + 1e-13) + (i < s->fit.n_cols ? !l1 : intercept_curvature(s));
    }
}

/* A sweep over the model's coordinates, with `residual` its gradient. Returns the worst violation.
 */
static double sweep_l1(newton_state *s) {
    const size_t size = n_unknowns(s);
    double worst = 0;
    for (size_t j = 0; j < size; j++) {
        const double *row = s->gram.factor + j * s->gram.stride, at = s->fit.w[j] + s->direction[j];
        const double weight = j < s->fit.n_cols ? 1 : sqrt(s->fit.options->intercept_penalty);
        const double curvature = row[j] + 1e-12;
        double move = fm_shrink(at * curvature - s->residual[j], weight) / curvature - at;
        if (move == 0) continue;
        worst = FM_MAX(worst, fabs(move) * curvature);
        s->direction[j] = (at + move) - s->fit.w[j];
        fm_add_multiple(s->residual, move, row, size);
    }
    return worst;
}

static fm_status factorised_direction(newton_state *s) {
    const size_t size = n_unknowns(s);
    FM_RESUME(s->direction_place) {
        list_free_rows(s, true);
        s->churn += s->n_listed;
        if (s->n_listed > s->n_free || s->churn > MAX_CHURN * s->n_free) {
            fm_gram_clear(&s->gram);
            list_free_rows(s, false);
            s->churn = 0;
        }
        FM_UNTIL(s->direction_place, fm_gram_add(&s->gram, s->listed, s->factors, s->n_listed));
        form_hessian(s);
        if (s->fit.options->l1) {
            memcpy(s->residual, s->gradient, size * sizeof(double));
            s->residual_goal = sweep_l1(s) / 100;
            for (s->n_inner = 0; s->n_inner < FM_MAX_L1_SWEEPS && sweep_l1(s) > s->residual_goal;
                 s->n_inner++)
                FM_PAUSE(s->direction_place);
        } else {
            FM_UNTIL(s->direction_place, fm_gram_factorise(&s->gram, size));
            for (size_t j = 0; j < size; j++) s->direction[j] = -s->gradient[j];
            fm_cholesky_solve((fm_square){s->gram.factor, size, s->gram.stride}, s->direction);
        }
    }
    return FM_CONVERGED;
}

/* With fewer free rows than columns the Hessian is the identity plus a matrix of low rank, which
 * suits conjugate gradients as it is. Otherwise they are scaled by its diagonal. */
static bool find_scales(newton_state *s) {
    fm_fit *fit = &s->fit;
    const size_t d = fit->n_cols;
    if (fit->cursor == 0) {
        for (size_t j = 0; j < d; j++) s->scales[j] = 1;
        s->scales[d] = intercept_curvature(s);
    }
    for (size_t n_values = 0; fit->cursor < s->n_listed && n_values < 8000000; fit->cursor++) {
        fm_row row = fm_row_of(&fit->options->X, (size_t)s->listed[fit->cursor]);
        double weight = s->factors[fit->cursor];
        s->scales[d] += weight;
        for (size_t e = 0; s->n_free > d && e < row.count; e++, n_values++) {
            double value = fm_get(row.values, fit->options->X.dtype, e);
            s->scales[fm_index(row.columns, e)] += weight * value * value;
        }
    }
    if (fit->cursor < s->n_listed) return false;
    fit->cursor = 0;
    if (s->n_free <= d) s->scales[d] = fm_clip(s->scales[d], 1e-300, 1);
    for (size_t j = 0; j <= d; j++) s->scales[j] = j < n_unknowns(s) ? 1 / s->scales[j] : 0;
    return true;
}

/* Sets the next conjugate direction from the residual. */
static void turn(newton_state *s, bool is_first) {
    const size_t size = s->fit.n_cols + 1;
    for (size_t j = 0; j < size; j++) s->product[j] = s->scales[j] * s->residual[j];
    double next_size = fm_dot(s->product, s->residual, size),
           kept = is_first ? 0 : next_size / s->residual_size;
    for (size_t j = 0; j < size; j++)
        s->product[j] = s->conjugate[j] = s->product[j] + kept * s->conjugate[j];
    s->residual_size = next_size;
}

static fm_status conjugate_direction(newton_state *s) {
    fm_fit *fit = &s->fit;
    const size_t d = fit->n_cols;
    FM_RESUME(s->direction_place) {
        list_free_rows(s, false);
        FM_UNTIL(s->direction_place, find_scales(s));
        for (size_t j = 0; j <= d; j++) s->residual[j] = -s->gradient[j];
        turn(s, true);
        const double tolerance =
            FM_MAX(ROUGHEST_TOLERANCE * pow(TOLERANCE_PER_STEP, s->round_steps), FINEST_TOLERANCE);
        s->residual_goal = s->residual_size * tolerance * tolerance;
        s->max_inner = fit->options->factorises ? steps_per_factorisation(fit, s->n_free)
                                                : MAX_CONJUGATE_STEPS;
        for (s->n_inner = 0; s->n_inner < s->max_inner && s->residual_size > s->residual_goal;
             s->n_inner++) {
            FM_UNTIL(s->direction_place,
                     fm_fit_dots(fit, s->listed, s->n_listed, s->conjugate, s->dots));
            s->product[d] *= intercept_curvature(s);
            for (size_t i = 0; i < s->n_listed; i++)
                s->product[d] += s->dots[i] = s->factors[i] * (s->dots[i] + s->conjugate[d]);
            FM_UNTIL(s->direction_place,
                     fm_fit_add(fit, s->listed, s->n_listed, s->dots, s->product));
            double length = s->residual_size / fm_dot(s->conjugate, s->product, d + 1);
            for (size_t j = 0; j <= d; j++) {
                s->direction[j] += length * s->conjugate[j];
                s->residual[j] -= length * s->product[j];
            }
            turn(s, false);
            FM_PAUSE(s->direction_place);
        }
        if (fit->options->factorises && s->n_inner == s->max_inner) {
            s->factorises = true;
            s->sigma = 0; /* without the limit on long rows, it would be far too stiff */
            memset(s->is_counted, 0, fit->n_rows); /* the Gram matrix is empty */
        }
    }
    return FM_CONVERGED;
}

fm_status fm_newton_direction(newton_state *s) {
    if (s->direction_place == 0) {
        memset(s->direction, 0, (s->fit.n_cols + 1) * sizeof(double));
        s->n_switched = 0;
    }
    fm_status status = s->factorises ? factorised_direction(s) : conjugate_direction(s);
    if (status != FM_RUNNING) s->direction_place = 0;
    return status;
}
