/* Counts the votes of one-against-one classifiers. */
#include <math.h>
#include <string.h>

#include "../runtime/arena.h"
#include "pairs.h"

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

bool fm_vote(const double *values, size_t n_rows, size_t k, const double *errors, double *scores,
             int64_t *labels) {
    fm_arena arena = {0};
    double *support = fm_empty(&arena, k, sizeof *support);
    if (!support) return false;
    for (size_t row = 0; row < n_rows; row++, values += fm_pair_count(k), scores += k) {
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
        labels[row] =
            errors && could_lose(values, errors, k, winner, support) ? -1 : (int64_t)winner;
    }
    fm_arena_free(&arena);
    return true;
}
