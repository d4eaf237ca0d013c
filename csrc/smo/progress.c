/* Estimates the share of a solve that is done. A solve first finds its support vectors, while the
 * gap stays large, and then the gap falls by about the same factor in each round. */
#include <math.h>

#include "state.h"

#define SAMPLE_ROWS 256

/* Of the sampled rows that should be support vectors, those that are. */
static double share_found(const smo_state *s) {
    const part sample = {0, s->n_active, s->n_active / SAMPLE_ROWS + 1};
    size_t n_found = 0, n_wanted = 0;
    FOR_VARIABLES(s, sample) {
        const bool is_found = s->folds->beta[v] != 0;
        n_found += is_found;
        n_wanted += is_found | is_unsettled(s, row, v);
    }
    return (double)n_found / (double)FM_MAX(n_wanted, 1);
}

void fm_smo_note_share_done(smo_state *s, double gap) {
    if (s->first_gap == 0) s->first_gap = gap;
    const double fall =
        gap < s->first_gap ? log(s->first_gap / gap) / log(s->first_gap / s->target) : 0;
    /* A gap that falls while most support vectors are missing is yet to rise. */
    const double share =
        share_found(s) * (FM_SMO_FINDING_SHARE + (1 - FM_SMO_FINDING_SHARE) * fall);
    s->problem->base.progress = FM_MAX(share, s->problem->base.progress);
}
