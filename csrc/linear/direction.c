/* Solves for a Newton direction: by Cholesky's method among the columns or the free rows, by
 * conjugate gradients, or for the L1 penalty by coordinate descent on the Gram matrix. */
#include "direction.h"

#include <assert.h>
#include <string.h>

#include "../runtime/resume.h"
#include "../linalg/vectors.h"
#include "objective.h"

/* Subtracting rows leaves rounding behind, so the Gram matrix is rebuilt after this many turnovers,
 * and when a diagonal entry of the Hessian has fallen by this factor. */
#define MAX_CHURN 16
#define MAX_FALL 1e5
/* This share of a diagonal entry's peak outweighs that rounding, and keeps the Hessian definite. */
#define ROUNDING 1e-13
/* Rough directions do while rounds are short. In a long one they zigzag, so they grow finer. */
#define ROUGHEST_TOLERANCE 0.2
#define FINEST_TOLERANCE 0.001
#define TOLERANCE_PER_STEP 0.85
#define MAX_CONJUGATE_STEPS 2000
/* They are tried first if a factorisation costs as much as this many steps, except for a loss with
 * kinks on dense rows, where they would soon have to give way, and for rows that are elsewhere,
 * where each step is a round trip. */
#define TRIAL_CONJUGATE_STEPS 12
#define MIN_TRIAL_COLUMNS 200
/* In that cost, a step bears this share of the Gram matrix of all the rows. */
#define TRIAL_GRAM_SHARE 0.25
/* While over this share of the free rows switch in a step, an exact Hessian is of little use. That
 * of dense rows with this many columns is then summed over a sample, of that many rows for each. */
#define UNSETTLED_SHARE 0.2
#define MIN_SAMPLED_COLUMNS 200
#define SAMPLE_ROWS_PER_COLUMN 8
/* From this many columns on, the system is solved among the free rows once they are fewer than this
 * share of the columns, unless the Hessian is too stiff for the subtraction that this takes. */
#define MIN_ROW_SPACE_COLUMNS 100
#define ROW_SPACE_SHARE 0.9
#define MAX_ROW_SPACE_STIFFNESS 1e12
/* The multiply-adds of a factorisation between two pauses. */
#define STEP_COST 3e8

static size_t steps_per_factorisation(const fm_matrix *X, size_t n_free, double gram_share) {
    /* In a factorisation's multiply-adds: a stored value in a step, and a term of the Gram sums. */
    const bool is_sparse = fm_is_sparse(X);
    const double value_cost = is_sparse ? 50 : 14, term_cost = is_sparse ? 8 : 0.5;
    const double size = (double)FM_MIN(X->n_cols, n_free), row_size = (double)fm_mean_row_size(X);
    const double n_values = (double)n_free * row_size + 4 * (double)X->n_cols;
    const double cost =
        size * size * (size / 6 + 50) + gram_share * term_cost * n_values * row_size;
    return (size_t)fm_clip(cost / (value_cost * n_values), 1, MAX_CONJUGATE_STEPS);
}

static bool tries_conjugate_gradients(const fm_linear_problem *p) {
    const fm_linear_options *options = p->options;
    return !p->exchange && !options->l1 && (options->squared || fm_is_sparse(&options->X)) &&
           options->X.n_cols >= MIN_TRIAL_COLUMNS &&
           steps_per_factorisation(&options->X, p->n_rows, TRIAL_GRAM_SHARE) >=
               TRIAL_CONJUGATE_STEPS;
}

static size_t n_cols(const fm_direction *s) { return s->problem->options->X.n_cols; }

static size_t n_unknowns(const fm_direction *s) {
    return n_cols(s) + s->problem->options->fit_intercept;
}

