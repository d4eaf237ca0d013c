/* The contract of the matrix product. */
#ifndef FM_PRODUCT_H
#define FM_PRODUCT_H

#include "../runtime/common.h"

enum { FM_TILE_ROWS = 6 };

typedef enum {
    FM_FROM_ZERO,
    FM_FROM_BIAS,
    FM_FROM_OUT,
} fm_first_step;

typedef enum {
    FM_STORE,
    FM_STORE_POSITIVE,       /* max(0, result) */
    FM_STORE_WHERE_POSITIVE, /* result where gate > 0, else 0 */
    FM_STORE_TIMES,          /* result * gate */
} fm_last_step;

/* In the formats of pairs, which are for float32, each element of A and B holds two values that
 * follow one another in depth, and a term is a0 b0 + a1 b1. */
typedef enum {
    FM_PRODUCTS,
    FM_DISTANCES,    /* |a - b| in place of a b */
    FM_SHORT_PAIRS,  /* 16-bit integers, whose sums are 32-bit integers */
    FM_VNNI_PAIRS,   /* the same bits by FM_VNNI; it stands in for FM_SHORT_PAIRS wherever it can */
    FM_BFLOAT_PAIRS, /* bfloat16, whose sums are float32; needs FM_BF16 */
} fm_term;

/* out = last_step(first_step + A B), with A (n_rows, depth) and B (depth, n_cols).
 * B lies in panels of the variant's `panel_cols` columns: element (k, j) is at
 *     b[j / panel_cols * b_panel_stride + k * b_depth_stride + j % panel_cols].
 * B, out and gate are read and written in whole vectors, so their rows need that padding.
 * Strides count elements. An element's bits do not depend on how a product is cut into parts. */
typedef struct {
    size_t n_rows, n_cols, depth;
    const void *a;
    size_t a_row_stride, a_depth_stride;
    const void *b;
    const void *bias; /* laid out as a row of B */
    size_t b_depth_stride, b_panel_stride;
    void *out;
    size_t out_stride;
    const void *gate; /* laid out as `out` */
    fm_first_step first_step;
    fm_last_step last_step;
    fm_term term;
} fm_product;

#endif
