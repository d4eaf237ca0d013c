/* Checks the core with no Python around it, which is how it runs under ThreadSanitizer and on an
 * emulated processor: products and kernels against plain loops, SMO against its conditions, and
 * the pool under several callers at once. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel/sweep.h"
#include "linalg/passes.h"
#include "runtime/pool.h"
#include "runtime/random.h"
#include "simd/simd.h"
#include "smo/smo.h"

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

/* From MANY rows on, SMO's rounds overlap. */
enum { FEW = 300, MANY = 4500, COLS = 7, SIDE = 128 };

static double draw(uint64_t *seed) { return (double)(fm_random(seed) >> 11) * 0x1p-52 - 1; }

static void check_product(fm_dtype dtype, size_t n_rows, size_t n_cols, size_t depth) {
    static double a[SIDE * SIDE], b[SIDE * SIDE], out[SIDE * SIDE];
    uint64_t seed = 1;
    for (size_t i = 0; i < SIDE * 20; i++)
        fm_set(a, dtype, i, draw(&seed)), fm_set(b, dtype, i, draw(&seed));
    const fm_simd *simd = fm_simd_for(dtype);
    simd->multiply(&(fm_product){
        .n_rows = n_rows,
        .n_cols = n_cols,
        .depth = depth,
        .a = a,
        .a_row_stride = SIDE,
        .a_depth_stride = 1,
        .b = b,
        .bias = fm_at(b, dtype, depth * SIDE),
        .b_depth_stride = SIDE,
        .b_panel_stride = simd->panel_cols,
        .out = out,
        .out_stride = SIDE,
        .first_step = FM_FROM_BIAS,
        .last_step = FM_STORE_POSITIVE,
    });
    for (size_t i = 0; i < n_rows; i++) {
        for (size_t j = 0; j < n_cols; j++) {
            double sum = fm_get(b, dtype, depth * SIDE + j);
            for (size_t k = 0; k < depth; k++)
                sum += fm_get(a, dtype, i * SIDE + k) * fm_get(b, dtype, k * SIDE + j);
            CHECK(fabs(fm_get(out, dtype, i * SIDE + j) - fmax(sum, 0)) <
                  (dtype == FM_FLOAT32 ? 1e-5 : 1e-13));
        }
    }
}

static double gaussian(const double *x, const double *z) {
    double distance = 0;
    for (size_t j = 0; j < COLS; j++) distance += (x[j] - z[j]) * (x[j] - z[j]);
    return exp2(-distance);
}

