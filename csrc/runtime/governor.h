/* Finds out by trial whether a repeated, short piece of work is faster on several threads or on
 * one. That depends on how far apart the cores are and on who else wants them, and it can change.
 * Only for work whose result is the same either way. */
#ifndef FM_GOVERNOR_H
#define FM_GOVERNOR_H

#include "common.h"

/* Starts zeroed. */
typedef struct {
    bool prefers_one, on_trial;
    double started;       /* the current piece */
    double seconds, work; /* of the current spell */
    double usual_pace;    /* seconds for each unit of work in the last preferred spell */
    double spell_seconds;
    int n_pieces;
} fm_governor;

/* Call before each piece: whether it should use several threads. */
bool fm_governor_allows(fm_governor *governor);
/* Call after each piece, with its size. */
void fm_governor_note(fm_governor *governor, double work);

#endif
