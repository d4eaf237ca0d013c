/* The weighted Gram matrix of a changing set of rows, each with a 1 appended, and systems in it. */
#ifndef FM_GRAM_H
#define FM_GRAM_H

#include "../runtime/arena.h"
#include "../runtime/matrix.h"

/* Only the upper triangles count. */
typedef struct {
    const fm_matrix *X;
    size_t size, stride, n_threads;
    double *sums;   /* sum of weight * x x' */
    double *factor; /* a matrix made from that, then its Cholesky factor */
    double *rows, *weighted_rows;
    size_t cursor;
} fm_gram;

/* Lack of memory shows in the arena. */
void fm_gram_init(fm_gram *gram, fm_arena *arena, const fm_matrix *X, size_t n_threads);
void fm_gram_clear(fm_gram *gram);

/* Each of these does a bounded piece of the work, and returns true after the last. */
bool fm_gram_add(fm_gram *gram, const int32_t *rows, const double *weights, size_t count);
/* Factorises the leading (size, size) part of `factor`. */
bool fm_gram_factorise(fm_gram *gram, size_t size);

#endif
