/* Finds out by trial whether a repeated piece of work is faster on several threads or on one. */
#include "governor.h"

#include "system.h"

/* Spells of the preferred way alternate with trials of the other, and lengthen while it wins. */
#define TRIAL_SECONDS 0.5e-3
#define FIRST_SPELL_SECONDS 4e-3
#define LONGEST_SPELL_SECONDS 0.25
/* The first pieces after a switch move data between caches and wake threads, and do not count. */
#define WARM_UP_PIECES 2
/* Longer pieces hide the cost of sharing them, and would make trials costly. */
#define LONGEST_PIECE_SECONDS 0.02

bool fm_governor_allows(fm_governor *g) {
    g->started = fm_seconds();
    return g->prefers_one == g->on_trial;
}

void fm_governor_note(fm_governor *g, double work) {
    if (++g->n_pieces <= WARM_UP_PIECES) return;
    g->seconds += fm_seconds() - g->started;
    g->work += work;
    g->spell_seconds = FM_MAX(g->spell_seconds, FIRST_SPELL_SECONDS);
    if (g->seconds < (g->on_trial ? TRIAL_SECONDS : g->spell_seconds)) return;
    double pace = g->seconds / g->work, piece_seconds = g->seconds / (g->n_pieces - WARM_UP_PIECES);
    if (!g->on_trial) {
        g->usual_pace = pace;
        g->on_trial = g->prefers_one || piece_seconds < LONGEST_PIECE_SECONDS;
    } else {
        bool has_won = pace < g->usual_pace;
        g->prefers_one ^= has_won;
        g->spell_seconds = has_won ? 0 : FM_MIN(4 * g->spell_seconds, LONGEST_SPELL_SECONDS);
        g->on_trial = false;
    }
    g->seconds = g->work = g->n_pieces = 0;
}
