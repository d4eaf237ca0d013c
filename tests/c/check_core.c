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

/* From MANY rows on, SMO's rounds overlap. LONG rows are tabulated. */
enum { FEW = 300, MANY = 4500, SHORT = 7, LONG = 100, SIDE = 128, MAX_COPIES = 6 };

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

static double gaussian(const double *X, int i, int k, int n_cols) {
    double distance = 0;
    for (int j = 0; j < n_cols; j++) distance += pow(X[i * n_cols + j] - X[k * n_cols + j], 2);
    return exp2(-distance);
}

/* Solves copies of one problem side by side. They share the values within its two classes. */
static void check_smo(int n, int n_cols, int n_copies, bool sparse, size_t n_threads) {
    fm_arena arena = {0};
    double *X = FM_NEW(&arena, double, n *n_cols), *K = FM_NEW(&arena, double, FEW *FEW);
    double shift[LONG] = {0}, *norms = FM_NEW(&arena, double, 6 * n), *linear = norms + n;
    double *lower = linear + n, *upper = lower + n, *signs = upper + n, *scored_coef = signs + n;
    int32_t *rows = FM_NEW(&arena, int32_t, n), *columns = FM_NEW(&arena, int32_t, n *n_cols);
    int64_t *offsets = FM_NEW(&arena, int64_t, n + 1);
    uint64_t seed = 2;
    for (int i = 0; i < n * n_cols; i++)
        X[i] = draw(&seed) * sqrt((double)SHORT / n_cols), columns[i] = i % n_cols;
    for (int i = 0; i < n; i++) {
        signs[i] = 2 * i < n ? 1 : -1;
        X[i * n_cols] = X[i * n_cols] * 0.7 + signs[i] / 2;
        rows[i] = i, offsets[i + 1] = (i + 1) * n_cols;
        linear[i] = -signs[i], lower[i] = fmin(signs[i], 0), upper[i] = fmax(signs[i], 0);
    }
    fm_kernel kernel = {.metric = FM_SQUARED_DISTANCE, .scale = 1};
    const char *const *names = fm_simd_for(FM_FLOAT64)->kernel_function_names;
    while (strcmp(names[kernel.function], "exp2")) kernel.function++;
    fm_kernel_rows data = {
        {n, n_cols, FM_FLOAT64, X, sparse ? columns : NULL, sparse ? offsets : NULL},
        shift,
        norms,
        n_cols,
        NULL};
    fm_row_norms(&data.X, NULL, false, norms, n_threads);
    CHECK(fm_kernel_matrix(&kernel, &data, rows, FEW, rows, FEW, K, n_threads));
    for (int i = 0; i < FEW * FEW; i++)
        CHECK(fabs(K[i] - gaussian(X, i / FEW, i % FEW, n_cols)) < 1e-14);

    fm_smo_options options = {.kernel = &kernel,
                              .data = &data,
                              .rounding_error = 3e-7,
                              .typical_norm = 3,
                              .kernel_bound = 1,
                              .cache_bytes = 1 << 20,
                              .max_iter = INT64_MAX,
                              .shrinking = true};
    fm_classes *classes = fm_classes_new(n, FM_FLOAT32, options.cache_bytes);
    fm_smo_fold folds[MAX_COPIES];
    fm_smo_problem problems[MAX_COPIES];
    for (int k = 0; k < n_copies; k++) {
        folds[k] = (fm_smo_fold){.linear = linear,
                                 .lower = lower,
                                 .upper = upper,
                                 .beta = FM_NEW(&arena, double, n),
                                 .scored_coef = scored_coef,
                                 .scores = FM_NEW(&arena, double, n)};
        problems[k] = (fm_smo_problem){.options = &options,
                                       .tol = 1e-6,
                                       .rows = rows,
                                       .n_rows = n,
                                       .pair = fm_classes_add(classes, rows, signs, n),
                                       .n_variables = n,
                                       .folds = &folds[k],
                                       .n_folds = 1};
    }
    fm_schedule *schedule =
        fm_schedule_new(&fm_smo_solver, problems, sizeof *problems, n_copies, n_threads, 3);
    while (fm_schedule_advance(schedule, 0.01) == FM_RUNNING) {}
    fm_schedule_free(schedule);
    const double *beta = folds->beta;
    for (int k = 0; k < n_copies; k++)
        CHECK(problems[k].base.status == FM_CONVERGED &&
              !memcmp(folds[k].beta, beta, n * sizeof *beta));
    for (int i = 0; i < n; i += n / FEW) {
        double gradient = linear[i] - folds->multipliers[0];
        for (int j = 0; j < n; j++)
            if (beta[j] != 0) gradient += gaussian(X, i, j, n_cols) * beta[j];
        CHECK((beta[i] == upper[i] || gradient > -1e-6) &&
              (beta[i] == lower[i] || gradient < 1e-6));
    }
    fm_classes_free(classes);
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
    for (size_t k = 0; k < 4; k++) check_smo(FEW, SHORT, 1, sparse, thread_counts[k]);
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
        check_smo(MANY, SHORT, 1, isa % 2, isa ? 7 : 64);
        check_smo(FEW, LONG, MAX_COPIES, isa % 2, 7);
        printf("%s: the core passes its checks\n", fastml_active_isa());
    }
    return 0;
}