void fm_direction_init(fm_direction *s, fm_arena *arena, fm_blocks *blocks) {
    *s = (fm_direction){.blocks = blocks, .problem = blocks->problem};
    const fm_linear_options *options = s->problem->options;
    assert(options->factorises || !options->l1);
    const size_t size = n_cols(s) + 1, stride = fm_square_stride(size);
    s->vector = FM_NEW(arena, double, size);
    s->residual = FM_NEW(arena, double, size);
    if (options->factorises) {
        s->gram = fm_gram_square(&options->X, FM_NEW(arena, double, size *stride));
        s->hessian = (fm_square){FM_NEW(arena, double, size *stride), n_unknowns(s), stride};
        s->peaks = FM_NEW(arena, double, size);
        s->panel = FM_NEW(arena, double, FM_PIVOT_ROWS *stride);
        if (!options->l1 && blocks->has_list && n_cols(s) >= MIN_ROW_SPACE_COLUMNS)
            fm_row_space_init(&s->row_space, arena, &options->X, s->gram, blocks->n_threads);
        s->factorises = !tries_conjugate_gradients(s->problem);
        if (s->factorises) return;
    }
    s->scales = FM_NEW(arena, double, size);
    s->conjugate = FM_NEW(arena, double, size);
    s->product = FM_NEW(arena, double, size);
}

/* With no free row a free intercept has no curvature. Any will do: the line search sets the length.
 */
static double intercept_curvature(const fm_direction *s, double gain) {
    const fm_linear_options *options = s->problem->options;
    if (!fm_has_free_intercept(options)) return options->l1 ? 0 : options->intercept_penalty;
    if (s->counts.n_free) return 0;
    return gain * s->problem->objective / s->blocks->totals.target_size + 1e-300;
}

/* Notes the peaks of the Gram matrix's diagonal. Returns true if an entry lies far below its own,
 * as when the last row with a missing-value code in that column has left. */
static bool note_peaks(fm_direction *s, double gain) {
    bool has_fallen = false;
    for (size_t i = 0; i < s->gram.size; i++) {
        const double entry = s->gram.values[i * s->gram.stride + i];
        s->peaks[i] = FM_MAX(s->peaks[i], entry);
        has_fallen |= s->peaks[i] > MAX_FALL * (entry + 1 / gain);
    }
    return has_fallen;
}

static void form_hessian(fm_direction *s, double gain) {
    const size_t size = s->hessian.size = n_unknowns(s), stride = s->hessian.stride;
    const bool l1 = s->problem->options->l1;
    for (size_t i = 0; i < size; i++) {
        double *row = s->hessian.values + i * stride;
        for (size_t j = i; j < size; j++) row[j] = gain * s->gram.values[i * stride + j];
        for (size_t j = 0; l1 && j < i; j++) row[j] = s->hessian.values[j * stride + i];
        row[i] += ROUNDING * gain * s->peaks[i];
        row[i] += i < n_cols(s) ? !l1 : intercept_curvature(s, gain);
    }
}

static bool factorise(fm_direction *s) {
    const size_t size = s->hessian.size;
    for (double cost = 0; s->n_factorised < size && cost < STEP_COST;
         s->n_factorised += FM_PIVOT_ROWS)
        cost += fm_cholesky_block(s->hessian, s->n_factorised, s->panel, s->blocks->n_threads);
    return s->n_factorised >= size;
}

/* A sweep over the model's coordinates, with `residual` its gradient. Returns the worst violation.
 */
static double sweep_l1(fm_direction *s) {
    const size_t size = s->hessian.size;
    const double *w = s->problem->weights;
    double worst = 0;
    for (size_t j = 0; j < size; j++) {
        const double *row = s->hessian.values + j * s->hessian.stride, at = w[j] + s->vector[j];
        const double penalty = fm_l1_factor(s->problem->options, j), curvature = row[j] + 1e-12;
        double move = fm_shrink(at * curvature - s->residual[j], penalty) / curvature - at;
        if (move == 0) continue;
        worst = FM_MAX(worst, fabs(move) * curvature);
        s->vector[j] = (at + move) - w[j];
        fm_add_multiple(s->residual, move, row, size);
    }
    return worst;
}

