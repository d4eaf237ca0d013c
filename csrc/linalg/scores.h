/* What a linear model says of each row. The answer depends neither on the other rows nor on the
 * threads. */
#ifndef FM_SCORES_H
#define FM_SCORES_H

#include <string.h>

#include "../runtime/matrix.h"

typedef struct {
    size_t n_units;
    const double *coef; /* (n_units, n_cols) */
    const double *intercepts;
    bool is_transposed; /* coef is (n_cols, n_units), which only sparse rows can use */
} fm_linear_model;

/* scores (n_rows, n_units) = X coef' + intercepts. They are not finite if X is not. */
void fm_linear_scores(const fm_matrix *X, fm_linear_model model, double *scores, size_t n_threads);

/* The first of a row's highest scores, or with one score a row, whether it passes `threshold`. */
FM_INLINE size_t fm_best_place(const void *scores, fm_dtype dtype, size_t row, size_t n_scores,
                               double threshold) {
    double highest = fm_get(scores, dtype, row * n_scores);
    if (n_scores == 1) return highest > threshold;
    size_t best = 0;
    for (size_t j = 1; j < n_scores; j++) {
        const double score = fm_get(scores, dtype, row * n_scores + j);
        best = score > highest ? j : best;
        highest = FM_MAX(highest, score);
    }
    return best;
}

/* A label is any `size` bytes. */
typedef struct {
    const char *classes;
    char *of_rows;
    size_t size;
} fm_labels;

FM_INLINE void fm_give_label(fm_labels labels, size_t row, size_t place) {
    const char *label = labels.classes + place * labels.size;
    /* The usual size, as a constant, spares a call. */
    if (labels.size == 8) memcpy(labels.of_rows + row * 8, label, 8);
    else memcpy(labels.of_rows + row * labels.size, label, labels.size);
}

/* Gives each row the label at the fm_best_place of its scores, for a threshold of 0.
 * Returns FM_CONVERGED, FM_NO_MEMORY, or FM_DIVERGED if a score is not finite. */
fm_status fm_linear_labels(const fm_matrix *X, fm_linear_model model, fm_labels labels,
                           size_t n_threads);

#endif
