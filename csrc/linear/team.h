/* Dual descent on several problems of the same dense rows, by turns on one thread. A chunk of rows
 * then comes from memory once for them all. No result depends on who is in a team. */
#ifndef FM_TEAM_H
#define FM_TEAM_H

#include "linear.h"

/* The weights of more members would not stay in the cache beside a chunk. */
enum { FM_MAX_TEAM = 10 };

/* Each member gets a status of its own. */
typedef struct {
    fm_problem base;
    fm_linear_problem *members;
    size_t count;
} fm_team;

extern const fm_solver fm_team_solver;

#endif