static size_t suitable_sampling(const fm_direction *s) {
    const fm_free_counts counts = s->counts;
    const bool is_dear = s->blocks->has_list && !fm_is_sparse(&s->problem->options->X) &&
                         n_cols(s) >= MIN_SAMPLED_COLUMNS;
    if (!is_dear || (double)counts.n_switched < UNSETTLED_SHARE * (double)counts.n_free) return 1;
    return FM_MAX(counts.n_free / (SAMPLE_ROWS_PER_COLUMN * n_cols(s)), 1);
}

static bool needs_rebuilding(const fm_direction *s) {
    const fm_free_counts counts = s->counts;
    const size_t sampling = suitable_sampling(s);
    if (s->is_among_rows || s->churn > MAX_CHURN * counts.n_free) return true;
    if (sampling > 1 && counts.n_switched == counts.n_free) return true; /* as at the start */
    return counts.n_switched > counts.n_free || 2 * sampling <= s->blocks->list.sampling;
}

static bool suits_row_space(const fm_direction *s, double gain) {
    const fm_row_totals totals = s->blocks->totals;
    const double share = s->is_among_rows ? 1 : ROW_SPACE_SHARE; /* as each change is dear */
    return s->row_space.X && (double)s->counts.n_free <= share * (double)n_cols(s) &&
           gain * totals.cost * totals.longest_row * totals.longest_row < MAX_ROW_SPACE_STIFFNESS;
}

static fm_status direction_among_rows(fm_direction *s, const fm_quadratic_model *model) {
    FM_RESUME(s->inner_place) {
        if (!s->is_among_rows) {
            s->is_among_rows = true;
            s->blocks->list.sampling = 1;
            s->row_space.count = s->row_space.n_known = 0;
            FM_UNTIL(s->inner_place, fm_blocks_list_free(s->blocks, false));
        }
        fm_row_space_update(&s->row_space, &s->blocks->list);
        FM_UNTIL(s->inner_place, fm_row_space_multiply(&s->row_space));
        s->hessian.size = s->row_space.count;
        fm_row_space_form(&s->row_space, model->gain, s->hessian);
        FM_UNTIL(s->inner_place, factorise(s));
        const double curvature =
            s->problem->options->fit_intercept ? intercept_curvature(s, model->gain) : INFINITY;
        s->blocks->arena->failed |=
            !fm_row_space_solve(&s->row_space, s->hessian, model->gradient, curvature, s->vector);
    }
    return FM_CONVERGED;
}

static fm_status direction_among_columns(fm_direction *s, const fm_quadratic_model *model) {
    const size_t size = n_unknowns(s);
    FM_RESUME(s->inner_place) {
        s->churn += s->counts.n_switched;
        s->rebuilds = needs_rebuilding(s);
        s->is_among_rows = false;
        if (!s->rebuilds) {
            FM_UNTIL(s->inner_place, fm_blocks_add_gram(s->blocks, s->gram.values));
            s->rebuilds = note_peaks(s, model->gain);
        }
        if (s->rebuilds) {
            memset(s->gram.values, 0, s->gram.size * s->gram.stride * sizeof(double));
            memset(s->peaks, 0, s->gram.size * sizeof(double));
            s->churn = 0;
            s->blocks->list.sampling = suitable_sampling(s);
            FM_UNTIL(s->inner_place, fm_blocks_list_free(s->blocks, false));
            FM_UNTIL(s->inner_place, fm_blocks_add_gram(s->blocks, s->gram.values));
            note_peaks(s, model->gain);
        }
        form_hessian(s, model->gain);
        if (s->problem->options->l1) {
            memcpy(s->residual, model->gradient, size * sizeof(double));
            s->residual_goal = sweep_l1(s) / 100;
            for (s->n_inner = 0; s->n_inner < FM_MAX_L1_SWEEPS && sweep_l1(s) > s->residual_goal;
                 s->n_inner++)
                FM_PAUSE(s->inner_place);
        } else {
            FM_UNTIL(s->inner_place, factorise(s));
            for (size_t j = 0; j < size; j++) s->vector[j] = -model->gradient[j];
            fm_cholesky_solve(s->hessian, s->vector);
        }
    }
    return FM_CONVERGED;
}

