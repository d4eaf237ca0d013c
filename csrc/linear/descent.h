/* Coordinate descent in random order, with settled coordinates set aside between checks of the gap.
 */
#ifndef FM_DESCENT_H
#define FM_DESCENT_H

#include "chunks.h"
#include "fit.h"

typedef struct fm_descent fm_descent;

typedef struct {
    /* Each of these two does a bounded piece, and returns true after the last. */
    bool (*begin)(fm_descent *descent);
    bool (*measure)(fm_descent *descent); /* sets the problem's objective, gap and distance */

    /* Optimises one coordinate, and notes its violation and its share of the gap. Returns false to
     * set it aside, which suits one that is further than `settled_beyond` from violating. */
    bool (*visit)(fm_descent *descent, size_t coordinate);
    void (*end_sweep)(fm_descent *descent); /* may be NULL */
    /* Unless NULL, may visit the first of order[cursor:end] in its own way. It lists those that it
     * keeps, and moves the cursor past them. */
    void (*visit_many)(fm_descent *descent, size_t end);
} fm_descent_method;

/* The first member of each method's state. */
struct fm_descent {
    fm_fit fit;
    const fm_descent_method *method;
    const fm_matrix *by_coordinate; /* has a row for each */
    const int32_t *coordinate_rows;
    size_t n_coordinates, step_visits;
    double violation, gap, settled_beyond;

    int place;
    int32_t *order;
    size_t n_active, n_kept, cursor, n_visits, next_check;
    fm_chunks chunks;
    size_t n_sweeps, chunk; /* those that are over, and the one under way in the next */
    bool has_warm_rows;     /* another problem has just taken that chunk */
    uint64_t seed;
    double goal;
};

/* Allocates a method's state of `size` bytes. NULL if memory is short. */
void *fm_descent_new(fm_problem *problem, size_t size, const fm_descent_method *method,
                     bool by_columns, size_t n_threads);
fm_status fm_descent_step(void *descent);

/* A dual method sees the intercept as the weight of one more feature, whose square this returns.
 * For a free intercept that weight is kept when a sweep ends, and learnt afresh on top: the method
 * of multipliers, which drives the sum of the coefficients to zero. */
double fm_intercept_feature(const fm_fit *fit);

#endif