static void check_smo(int n, bool sparse, size_t n_threads) {
    fm_arena arena = {0};
    double *X = FM_NEW(&arena, double, n *COLS), *K = FM_NEW(&arena, double, FEW *FEW);
    double shift[COLS] = {0}, *norms = FM_NEW(&arena, double, 7 * n), *linear = norms + n;
    double *lower = linear + n, *upper = lower + n, *beta = upper + n, *scored_coef = beta + n;
    double *scores = scored_coef + n;
    int32_t *rows = FM_NEW(&arena, int32_t, n), *columns = FM_NEW(&arena, int32_t, n *COLS);
    int64_t *offsets = FM_NEW(&arena, int64_t, n + 1);
    uint64_t seed = 2;
    for (int i = 0; i < n * COLS; i++) X[i] = draw(&seed), columns[i] = i % COLS;
    for (int i = 0; i < n; i++) {
        double sign = X[i * COLS] + draw(&seed) / 2 > 0 ? 1 : -1;
        rows[i] = i, offsets[i + 1] = (i + 1) * COLS;
        linear[i] = -sign, lower[i] = fmin(sign, 0), upper[i] = fmax(sign, 0);
    }
    fm_kernel kernel = {.metric = FM_SQUARED_DISTANCE, .scale = 1};
    const char *const *names = fm_simd_for(FM_FLOAT64)->kernel_function_names;
    while (strcmp(names[kernel.function], "exp2")) kernel.function++;
    fm_kernel_rows data = {
        {n, COLS, FM_FLOAT64, X, sparse ? columns : NULL, sparse ? offsets : NULL},
        shift,
        norms,
        COLS,
        NULL};
    fm_row_norms(&data.X, NULL, false, norms, n_threads);
    CHECK(fm_kernel_matrix(&kernel, &data, rows, FEW, rows, FEW, K, n_threads));
    for (int i = 0; i < FEW * FEW; i++)
        CHECK(fabs(K[i] - gaussian(X + i / FEW * COLS, X + i % FEW * COLS)) < 1e-14);

    fm_smo_options options = {.kernel = &kernel,
                              .data = &data,
                              .rounding_error = 3e-7,
                              .typical_norm = 3,
                              .kernel_bound = 1,
                              .max_iter = INT64_MAX,
                              .shrinking = true};
    fm_smo_fold fold = {.linear = linear,
                        .lower = lower,
                        .upper = upper,
                        .beta = beta,
                        .scored_coef = scored_coef,
                        .scores = scores};
    fm_smo_problem problem = {.options = &options,
                              .tol = 1e-6,
                              .rows = rows,
                              .n_rows = n,
                              .n_variables = n,
                              .folds = &fold,
                              .n_folds = 1};
    fm_schedule *schedule =
        fm_schedule_new(&fm_smo_solver, &problem, sizeof problem, 1, n_threads, 1);
    while (fm_schedule_advance(schedule, 0.01) == FM_RUNNING) {}
    fm_schedule_free(schedule);
    CHECK(problem.base.status == FM_CONVERGED);
    for (int i = 0; i < n; i += n / FEW) {
        double gradient = linear[i] - fold.multipliers[0];
        for (int j = 0; j < n; j++)
            if (beta[j] != 0) gradient += gaussian(X + i * COLS, X + j * COLS) * beta[j];
        CHECK((beta[i] == upper[i] || gradient > -1e-6) &&
              (beta[i] == lower[i] || gradient < 1e-6));
    }
    fm_arena_free(&arena);
}

typedef struct {
    int *visits;
    size_t n_threads;
} visiting;

/* Two threads that shared a scratch would show as a race. */
static void count_visit(void *context, size_t task, void *scratch) {
    *(volatile size_t *)scratch = task;
    ((visiting *)context)->visits[*(volatile size_t *)scratch]++;
}

static void visit_nested(void *context, size_t task, void *scratch) {
    (void)scratch;
    const visiting *outer = context;
    size_t own;
    fm_parallel_with((fm_scratch){&own, sizeof own}, 8, outer->n_threads, count_visit,
                     &(visiting){outer->visits + 8 * task, outer->n_threads});
}

static void *check_pool(void *sparse) {
    static const size_t thread_counts[] = {1, 2, 7, 64};
    int visits[64] = {0};
    for (size_t round = 0; round < 1200; round++) {
        size_t own;
        visiting all = {visits, thread_counts[round % 4]};
        if (round % 3 == 0)
            fm_parallel_with((fm_scratch){&own, sizeof own}, 64, all.n_threads, count_visit, &all);
        else
            fm_run_loop(
                &(fm_loop){8, all.n_threads, visit_nested, &all, {0}, round % 3 == 1 ? 0 : 3});
    }
    for (int i = 0; i < 64; i++) CHECK(visits[i] == 1200);
    for (size_t k = 0; k < 4; k++) check_smo(FEW, sparse, thread_counts[k]);
    return NULL;
}

int main(void) {
    fm_pool_init();
    for (size_t isa = 0; fm_supported_isa(isa); isa++) {
        CHECK(fm_use_isa(fm_supported_isa(isa)));
        for (size_t n_rows = 1; n_rows <= 14; n_rows++)
            for (size_t n_cols = 1; n_cols <= 70; n_cols += 3)
                check_product((fm_dtype)(n_cols % 2), n_rows, n_cols, 1 + n_cols % 17);
        pthread_t callers[3];
        for (int i = 0; i < 3; i++)
            CHECK(pthread_create(&callers[i], NULL, check_pool, i ? callers : NULL) == 0);
        for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
        check_smo(MANY, isa % 2, isa ? 7 : 64);
        printf("%s: the core passes its checks\n", fastml_active_isa());
    }
    return 0;
}