static fm_status factorised_direction(fm_direction *s, const fm_quadratic_model *model) {
    FM_RESUME(s->place) {
        FM_UNTIL(s->place, fm_blocks_list_free(s->blocks, true));
        s->counts = s->blocks->sums.counts;
        s->n_factorised = 0;
        s->inner_place = 0;
        if (suits_row_space(s, model->gain))
            FM_UNTIL(s->place, direction_among_rows(s, model) != FM_RUNNING);
        else FM_UNTIL(s->place, direction_among_columns(s, model) != FM_RUNNING);
    }
    return FM_CONVERGED;
}

/* Sets the next conjugate direction from the residual, and starts `product` as a copy of it. */
static void next_conjugate(fm_direction *s, bool is_first) {
    const size_t size = n_cols(s) + 1;
    for (size_t j = 0; j < size; j++) s->product[j] = s->scales[j] * s->residual[j];
    double next_size = fm_dot(s->product, s->residual, size),
           kept = is_first ? 0 : next_size / s->residual_size;
    for (size_t j = 0; j < size; j++)
        s->product[j] = s->conjugate[j] = s->product[j] + kept * s->conjugate[j];
    s->residual_size = next_size;
}

static fm_status conjugate_direction(fm_direction *s, const fm_quadratic_model *model) {
    const fm_linear_options *options = s->problem->options;
    const size_t d = n_cols(s);
    FM_RESUME(s->place) {
        FM_UNTIL(s->place, fm_blocks_list_free(s->blocks, false));
        s->counts = s->blocks->sums.counts;

        /* With fewer free rows than columns the Hessian is the identity plus a matrix of low rank,
         * which suits conjugate gradients as it is. Otherwise they are scaled by its diagonal. */
        for (size_t j = 0; j < d; j++) s->scales[j] = 1;
        s->scales[d] = intercept_curvature(s, model->gain);
        FM_UNTIL(s->place, fm_blocks_add_diagonal(s->blocks, s->counts.n_free <= d, s->scales));
        if (s->counts.n_free <= d) s->scales[d] = fm_clip(s->scales[d], 1e-300, 1);
        for (size_t j = 0; j < d; j++) s->scales[j] = 1 / s->scales[j];
        s->scales[d] = options->fit_intercept ? 1 / s->scales[d] : 0;

        for (size_t j = 0; j <= d; j++) s->residual[j] = -model->gradient[j];
        next_conjugate(s, true);
        const double tolerance = FM_MAX(
            ROUGHEST_TOLERANCE * pow(TOLERANCE_PER_STEP, model->round_steps), FINEST_TOLERANCE);
        s->residual_goal = s->residual_size * tolerance * tolerance;
        s->max_inner = options->factorises
                           ? steps_per_factorisation(&options->X, s->counts.n_free, 1)
                           : MAX_CONJUGATE_STEPS;
        for (s->n_inner = 0; s->n_inner < s->max_inner && s->residual_size > s->residual_goal;
             s->n_inner++) {
            s->product[d] *= intercept_curvature(s, model->gain);
            FM_UNTIL(s->place, fm_blocks_add_product(s->blocks, s->conjugate, s->product));
            double length = s->residual_size / fm_dot(s->conjugate, s->product, d + 1);
            for (size_t j = 0; j <= d; j++) {
                s->vector[j] += length * s->conjugate[j];
                s->residual[j] -= length * s->product[j];
            }
            next_conjugate(s, false);
            FM_PAUSE(s->place);
        }
        if (options->factorises && s->n_inner == s->max_inner) {
            s->factorises = true;
            s->churn = SIZE_MAX / 2; /* the Gram matrix is still to be built */
        }
    }
    return FM_CONVERGED;
}

bool fm_direction_solve(fm_direction *s, const fm_quadratic_model *model) {
    if (s->place == 0) memset(s->vector, 0, (n_cols(s) + 1) * sizeof(double));
    fm_status status =
        s->factorises ? factorised_direction(s, model) : conjugate_direction(s, model);
    if (status == FM_RUNNING) return false;
    s->place = 0;
    return true;
}
