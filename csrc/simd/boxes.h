/* Boxes around groups of a kernel's shifted, scaled rows. No two rows are closer than their boxes.
 */
#ifndef FM_BOXES_H
#define FM_BOXES_H

#include "kernel.h"

/* In more dimensions boxes would hardly ever lie apart. */
enum { FM_MAX_BOX_COLUMNS = 256 };

typedef struct {
    float lower[FM_MAX_BOX_COLUMNS], upper[FM_MAX_BOX_COLUMNS];
} fm_box;

/* Many boxes, laid out so that vector lanes run across them. */
typedef struct {
    size_t count, n_cols, stride; /* the stride is the count, rounded up to 64 */
    float *lower, *upper;         /* (n_cols, stride) */
} fm_boxes;

#endif
