/* Compiles the vector code once. The including file defines VECTOR_BYTES, REAL_BITS and TABLE. */
#include "../runtime/random.h"
#include "simd.h"

/* In order of dependence. */
#include "vector.h"

#include "elementary.h"
#include "formats.h"
#include "lists.h"
#include "tile.h"
#include "copy.h"
#include "rows.h"
#include "scores.h"

#include "kernel_functions.h"
#include "kernel_block.h"
#include "kernel_fused.h"
#include "kernel_sums.h"
#include "box_distances.h"
#include "smo_subproblem.h"

#include "linear_losses.h"

#include "mlp_activations.h"
#include "mlp_bfloat.h"
#include "mlp_losses.h"
#include "mlp_passes.h"
#include "mlp_update.h"

#include "online_rules.h"

const fm_simd TABLE = {
    .lanes = LANES,
    .panel_cols = PANEL,
    .strip_cols = STRIP,
    .has_short_pairs = HAS_SHORT_PAIRS,
    .kernel_function_names = kernel_function_names,
    .activation_names = activation_names,
    .multiply = multiply,
    .transpose = transpose,
    .all_finite = all_finite,
    .row_norm = row_norm,
    .row_dot = dot_one_row,
    .row_add = add_one_row,
    .unit_dots = dot_with_units,
    .unit_add = add_to_unit,
    .gather_columns = gather_columns,
    .dot_rows = dot_rows,
    .add_rows = add_rows,
    .dot_and_add_spans = dot_and_add_spans,
    .score_rows = BY_DTYPE(NULL, score_rows),
    .score_sparse_rows = score_sparse_rows,
    .screen_rows = BY_DTYPE(screen_rows, NULL),
    .add_moments = add_moments,
    .quantise_rows = quantise_rows,
    .pack_dense = pack_dense,
    .kernel_block = kernel_block,
    .weigh_values = weigh_values,
    .combine_rows = combine_rows,
    .box_distances = box_distances,
    .iterate_pairs = iterate_pairs,
    .sum_losses = sum_losses,
    .mark_free = mark_free,
    .slope_of_losses = slope_of_losses,
    .step_losses = step_losses,
    .network_forward = network_forward,
    .network_loss = network_loss,
    .network_backward = network_backward,
    .network_output = network_output,
    .network_gradient = network_gradient,
    .network_refresh = network_refresh,
    .network_update = network_update,
    .learn_rows = learn_rows,
    .apply_steps = apply_steps,
    .evaluate_rows = evaluate_rows,
};
