/* Makes working sets of rows that lie close together. Neighbours have a large K(i, j), so moving
 * one changes the other's gradient, and only a set that holds both settles them in one round.
 * Random planes cut the unsettled variables into such blocks, and each is visited once. */
#include <string.h>

#include "../runtime/random.h"
#include "../simd/simd.h"
#include "state.h"

/* A partition is dropped if fewer than one member in this many has moved, since its kernel values
 * are then mostly wasted, and the next one waits for this many rounds. */
#define MEMBERS_PER_MOVE 4
#define ROUNDS_AFTER_WASTE 2
/* Rounds of the worst violators go on while their gain / work is this share of the blocks'. */
#define GAIN_SHARE 0.5
/* Cutting more would take too long for one step. */
#define MAX_PARTITIONED 500000

static void list_unsettled(smo_state *s, size_t room) {
    partition *t = &s->partition;
    double multipliers[FM_MAX_FOLDS][FM_MAX_GROUPS];
    for (size_t k = 0; k < s->n_folds; k++) fm_smo_multipliers(s, k, multipliers[k]);
    t->count = t->block = 0;
    FOR_ACTIVE_VARIABLES(s) {
        bool is_unsettled = false;
        FOR_FOLDS(s) {
            double excess = gradient_of(p, row, v) - multipliers[k][group_of(s, p, v)];
            is_unsettled |= can_rise(p, v) & (excess <= 0);
            is_unsettled |= can_fall(p, v) & (excess >= 0);
        }
        t->variables[t->count].variable = (int32_t)v;
        t->count += is_unsettled;
    }
    t->n_blocks = 2 * t->count < room ? 0 : fm_ceil_div(t->count, room);
}

/* Blocks correct local errors, and sets of the worst violators those that span the data. */
bool fm_smo_uses_partition(smo_state *s, size_t room) {
    partition *t = &s->partition;
    if (s->kind == SET_OF_NEIGHBOURS) {
        if (t->of_blocks.n_moved * MEMBERS_PER_MOVE >= t->of_blocks.n_members)
            return t->block < t->n_blocks;
        t->rounds_to_wait = ROUNDS_AFTER_WASTE;
    }
    if (t->rounds_to_wait) {
        t->rounds_to_wait--;
        return false;
    }
    if (!t->normal || !t->of_violators.work ||
        t->of_violators.gain * t->of_blocks.work >
            GAIN_SHARE * t->of_blocks.gain * t->of_violators.work)
        return false;
    if (s->n_active * (s->n_variables / s->n_rows) > MAX_PARTITIONED) return false;
    list_unsettled(s, room);
    if (t->n_blocks) t->of_blocks = (round_totals){0};
    return t->n_blocks;
}

void fm_smo_note_round(smo_state *s, double gain, double work) {
    round_totals *total =
        s->kind == SET_OF_NEIGHBOURS ? &s->partition.of_blocks : &s->partition.of_violators;
    if (s->kind != SET_OF_NEIGHBOURS) *total = (round_totals){0};
    total->gain += gain, total->work += work;
    total->n_moved += s->changes.count, total->n_members += s->size;
}

static size_t block_start(const partition *t, size_t block) {
    return block * t->count / t->n_blocks;
}

static fm_row data_row(const smo_state *s, const candidate *member) {
    const fm_smo_problem *p = s->problem;
    return fm_row_of(&p->options->data->X, (size_t)p->rows[row_of(s, (size_t)member->variable)]);
}

/* Orders the variables by x . (a - b), for two random rows a and b, the top `n_near` first. */
static void bisect(smo_state *s, candidate *variables, size_t count, size_t n_near) {
    const fm_matrix *X = &s->problem->options->data->X;
    const fm_simd *simd = fm_simd_for(X->dtype);
    double *normal = s->partition.normal;
    memset(normal, 0, X->n_cols * sizeof *normal);
    for (int sign = -1; sign <= 1; sign += 2) {
        const fm_row end = data_row(s, &variables[fm_random(&s->partition.random) % count]);
        simd->row_add(&end, sign, normal);
    }
    for (size_t i = 0; i < count; i++) {
        const fm_row member = data_row(s, &variables[i]);
        variables[i].priority = simd->row_dot(&member, normal);
    }
    fm_smo_select_top(variables, count, n_near);
}

const candidate *fm_smo_next_block(smo_state *s, size_t *count) {
    assert(s->partition.block < s->partition.n_blocks);
    partition *t = &s->partition;
    /* A range of blocks is bisected when its first block is due. */
    for (size_t first = 0, end = t->n_blocks; end - first > 1;) {
        const size_t middle = (first + end) / 2, start = block_start(t, first);
        if (first == t->block)
            bisect(s, t->variables + start, block_start(t, end) - start,
                   block_start(t, middle) - start);
        if (t->block < middle) end = middle;
        else first = middle;
    }
    const size_t start = block_start(t, t->block++);
    *count = block_start(t, t->block) - start;
    return t->variables + start;
}
