/* Newton's system solved among the free rows, which is cheaper while they are fewer than the
 * columns. With H = gain * diag(factors) and u = H (X dw + db), it is
 *     (1 / H + X X') u = db - X g,   sum(u) + curvature * db = -g_b,   dw = -g - X'u. */
#ifndef FM_ROW_SPACE_H
#define FM_ROW_SPACE_H

#include "row_list.h"

typedef struct {
    const fm_matrix *X;
    size_t n_threads;
    int32_t *rows;
    double *factors; /* 0 for a row that has left */
    size_t count, n_known;
    fm_square products; /* X X' for the first n_known rows, in the upper triangle */
    int32_t *places;
    double *units, *pulls, *shares;
    fm_scratch scratch;
} fm_row_space;

/* It holds as many rows as fit in `products`, which it borrows. */
void fm_row_space_init(fm_row_space *space, fm_arena *arena, const fm_matrix *X, fm_square products,
                       size_t n_threads);

/* The rows with a negative factor leave, and the others enter. */
void fm_row_space_update(fm_row_space *space, const fm_row_list *switched);

/* Does a bounded piece, and returns true once all the products are known. */
bool fm_row_space_multiply(fm_row_space *space);
/* Writes 1 / H + X X', whose size is `count`. */
void fm_row_space_form(const fm_row_space *space, double gain, fm_square system);
/* From Cholesky's factor of that. An infinite curvature holds the intercept. Returns false if
 * memory is short. */
bool fm_row_space_solve(fm_row_space *space, fm_square factor, const double *gradient,
                        double intercept_curvature, double *direction);

#endif
