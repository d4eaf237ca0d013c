/* Cells of rows that lie close together, and bounds on the kernel between them. The kernel must be
 * 2^-distance, and the rows have at most FM_MAX_BOX_COLUMNS columns. */
#ifndef FM_CELLS_H
#define FM_CELLS_H

#include "../simd/boxes.h"

/* Allows for the rounding of a distance between boxes. */
#define FM_SHORTENING 0.999f

typedef struct {
    size_t count;
    const int32_t *of_row;
    const int32_t *components; /* (count): cells of different ones hardly affect each other */
    const float *bounds;       /* (count, count): no kernel value between two cells is larger */
} fm_cells;

/* Of a k-d tree. A row goes to next[value >= threshold], which is a node or ~cell. */
typedef struct {
    double threshold;
    int32_t column, next[2];
} fm_tree_node;

void fm_find_cells(const fm_matrix *X, const fm_tree_node *tree, int32_t *cells, size_t n_threads);

/* Lack of memory shows in the arena. */
fm_boxes fm_boxes_new(fm_arena *arena, size_t count, size_t n_cols);
void fm_set_box(const fm_boxes *boxes, size_t number, const fm_box *box);

/* The box around one or more rows, widened by more than float32's rounding. */
void fm_enclose(const fm_kernel *kernel, const fm_kernel_rows *data, const int32_t *rows,
                size_t count, fm_box *box);

/* Fills `bounds` (count, count) for the cells rows[starts[i] : starts[i + 1]]. Returns false if
 * memory is short. */
bool fm_bound_cells(const fm_kernel *kernel, const fm_kernel_rows *data, const int32_t *rows,
                    const int64_t *starts, size_t count, float *bounds, size_t n_threads);

#endif
