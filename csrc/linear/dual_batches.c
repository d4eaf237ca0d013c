/* Dual descent on sparse rows, a batch at a time. */
#include "dual_batches.h"

#include <string.h>

#include "../linalg/stripes.h"
#include "../runtime/pool.h"

/* Rows must be long enough to outweigh their steps, which are serial, and many enough to repay a
 * pass that prepares them. */
#define MIN_ROW_SIZE 64
#define MIN_ROWS 4000
/* Rows that need batches smaller than the least are faster one by one. */
#define MIN_BATCH 8
#define FIRST_BATCH 32
#define MAX_BATCH (FM_MAX_STRIPED_ROWS / 2)
/* Batches grow until stale scores cost this share of their gain. More would take more sweeps. */
#define LOST_SHARE 0.1
/* The rows from which the mean is taken. */
#define SAMPLE_ROWS 256
#define PREFETCH_ROWS 16
/* Few enough to be still in the cache when they are cut. */
#define TASK_ROWS 64

/* Sums over the rows that a batch moved, by the dots that their steps assumed. */
typedef struct {
    size_t count;
    double gain, change_by_dot, length;
} moves;

struct fm_batches {
    fm_dual *dual;
    fm_stripes stripes;
    double *mean, *along_mean; /* a unit vector, and each row's product with it */
    size_t n_prepared;
    double size;         /* of a batch */
    double largest_norm; /* that w has had */

    /* The rows that the last batch moved, which w still lacks, and then those of the next. */
    moves moved;
    int32_t places[FM_MAX_STRIPED_ROWS];
    double changes[FM_MAX_STRIPED_ROWS], dots[FM_MAX_STRIPED_ROWS];
};

fm_batches *fm_batches_new(fm_dual *dual) {
    fm_fit *fit = &dual->descent.fit;
    const fm_matrix *X = &fit->options->X;
    if (!fm_is_sparse(X) || fit->n_rows < MIN_ROWS || fm_mean_row_size(X) < MIN_ROW_SIZE)
        return NULL;
    fm_batches *b = FM_NEW(&fit->arena, fm_batches, 1);
    if (!b) return NULL;
    b->dual = dual;
    b->size = FIRST_BATCH;
    b->mean = FM_NEW(&fit->arena, double, fit->n_cols);
    b->along_mean = fm_empty(&fit->arena, fit->n_rows, sizeof(double));
    fm_stripes_init(&b->stripes, &fit->arena, X, fit->problem->rows, fit->n_rows,
                    fit->options->n_own_cores);
    return b;
}

static void find_mean(const fm_fit *fit, double *mean) {
    const fm_matrix *X = &fit->options->X;
    for (size_t i = 0; i < fit->n_rows; i += fit->n_rows / SAMPLE_ROWS + 1) {
        const fm_row x = fm_row_of(X, fm_index(fit->problem->rows, i));
        fm_simd_for(X->dtype)->row_add(&x, 1 / (fit->losses.lengths[i] + 1e-150), mean);
    }
    const double scale = 1 / (sqrt(fm_dot(mean, mean, fit->n_cols)) + 1e-150);
    for (size_t j = 0; j < fit->n_cols; j++) mean[j] *= scale;
}

static void prepare_rows(void *context, size_t task, void *scratch) {
    (void)scratch;
    const fm_batches *b = context;
    const fm_stripes *s = &b->stripes;
    const size_t first = b->n_prepared + task * TASK_ROWS,
                 end = FM_MIN(first + TASK_ROWS, s->n_rows);
    fm_simd_for(s->X->dtype)->dot_rows(s->X, s->rows, first, end, b->mean, b->along_mean);
    fm_stripes_cut(s, first, end);
}

bool fm_batches_prepare(fm_batches *b) {
    const fm_descent *d = &b->dual->descent;
    if (b->n_prepared == 0) find_mean(&d->fit, b->mean);
    const size_t n_rows = d->fit.n_rows,
                 n_tasks = fm_ceil_div(FM_MIN(n_rows - b->n_prepared, d->step_visits), TASK_ROWS);
    fm_parallel_for(n_tasks, d->fit.n_threads, prepare_rows, b);
    b->n_prepared = FM_MIN(b->n_prepared + n_tasks * TASK_ROWS, n_rows);
    return b->n_prepared == n_rows;
}

/* Adds the moved rows to w, and scores the next. The moved rows' true dots come with that, and show
 * how much of their gain was real. Batches that lose it shrink. */
static void add_and_score(fm_batches *b, const int32_t *next, size_t count) {
    const fm_fit *fit = &b->dual->descent.fit;
    const moves moved = b->moved;
    memcpy(b->places + moved.count, next, count * sizeof *next);
    memset(b->changes + moved.count, 0, count * sizeof(double));
    /* The largest, as the rounding in `squared_norm` is relative to that. */
    b->largest_norm = FM_MAX(b->largest_norm, sqrt(fabs(b->dual->squared_norm)));
    const double limit = fit->totals.longest_row * (b->largest_norm + 2 * moved.length);
    fm_stripes_visit(&b->stripes, b->places, b->changes, moved.count + count, limit, fit->w,
                     b->dots);
    if (!moved.count) return;
    const double loss = fm_dot(b->changes, b->dots, moved.count) - moved.change_by_dot;
    b->dual->squared_norm += 2 * loss;
    const double growth = (LOST_SHARE - loss / (fabs(moved.gain) + 1e-300)) / 4;
    b->size = FM_MIN(b->size * (1 + fm_clip(growth, -0.5, 0.1)), MAX_BATCH);
}

static void take_steps(fm_batches *b, const int32_t *places, size_t count) {
    fm_dual dual = *b->dual; /* which no store to an array can touch */
    fm_descent *d = &dual.descent;
    const fm_losses *l = &d->fit.losses;
    const double *dots = b->dots + b->moved.count;
    double along_mean = 0;
    moves moved = {0};
    for (size_t k = 0; k < count; k++) {
        if (k + PREFETCH_ROWS < count) {
            fm_prefetch_step(l, (size_t)places[k + PREFETCH_ROWS]);
            __builtin_prefetch(b->along_mean + places[k + PREFETCH_ROWS]);
        }
        const int32_t i = places[k];
        const double dot = dots[k] + b->along_mean[i] * along_mean;
        const fm_row_step step = fm_step_row(&dual, (size_t)i, dot);
        d->order[d->n_kept] = i;
        d->n_kept += step.keeps;
        if (step.change == 0) continue;
        along_mean += step.change * b->along_mean[i];
        moved.gain += step.gain;
        moved.change_by_dot += step.change * dot;
        moved.length += fabs(step.change) * l->lengths[i];
        b->places[moved.count] = i;
        b->changes[moved.count++] = step.change;
    }
    b->moved = moved;
    *b->dual = dual;
}

void fm_batches_visit(fm_batches *b, size_t end) {
    fm_descent *d = &b->dual->descent;
    /* The last batch is empty, and only brings w up to date. */
    for (size_t count = 1; count; d->cursor += count) {
        count = b->size >= MIN_BATCH ? FM_MIN((size_t)b->size, end - d->cursor) : 0;
        add_and_score(b, d->order + d->cursor, count);
        take_steps(b, d->order + d->cursor, count);
    }
}
