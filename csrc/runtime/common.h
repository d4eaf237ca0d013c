/* Types and small helpers that every part of the core uses. */
#ifndef FM_COMMON_H
#define FM_COMMON_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Also for any function that only prefetches: GCC drops a call to one as having no effect. */
#define FM_INLINE static inline __attribute__((always_inline))
#define FM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FM_MAX(a, b) ((a) > (b) ? (a) : (b))

typedef enum { FM_FLOAT32, FM_FLOAT64 } fm_dtype;

typedef enum {
    FM_RUNNING,
    FM_CONVERGED,
    FM_MAX_ITER,
    FM_STALLED,
    FM_DIVERGED,
    FM_INFEASIBLE,
    FM_SPLIT, /* the folds of a problem would finish sooner if solved apart */
    FM_NO_MEMORY,
} fm_status;

FM_INLINE size_t fm_size_of(fm_dtype dtype) { return dtype == FM_FLOAT32 ? 4 : 8; }
FM_INLINE size_t fm_ceil_div(size_t n, size_t unit) { return (n + unit - 1) / unit; }
FM_INLINE size_t fm_round_up(size_t n, size_t unit) { return fm_ceil_div(n, unit) * unit; }

FM_INLINE double fm_clip(double x, double lower, double upper) {
    x = FM_MAX(x, lower);
    return FM_MIN(x, upper);
}

/* Elements of an array whose type is known only at run time. */
FM_INLINE double fm_get(const void *array, fm_dtype dtype, size_t i) {
    return dtype == FM_FLOAT32 ? ((const float *)array)[i] : ((const double *)array)[i];
}

FM_INLINE void fm_set(void *array, fm_dtype dtype, size_t i, double value) {
    if (dtype == FM_FLOAT32) ((float *)array)[i] = (float)value;
    else ((double *)array)[i] = value;
}

FM_INLINE void *fm_at(const void *array, fm_dtype dtype, size_t i) {
    return (char *)array + i * fm_size_of(dtype);
}

/* A list of indices in which NULL stands for 0, 1, 2, ... */
FM_INLINE size_t fm_index(const int32_t *indices, size_t i) {
    return indices ? (size_t)indices[i] : i;
}

/* For qsort on uint64_t. */
static inline int fm_compare_keys(const void *left, const void *right) {
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* For assertions: whether the indices ascend strictly and lie in [0, limit). */
FM_INLINE bool fm_ascends_below(const int32_t *indices, size_t count, size_t limit) {
    for (size_t i = 0; i < count; i++)
        if ((size_t)indices[i] >= limit || (i > 0 && indices[i] <= indices[i - 1])) return false;
    return true;
}

/* For assertions: whether lower <= x <= upper throughout. */
FM_INLINE bool fm_is_within(const double *x, const double *lower, const double *upper, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (!(lower[i] <= x[i] && x[i] <= upper[i])) return false;
    return true;
}

#endif
