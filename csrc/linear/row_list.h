/* The rows that all the blocks have listed, as one list. Blocks that are small beside a Gram matrix
 * cannot each sum one of their own. */
#ifndef FM_ROW_LIST_H
#define FM_ROW_LIST_H

#include "../runtime/arena.h"
#include "block.h"

enum { FM_MAX_GRAM_PARTS = 8 };

typedef struct {
    const fm_matrix *X;
    fm_arena *arena;
    size_t n_threads, count;
    int32_t *rows;
    double *factors;
    size_t sampling; /* one row in this many is collected, and stands for them all */

    /* The Gram matrix is summed in parts. The first adds straight to the total. */
    size_t n_parts, n_done[FM_MAX_GRAM_PARTS];
    double *sums[FM_MAX_GRAM_PARTS], *scratch;
} fm_row_list;

/* Lack of memory shows in the arena, now or after a sum. */
void fm_row_list_init(fm_row_list *list, fm_arena *arena, const fm_matrix *X, size_t n_rows,
                      size_t n_threads);
void fm_row_list_collect(fm_row_list *list, const fm_row_block *blocks, size_t n_blocks);
/* As fm_block_add_gram, to the values of an fm_gram_square. */
bool fm_row_list_add_gram(fm_row_list *list, double *gram, double budget);

#endif
