/* Dual descent on sparse rows, a batch at a time. The threads score a batch's rows, and those then
 * take their steps in turn. A step sees the batch's earlier ones only through the intercept and
 * along the mean row, which in text is most of what rows have in common. */
#ifndef FM_DUAL_BATCHES_H
#define FM_DUAL_BATCHES_H

#include "dual_step.h"

typedef struct fm_batches fm_batches;

/* NULL if the rows do not suit batches. Lack of memory shows in the fit's arena. */
fm_batches *fm_batches_new(fm_dual *dual);
/* Does a bounded piece, and returns true once the rows are ready. */
bool fm_batches_prepare(fm_batches *batches);
/* As a method's `visit_many`. It visits none once the rows have proved too alike for batches. */
void fm_batches_visit(fm_batches *batches, size_t end);

#endif
