/* From the values of one-against-one classifiers to classes. Pairs i < j run (0,1), (0,2), ...,
 * (1,2), ..., and a pair's value is positive for i. */
#ifndef FM_PAIRS_H
#define FM_PAIRS_H

#include "../linalg/scores.h"

FM_INLINE size_t fm_pair_count(size_t n_classes) { return n_classes * (n_classes - 1) / 2; }

FM_INLINE size_t fm_pair_index(size_t n_classes, size_t i, size_t j) {
    assert(i < j && j < n_classes);
    return i * (2 * n_classes - i - 1) / 2 + j - i - 1;
}

typedef struct {
    size_t n_lines, n_rows;
    double *coef;  /* (n_lines, n_rows) */
    bool *is_used; /* (n_rows) */
} fm_dual_coef;

/* coef[lines[i], rows[i]] = sign * values[i] for each value that is not 0, whose row is then
 * marked as used. Returns false if such a place is out of range. */
bool fm_place_coefficients(const double *values, const int64_t *lines, const int32_t *rows,
                           size_t count, double sign, fm_dual_coef out);

/* scores (n_rows, n_classes) = votes + s / (3 (|s| + 1)), where s sums the values in the class's
 * favour, and labels their argmax. With `errors` (n_pairs), a row whose label could change if its
 * values were that far off gets the label -1. Returns false if memory is short. */
bool fm_vote(const double *values, size_t n_rows, size_t n_classes, const double *errors,
             double *scores, int64_t *labels, size_t n_threads);

/* Each row gets the label at its fm_best_place. */
typedef struct {
    const void *scores; /* (n_rows, n_scores), finite */
    fm_dtype dtype;
    size_t n_rows, n_scores;
    double threshold;
    fm_labels labels;
} fm_contest;

void fm_label_best(fm_contest contest, size_t n_threads);

/* Class probabilities (n_rows, n_classes) from each pair's
 * P(i | i or j) = 1 / (1 + exp(slope * value + offset)). With `as_libsvm` they are only as near
 * the optimum as LIBSVM's are. Returns false if memory is short. */
bool fm_couple(const double *values, size_t n_rows, size_t n_classes, const double *slopes,
               const double *offsets, bool as_libsvm, double *probabilities, size_t n_threads);

/* Fits that sigmoid to held-out values by weighted maximum likelihood. A row's weight is signed:
 * positive if it belongs to i. The slope is negative, so probabilities rank as the values do. */
void fm_fit_sigmoid(const double *values, const double *signed_weights, size_t n_rows,
                    double *slope, double *offset);

#endif
