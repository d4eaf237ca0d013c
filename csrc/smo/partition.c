/* Makes working sets of rows that lie close together. Neighbours have a large K(i, j), so moving
 * one changes the other's gradient, and only a set that holds both settles them in one round.
 * Random planes cut the unsettled variables into such blocks, and each is visited once. */
#include <math.h>
#include <string.h>

#include "../runtime/random.h"
#include "../simd/simd.h"
#include "state.h"

/* A partition is dropped if fewer than one member in this many has moved, since its kernel values
 * are then mostly wasted, and the next one waits for this many rounds. */
#define MEMBERS_PER_MOVE 4
#define MEMBERS_PER_SKIPPING_MOVE 32
#define ROUNDS_AFTER_WASTE 2
/* Rounds of the worst violators go on while their gain / work is this share of the blocks'. */
#define GAIN_SHARE 0.5
/* Cutting more would take too long for one step. */
#define MAX_PARTITIONED 500000
#define TASK_ROWS 1024

static void list_unsettled(void *context, size_t number, void *scratch) {
    (void)scratch;
    listing *job = context;
    const smo_state *s = job->s;
    const part rows = part_of(s, number);
    candidate *list = s->partition.variables + rows.first * variables_per_row(s);
    size_t count = 0;
    FOR_VARIABLES(s, rows) {
        list[count].variable = (int32_t)v;
        count += is_unsettled(s, row, v);
    }
    job->counts[number] = count;
}

/* Too many variables, which are in the order of their cells, take turns in overlapping windows. */
static void narrow_to_window(partition *t) {
    const size_t first = FM_MIN(t->window, t->count - MAX_PARTITIONED),
                 end = first + MAX_PARTITIONED;
    memmove(t->variables, t->variables + first, MAX_PARTITIONED * sizeof(candidate));
    t->window = end == t->count ? 0 : end - fm_random(&t->random) % (MAX_PARTITIONED / 4);
    t->count = MAX_PARTITIONED;
}

static void start_partition(smo_state *s, size_t room) {
    partition *t = &s->partition;
    listing job;
    job.s = s;
    for_parts(s, list_unsettled, &job);
    t->count = join_parts(s, t->variables, sizeof(candidate), variables_per_row(s), job.counts);
    if (t->count > MAX_PARTITIONED) narrow_to_window(t);
    t->turn = 0;
    t->n_blocks = 2 * t->count < room
                      ? 0
                      : blocks_per_set(s) * fm_ceil_div(t->count, room - blocks_per_set(s));
    for (size_t block = 0; block < t->n_blocks; block++)
        t->order[block] = (int32_t)block, t->is_cut[block] = false;
    if (blocks_per_set(s) > 1) fm_shuffle(t->order, t->n_blocks, 0, t->n_blocks, &t->random);
}

static bool is_wasted(const smo_state *s) {
    const round_totals *total = &s->partition.of_blocks;
    return total->n_moved *
               (s->problem->options->cells ? MEMBERS_PER_SKIPPING_MOVE : MEMBERS_PER_MOVE) <
           total->n_members;
}

bool fm_smo_has_next_block(const smo_state *s) {
    const partition *t = &s->partition;
    return s->kind == SET_OF_NEIGHBOURS && !is_wasted(s) && t->turn < t->n_blocks;
}

/* Blocks correct local errors, and sets of the worst violators those that span the data. */
bool fm_smo_uses_partition(smo_state *s, size_t room) {
    partition *t = &s->partition;
    if (s->kind == SET_OF_NEIGHBOURS) {
        if (!is_wasted(s)) return fm_smo_has_next_block(s);
        t->rounds_to_wait = ROUNDS_AFTER_WASTE;
    }
    if (t->rounds_to_wait) {
        t->rounds_to_wait--;
        return false;
    }
    if (!t->normal || !t->of_violators.work) return false;
    /* With cells, blocks always win, since their updates skip far more. */
    if (!s->problem->options->cells && (t->of_violators.gain * t->of_blocks.work >
                                            GAIN_SHARE * t->of_blocks.gain * t->of_violators.work ||
                                        s->n_active * variables_per_row(s) > MAX_PARTITIONED))
        return false;
    start_partition(s, room);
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

static size_t data_index(const smo_state *s, const candidate *member) {
    return (size_t)s->problem->rows[row_of(s, (size_t)member->variable)];
}

static fm_row data_row(const smo_state *s, const candidate *member) {
    return fm_row_of(&s->problem->options->data->X, data_index(s, member));
}

typedef struct {
    const smo_state *s;
    candidate *variables;
    size_t count;
    double origin;
} projection;

static void project(void *context, size_t task, void *scratch) {
    (void)scratch;
    const projection *job = context;
    const fm_cells *cells = job->s->problem->options->cells;
    const fm_simd *simd = fm_simd_for(job->s->problem->options->data->X.dtype);
    for (size_t i = task * TASK_ROWS; i < FM_MIN(job->count, (task + 1) * TASK_ROWS); i++) {
        const fm_row member = data_row(job->s, &job->variables[i]);
        double priority = simd->row_dot(&member, job->s->partition.normal) - job->origin;
        /* Whole components go to one side or the other, and only the middle one is cut. */
        if (cells)
            priority =
                priority / (1 + fabs(priority)) +
                2.0 * cells->components[cells->of_row[data_index(job->s, &job->variables[i])]];
        job->variables[i].priority = priority;
    }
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
    const fm_row first = data_row(s, variables);
    fm_parallel_for(fm_ceil_div(count, TASK_ROWS), s->scorer.n_threads, project,
                    &(projection){s, variables, count, simd->row_dot(&first, normal)});
    fm_smo_select_top(variables, count, n_near);
}

/* A range of blocks is bisected when one of them is first due. */
static void cut_out(smo_state *s, size_t block) {
    partition *t = &s->partition;
    for (size_t first = 0, end = t->n_blocks; end - first > 1;) {
        const size_t middle = (first + end) / 2, start = block_start(t, first);
        if (!t->is_cut[middle])
            bisect(s, t->variables + start, block_start(t, end) - start,
                   block_start(t, middle) - start);
        t->is_cut[middle] = true;
        if (block < middle) end = middle;
        else first = middle;
    }
}

void fm_smo_cut_next_blocks(smo_state *s) {
    for (size_t i = 0; i < blocks_per_set(s); i++)
        cut_out(s, (size_t)s->partition.order[s->partition.turn + i]);
}

const candidate *fm_smo_next_block(smo_state *s, size_t *count) {
    partition *t = &s->partition;
    assert(t->turn < t->n_blocks);
    const size_t block = (size_t)t->order[t->turn++], start = block_start(t, block);
    cut_out(s, block);
    *count = block_start(t, block + 1) - start;
    return t->variables + start;
}
