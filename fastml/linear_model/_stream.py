"""The delta rule's `partial_fit` with automatic rates, on streams that may change."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._typing import Array
from fastml.linear_model._automatic_rate import automatic_rule
from fastml.linear_model._coordinates import Standardised, Statistics, pooled, statistics_of
from fastml.linear_model._epochs import Examples, History, Schedule
from fastml.linear_model._targets import TINY, TOO_LARGE, errors_of, losses_of

# The rate halves over the first three times this many rows for each feature.
_DECAY_ROWS = 200
# A batch has outgrown a column if its values lie this many earlier deviations from the mean.
_SURPRISE = 3
# The rows over which an average is judged, and to which one that lags cuts its memory.
_RECENT_ROWS = 200
# A lag that chance seldom reaches over so many rows.
_CLEAR_LAG = 0.04


class Stream(NamedTuple):
    """What one batch hands to the next. At first there is only the average."""

    average: Array
    iterates: Array | None
    statistics: Statistics | None
    lags: Array | None  # for each unit, how far its average trails its iterate


def follow_stream(
    budget: Budget, schedule: Schedule, examples: Examples, stream: Stream, batch_rows: int
) -> tuple[Stream, History]:
    """One epoch from the last iterates. It may overwrite the average."""
    n_threads, n_rows = budget.n_threads, len(examples.targets)
    average = stream.average
    iterates = (average if stream.iterates is None else stream.iterates).copy()
    earlier, statistics = stream.statistics, statistics_of(examples, n_threads)
    if earlier is not None and len(earlier[2]) == examples.X.shape[1]:
        batch, statistics = statistics, pooled(earlier, statistics)
        if outgrown := _outgrown_columns(earlier, batch, statistics, schedule.fit_intercept):
            average = _reined_in(average, examples, outgrown, n_threads)
            iterates = _reined_in(iterates, examples, outgrown, n_threads)
    if stream.iterates is None or stream.lags is None:
        lags = np.zeros(len(average))
    else:
        lags = _updated_lags(stream.lags, average, iterates, examples, n_threads)
    space, n_seen = (
        Standardised(examples, statistics, schedule.fit_intercept, n_threads),
        statistics[0],
    )
    history, last, mean = _epoch(
        budget, schedule, space, space.inwards(iterates), n_seen, batch_rows
    )
    space.outwards(last, iterates)
    mean += _kept_shares(lags, n_rows, n_seen)[:, None] * (space.inwards(average) - mean)
    space.outwards(mean, average)
    losses = losses_of(examples, average, n_threads)
    if not _core.all_finite(losses, 1):
        raise ValueError(TOO_LARGE)
    for unit, record in enumerate(history.records):
        record[:, 0] = losses[unit]
        if schedule.records_path:
            record[:, 2:] = average[unit]
    return Stream(average, iterates, statistics, lags), history


def _epoch(
    budget: Budget,
    schedule: Schedule,
    space: Standardised,
    start: Array,
    n_seen: int,
    batch_rows: int,
) -> tuple[History, Array, Array]:
    """The epoch's record, its last iterates and its mean iterates."""
    examples, n_rows = space.examples, len(space.examples.targets)
    slowing = sqrt(1 + (n_seen - n_rows) / (_DECAY_ROWS * space.mean_squared_norm))
    rule = automatic_rule(space, batch_rows, slowing)

    def run(rows: Examples) -> tuple[History, Array, Array]:
        last, mean = start.copy(), start.copy()
        return schedule.run(budget, rows, last, mean, **rule), last, mean

    def losses(vectors: Array) -> Array:
        return losses_of(examples, space.uncentred(vectors), budget.n_threads)

    bold = run(examples)
    if batch_rows in (1, n_rows) or (schedule.shuffle and (losses(bold[2]) <= losses(start)).all()):
        return bold
    # The rate suits batches drawn at random. With these limits no batch can overshoot.
    safe = run(examples._replace(max_rates=space.max_rates / batch_rows))
    return bold if (losses(bold[2]) <= losses(safe[2])).all() else safe


def _outgrown_columns(
    earlier: Statistics, batch: Statistics, both: Statistics, fit_intercept: bool
) -> tuple[Array, Array, Array] | None:
    """The columns that the batch has outgrown, their old origins, and old scales over new."""
    origin = earlier[2] * fit_intercept
    before = earlier[3] if fit_intercept else earlier[3] + earlier[2] ** 2
    is_far = batch[3] + (batch[2] - origin) ** 2 > _SURPRISE**2 * before
    columns = (is_far & (before > 0)).nonzero()[0]
    if len(columns) == 0:
        return None
    after = both[3][columns] + (both[2][columns] - origin[columns]) ** 2
    return columns, origin[columns], np.sqrt(before[columns] / after)


def _reined_in(
    vectors: Array, examples: Examples, outgrown: tuple[Array, Array, Array], n_threads: int
) -> Array:
    """Shrinks the weights on outgrown columns for the units that this helps.

    A weight learnt while its column hardly varied is noise divided by a tiny scale. Shrinking it as
    the scale grows keeps its share of the outputs (Ross, Mineiro and Langford, 2013).
    """
    columns, origins, factors = outgrown
    shrunk = vectors.copy()
    shrunk[:, columns] *= factors
    shrunk[:, -2] += ((vectors[:, columns] - shrunk[:, columns]) * origins).sum(axis=1)
    is_sound = losses_of(examples, vectors, n_threads) <= losses_of(examples, shrunk, n_threads)
    return np.where(is_sound[:, None], vectors, shrunk)


def _updated_lags(
    lags: Array, average: Array, iterates: Array, examples: Examples, n_threads: int
) -> Array:
    """How far each unit's average trails its iterate on recent rows that neither had seen.

    It is the mean of (|a| - |i|) / (|a| + |i|) over their errors, which no outlier can sway.
    """
    slow = abs(errors_of(examples, average, n_threads))
    fast = abs(errors_of(examples, iterates, n_threads))
    leads = (slow - fast) / (slow + fast + TINY)
    if examples.weights is not None:
        leads *= examples.weights[:, None]
    kept = np.exp(-len(leads) / _RECENT_ROWS)
    return kept * lags + (1 - kept) / examples.total_weight() * leads.sum(axis=0)


def _kept_shares(lags: Array, n_rows: int, n_seen: int) -> Array:
    """What each unit keeps of its average. Later rows weigh more, so it forgets the start."""
    kept = (1 - n_rows / n_seen) ** 3
    return np.where(lags > _CLEAR_LAG, min(kept, np.exp(-n_rows / _RECENT_ROWS)), kept)
