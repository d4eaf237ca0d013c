/* The contract for computing a block of kernel values: a few target rows against packed sources.
 * As in kernel summation, a target t receives sum_s weights[s] K(t, s) from the sources s. */
#ifndef FM_KERNEL_H
#define FM_KERNEL_H

#include "../runtime/arena.h"
#include "../runtime/matrix.h"

/* How two rows, shifted and scaled, give the argument of the kernel's function. */
typedef enum {
    FM_DOT,              /* x . z + coef0 */
    FM_SQUARED_DISTANCE, /* -|x - z|^2 */
    FM_L1_DISTANCE,      /* -sum |x - z| */
    FM_LOOKUP,           /* X holds the argument: row x, column z */
} fm_metric;

typedef struct {
    fm_metric metric;
    int function; /* its place in the vector code's `kernel_function_names` */
    double scale; /* multiplies every row, which is how gamma gets in */
    double coef0;
    int degree;
    /* In float32, dense products may round rows to 16-bit integers, which multiply twice as fast.
     */
    bool quantised;
} fm_kernel;

/* Rows as a kernel sees them. Distances are expanded as norms and products, which cancel unless
 * the rows lie near the origin, so they are shifted there: dense ones on reading, sparse ones
 * beforehand. */
typedef struct {
    fm_matrix X;
    const double *shift; /* (n_cols); NULL for sparse rows and for FM_LOOKUP */
    const double *norms; /* (n_rows): the metric's norm of each shifted, scaled row */
    size_t widest_row;
    int16_t *quantised; /* (n_rows, n_cols rounded up to even), if the kernel is quantised */
} fm_kernel_rows;

/* A row is far if the expansion would lose too many digits. Its few values that are not
 * negligible are computed from plain differences. */
FM_INLINE double fm_far_norm(fm_dtype dtype) { return dtype == FM_FLOAT32 ? 128 : 4096; }

enum { FM_MAX_PACK = 2048, FM_MAX_BLOCK_ROWS = 96 };
/* Sums of the same kernel values, each with weights of its own, that one pass can take. */
enum { FM_MAX_FOLDS = 8 };

/* Up to FM_MAX_PACK source rows, laid out so that vector lanes run across them.
 * Sparse columns that many sources use get a dense slot in the panels; the others get a list of
 * the sources that use them, which ends with -1. */
typedef struct {
    const fm_kernel *kernel;
    const fm_kernel_rows *data;
    fm_dtype dtype;
    size_t count, width; /* width is count, padded with zero rows */
    int32_t *rows;
    size_t n_folds;
    void *offsets; /* (width): the source's term of the argument */
    void *weights; /* (n_folds, width): its weights in sums */
    float *quanta; /* (width): the value of 1 in each source, if they are quantised */
    void *panels;  /* dense: as fm_product's B; sparse: (strip, slot, strip_cols) */
    size_t n_slots;
    int32_t *places; /* (n_cols): 0 if unused, slot + 1, or -1 - the start of the list */
    int32_t *used;   /* the columns whose place is not 0 */
    size_t n_used;
    int32_t *list_sources;
    void *list_values;
    fm_arena arena, contents;
    fm_scratch contents_memory;
} fm_pack;

/* Memory for the contents, which is kept from one filling to the next. NULL if it is short. */
FM_INLINE void *fm_pack_reserve(fm_pack *pack, size_t bytes) {
    if (bytes > pack->contents_memory.bytes || !pack->contents_memory.memory) {
        fm_arena_free(&pack->contents);
        pack->contents_memory = fm_scratch_new(&pack->contents, bytes + bytes / 4);
    }
    return pack->contents_memory.memory;
}

FM_INLINE bool fm_is_quantised(const fm_kernel *kernel, fm_dtype dtype) {
    return kernel->quantised && dtype == FM_FLOAT32;
}

/* With a row's length at about 2^15 quanta, no entry overflows 16 bits and no product 32. */
FM_INLINE double fm_quantum(double squared_norm) {
    return __builtin_sqrt(squared_norm) / 32700 + 1e-18;
}

/* Values in a packed row. Two quantised entries take the place of one. */
FM_INLINE size_t fm_pack_depth(const fm_pack *pack) {
    return fm_ceil_div(pack->data->X.n_cols, fm_is_quantised(pack->kernel, pack->dtype) ? 2 : 1);
}

/* One thread's working memory, sized for doubles. */
typedef struct {
    void *values;    /* (FM_MAX_BLOCK_ROWS, FM_MAX_PACK + 16) */
    void *rows;      /* (FM_MAX_BLOCK_ROWS, widest_row) */
    int32_t *places; /* the same shape; sparse only */
} fm_kernel_scratch;

/* With `sums`, for a pack of one fold, sums[t] = sum_s weights[s] K(t, s). Without, values[t][s]
 * = K(t, s) for s < width. `values` is working memory either way. */
typedef struct {
    const fm_pack *pack;
    const fm_kernel_rows *targets;
    const int32_t *rows;
    size_t n_rows; /* at most FM_MAX_BLOCK_ROWS */
    fm_kernel_scratch scratch;
    void *values;
    size_t stride;
    double *sums;
} fm_kernel_block;

/* The metric's distance between two scaled rows, from plain differences in double. */
double fm_exact_distance(const fm_kernel *kernel, fm_row x, fm_dtype x_type, fm_row z,
                         fm_dtype z_type);

#endif
