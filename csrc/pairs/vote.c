/* Counts the votes of one-against-one classifiers. */
#include <math.h>
#include <string.h>

#include "../runtime/pool.h"
#include "pairs.h"

/* Values that a task reads: enough to outweigh handing it to another core. */
#define TASK_VALUES 2048

typedef struct {
    const double *values, *errors;
    double *scores;
    int64_t *labels;
    size_t n_rows, k, task_rows;
} election;

static bool could_lose(const double *values, const double *errors, size_t k, size_t winner,
                       double *most_votes) {
    memset(most_votes, 0, k * sizeof *most_votes);
    double doubtful = 0;
    for (size_t i = 0, pair = 0; i < k; i++) {
        for (size_t j = i + 1; j < k; j++, pair++) {
            bool i_may_win = !(values[pair] < -errors[pair]),
                 j_may_win = !(values[pair] > errors[pair]);
            most_votes[i] += i_may_win;
            most_votes[j] += j_may_win;
            doubtful += i_may_win & j_may_win & (i == winner || j == winner);
        }
    }
    for (size_t c = 0; c < k; c++)
        if (c != winner && most_votes[c] >= most_votes[winner] - doubtful) return true;
    return false;
}

static void count_votes(void *context, size_t task, void *scratch) {
    const election *e = context;
    const size_t k = e->k, end = FM_MIN(e->n_rows, (task + 1) * e->task_rows);
    double *support = scratch;
    for (size_t row = task * e->task_rows; row < end; row++) {
        const double *values = e->values + row * fm_pair_count(k);
        double *scores = e->scores + row * k;
        for (size_t c = 0; c < k; c++) scores[c] = support[c] = 0;
        size_t winner = 0;
        for (size_t i = 0, pair = 0; i < k; i++) {
            double votes = scores[i], sum = support[i];
            for (size_t j = i + 1; j < k; j++, pair++) {
                int lost = values[pair] < 0;
                votes += 1 - lost;
                scores[j] += lost;
                sum += values[pair];
                support[j] -= values[pair];
            }
            scores[i] = votes + sum / (3 * (fabs(sum) + 1));
            if (scores[i] > scores[winner]) winner = i;
        }
        e->labels[row] =
            e->errors && could_lose(values, e->errors, k, winner, support) ? -1 : (int64_t)winner;
    }
}

bool fm_vote(const double *values, size_t n_rows, size_t k, const double *errors, double *scores,
             int64_t *labels, size_t n_threads) {
    fm_arena arena = {0};
    election e = {
        values, errors, scores, labels, n_rows, k, TASK_VALUES / (fm_pair_count(k) + 1) + 1};
    const fm_scratch support = fm_scratch_new(&arena, k * sizeof(double));
    if (arena.failed) return false;
    fm_parallel_with(support, fm_ceil_div(n_rows, e.task_rows), n_threads, count_votes, &e);
    fm_arena_free(&arena);
    return true;
}
