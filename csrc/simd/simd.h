/* The table of vector code. There is one for each floating type and instruction set, and its
 * `void *` operands hold that type. Each function is described where it is defined. */
#ifndef FM_SIMD_H
#define FM_SIMD_H

#include "../runtime/matrix.h"
#include "../runtime/units.h"
#include "boxes.h"
#include "cpu_features.h"
#include "kernel.h"
#include "learner.h"
#include "losses.h"
#include "network.h"
#include "product.h"
#include "screen.h"
#include "subproblem.h"

/* Dense rows go through dot_rows and add_rows this many at a time, and share their trips to w. */
enum { FM_ROWS_AT_ONCE = 4 };

/* A range of a sparse matrix's stored values. */
typedef struct {
    size_t first, end;
} fm_span;

typedef struct {
    size_t lanes, panel_cols, strip_cols;
    bool has_short_pairs;
    const char *const *kernel_function_names, *const *activation_names; /* each ends with NULL */

    /* tile.h, copy.h */
    void (*multiply)(const fm_product *product);
    void (*transpose)(const void *from, size_t from_stride, void *to, size_t to_stride,
                      size_t n_rows, size_t n_cols);

    /* rows.h; the type is that of the matrix */
    bool (*all_finite)(const void *values, size_t count);
    double (*row_norm)(fm_row row, const double *shift, bool absolute);
    double (*row_dot)(const fm_row *row, const double *w);
    void (*row_add)(const fm_row *row, double factor, double *w);
    void (*unit_dots)(fm_row row, const fm_units *units, double *dots);
    void (*unit_add)(fm_row row, double factor, const fm_units *units, size_t u);
    void (*gather_columns)(const fm_matrix *X, const int32_t *rows, const double *weights,
                           size_t count, size_t first, size_t width, double *plain,
                           double *weighted);
    void (*dot_rows)(const fm_matrix *X, const int32_t *rows, size_t first, size_t end,
                     const double *w, double *out);
    void (*add_rows)(const fm_matrix *X, const int32_t *rows, size_t first, size_t end,
                     const double *factors, double *w);
    void (*dot_and_add_spans)(const fm_matrix *X, const fm_span *spans, size_t mean_size,
                              const double *factors, size_t count, double limit, double *w,
                              double *dots);
    void (*add_moments)(const fm_matrix *X, size_t first, size_t end, const double *weights,
                        const double *shift, double *moments);

    /* scores.h; the first is in the table of float64 only, and the last in that of float32 */
    void (*score_rows)(const fm_matrix *X, const double *coef, const double *intercepts,
                       size_t n_units, double *scores);
    void (*score_sparse_rows)(const fm_matrix *X, const double *coef, const double *intercepts,
                              size_t n_units, double *scores);
    void (*screen_rows)(const fm_matrix *X, const fm_screen *screen, float *scores,
                        int64_t *places);

    /* kernel_*.h, box_distances.h, smo_subproblem.h */
    void (*quantise_rows)(const fm_kernel *kernel, const fm_kernel_rows *data, size_t first,
                          size_t end);
    void (*pack_dense)(fm_pack *pack, size_t first, void *scratch);
    void (*kernel_block)(const fm_kernel_block *block);
    void (*weigh_values)(const fm_kernel_block *block, double *sums);
    void (*combine_rows)(const void *const *rows, const double *weights, size_t weight_stride,
                         size_t n_rows, size_t first, size_t count, double *sums);
    void (*box_distances)(const fm_boxes *boxes, const fm_box *box, fm_metric metric,
                          void *distances);
    int64_t (*iterate_pairs)(fm_subproblem *subproblem, int64_t max_iter);

    /* linear_losses.h */
    fm_loss_sums (*sum_losses)(const fm_losses *losses);
    void (*mark_free)(const fm_losses *losses, bool *is_free);
    void (*slope_of_losses)(const fm_losses *losses, fm_smoothing smoothing, const double *changes,
                            double step, double *slope, double *curvature);
    void (*step_losses)(const fm_losses *losses, fm_smoothing smoothing, const double *changes,
                        double step, double *out);

    /* mlp_*.h */
    void (*network_forward)(const fm_network *network, const fm_batch *batch, size_t first,
                            size_t end);
    void (*network_loss)(const fm_network *network, const fm_batch *batch, size_t first,
                         size_t end);
    void (*network_backward)(const fm_network *network, const fm_batch *batch, size_t first,
                             size_t end);
    void (*network_output)(const fm_network *network, size_t first, size_t end, void *out);
    void (*network_gradient)(const fm_network *network, const fm_batch *batch,
                             const fm_update *update, const fm_weight_block *block);
    void (*network_refresh)(const fm_layer *layer, const void *parameters);
    double (*network_update)(const fm_network *network, const fm_batch *batch,
                             const fm_update *update, const fm_weight_block *block);

    /* online_rules.h; the type is that of the matrix */
    void (*learn_rows)(fm_learner *learner, size_t first, size_t end);
    void (*apply_steps)(fm_learner *learner, size_t first, size_t end);
    void (*evaluate_rows)(fm_learner *learner, const fm_examples *examples, size_t first,
                          size_t end);
} fm_simd;

const fm_simd *fm_simd_for(fm_dtype dtype);

/* The instruction sets that this processor has, slowest first; NULL past the last. */
const char *fm_supported_isa(size_t index);
/* To be called before any other work. It turns on the features that go with the set. Returns false
 * if the set is not among those. */
bool fm_use_isa(const char *name);

/* Exported, because threadpoolctl recognises the library by this symbol. */
#ifdef _WIN32
__declspec(dllexport)
#else
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
#endif
const char *fastml_active_isa(void);

#endif
