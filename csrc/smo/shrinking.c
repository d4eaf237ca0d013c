/* Sets rows aside that are settled at a bound, and brings them back level by level. A row's score
 * then catches up from the change in the weights since it left, not from all of them. */
#include <string.h>

#include "state.h"

/* A level must set aside at least one active row in this many. */
#define SHARE 5

void fm_smo_activate(smo_state *s, fm_dtype dtype) {
    s->n_active = 0;
    for (size_t row = 0; row < s->n_rows; row++) {
        s->active[s->n_active] = (int32_t)row;
        s->n_active += s->depths[row] == s->level;
    }
    fm_source_activate(&s->source, dtype, s->active, s->n_active);
}

FM_INLINE bool is_unsettled(const smo_state *s, const extremes *e, size_t row) {
    return violates(s, e, row, row, 0) ||
           (s->n_variables > s->n_rows && violates(s, e, row, s->n_rows + row, 0));
}

bool fm_smo_shrink(smo_state *s, const extremes *e) {
    size_t n_staying = 0;
    if (!s->problem->options->shrinking || s->n_active <= s->capacity / 2) return false;
    for (size_t i = 0; i < s->n_active; i++) n_staying += is_unsettled(s, e, (size_t)s->active[i]);
    if ((s->n_active - n_staying) * SHARE < s->n_active) return false;
    s->level++;
    for (size_t i = 0; i < s->n_active; i++) {
        size_t row = (size_t)s->active[i];
        if (!is_unsettled(s, e, row)) continue;
        s->depths[row]++;
        s->snapshots[s->snapshots_used++] = weight_of(s, row);
    }
    fm_smo_activate(s, s->source.dtype);
    return true;
}

void fm_smo_unshrink(smo_state *s) {
    s->snapshots_used -= s->n_active;
    s->level--;
    size_t n_targets = 0;
    for (size_t row = 0; row < s->n_rows; row++)
        if (s->depths[row] == s->level) s->targets[n_targets++] = (int32_t)row;
    s->changes.count = 0;
    for (size_t i = 0; i < s->n_active; i++) {
        int32_t row = s->active[i];
        double change = weight_of(s, (size_t)row) - s->snapshots[s->snapshots_used + i];
        if (change != 0) fm_append_row(&s->changes, row, change);
        s->depths[row]--;
    }
    fm_smo_activate(s, s->source.dtype);
    fm_source_update(&s->source, s->source.dtype, s->targets, n_targets, s->changes);
}
