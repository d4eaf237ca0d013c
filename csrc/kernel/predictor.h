/* Evaluates a fitted kernel machine, with each kernel value computed once for all class pairs. */
#ifndef FM_PREDICTOR_H
#define FM_PREDICTOR_H

#include "../simd/kernel.h"

typedef struct fm_predictor fm_predictor;

/* The support vectors are grouped by class in sizes `n_support`. Borrows the kernel and the data.
 * Returns NULL if memory is short.
 * `cells` may give each vector's cell, as in cells.h, if those of a cell lie together. */
fm_predictor *fm_predictor_new(const fm_kernel *kernel, const fm_kernel_rows *data,
                               const int32_t *n_support, size_t n_classes, const int32_t *cells,
                               fm_dtype dtype);

/* Takes in some more of the support vectors, and is to be called until it returns FM_CONVERGED.
 * They are `rows` of the data, and `coef` is (n_classes - 1, n_vectors) as in LIBSVM. With one
 * group it is a single row. */
fm_status fm_predictor_pack(fm_predictor *predictor, const int32_t *rows, const double *coef,
                            size_t n_threads);
void fm_predictor_free(fm_predictor *predictor);

/* out (n_rows, n_pairs) = each pair's intercept and sum. The targets are sparse if the data are.
 * Works for about `seconds`, and is to be called with the same arguments while it returns
 * FM_RUNNING. It keeps its place in `progress` (n_rows), which starts zeroed. Several threads may
 * use one predictor at once. With cells, it may leave out kernel values below 2^-reach. */
fm_status fm_predict(const fm_predictor *predictor, const fm_kernel_rows *targets,
                     const double *intercepts, float reach, double *out, uint32_t *progress,
                     double seconds, size_t n_threads);

#endif
