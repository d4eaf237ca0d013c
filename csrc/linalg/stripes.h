/* Sparse rows cut into stripes of columns, so that threads can share steps that must follow one
 * another. Each thread keeps to its own stripe of the weights. */
#ifndef FM_STRIPES_H
#define FM_STRIPES_H

#include "../runtime/arena.h"
#include "../runtime/matrix.h"

enum { FM_MAX_STRIPES = 32, FM_MAX_STRIPED_ROWS = 1024 };

typedef struct {
    const fm_matrix *X;
    const int32_t *rows; /* NULL for all */
    size_t n_rows, count;
    int32_t first_columns[FM_MAX_STRIPES];
    int64_t *cuts;        /* (n_rows, count + 1): where each stripe starts among X's values */
    double *partial_dots; /* (count, FM_MAX_STRIPED_ROWS) */
} fm_stripes;

/* Chooses at most n_threads stripes of about equal work. Lack of memory shows in the arena. */
void fm_stripes_init(fm_stripes *stripes, fm_arena *arena, const fm_matrix *X, const int32_t *rows,
                     size_t n_rows, size_t n_threads);
/* Cuts rows [first, end), on the calling thread. Every row must be cut before it is visited. */
void fm_stripes_cut(const fm_stripes *stripes, size_t first, size_t end);

/* For each k in turn, with x the row at places[k]: dots[k] = x . w, and then w += factors[k] x.
 * `limit` bounds |x| |w| throughout. Each product is rounded to the last digit of that, which makes
 * the sums exact, and so the same for any stripes. */
void fm_stripes_visit(const fm_stripes *stripes, const int32_t *places, const double *factors,
                      size_t count, double limit, double *w, double *dots);

#endif
