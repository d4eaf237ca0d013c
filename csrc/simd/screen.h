/* A linear classifier's weights in float32, with which most rows' best class is found sooner. */
#ifndef FM_SCREEN_H
#define FM_SCREEN_H

#include "../runtime/common.h"

/* Up to this many columns and units, the error bound holds and float32 counts exactly. */
enum { FM_MAX_SCREENED = 1 << 22 };

/* One more unit follows the last. Its score for |x| is at least the sum of the sizes of any other's
 * terms for x, and so far above 0 that underflow is less than its rounding. */
typedef struct {
    size_t n_units;
    float *weights, *intercepts; /* (n_units + 1, n_cols) and (n_units + 1), finite */
} fm_screen;

#endif
