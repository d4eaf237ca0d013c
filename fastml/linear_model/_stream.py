"""The delta rule's `partial_fit` with automatic rates, on streams that may change."""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._typing import Array
from fastml.linear_model._automatic_rate import automatic_rule
from fastml.linear_model._coordinates import Standardised, Statistics, pooled, statistics_of
from fastml.linear_model._deferred import Columns, Deferred
from fastml.linear_model._epochs import NO_DRIFT, Examples, History, Schedule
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
    iterates: Any
    statistics: Any
    lags: Any  # for each unit, how far its average trails its iterate


class WideStatistics(NamedTuple):
    """`Statistics` of which a sparse batch reads and writes only its own columns."""

    n_rows: int
    weight: float
    #: The columns in which anything but zero has been seen.
    n_used: int
    #: Each column's mean and variance, and the weight of the rows that those cover.
    moments: Deferred

    @staticmethod
    def of(statistics: Statistics | None, n_features: int) -> "WideStatistics":
        if statistics is None or len(statistics[2]) != n_features:
            statistics = 0, 0.0, np.zeros(n_features), np.zeros(n_features)
        moments = Deferred.of(_moments(statistics), None)
        return WideStatistics(*statistics[:2], count_used(statistics), moments)

    def read(self, columns: Array | None = None) -> Statistics | None:
        """Of these columns, or of all. The rows that a column has missed were zeros."""
        if self.n_rows == 0:
            return None
        found = self.moments.whole() if columns is None else self.moments.read(columns)
        mean, variance, weights = found.vectors[:, :-2]
        share = weights / self.weight
        return self.n_rows, self.weight, share * mean, share * (variance + (1 - share) * mean**2)

    def after(self, columns: Array, statistics: Statistics, n_elsewhere: int) -> "WideStatistics":
        later = self.moments.after(Columns(columns, _moments(statistics), None), NO_DRIFT)
        return WideStatistics(*statistics[:2], n_elsewhere + count_used(statistics), later)


def count_used(statistics: Statistics | None) -> int:
    return 0 if statistics is None else int(((statistics[2] != 0) | (statistics[3] > 0)).sum())


def _moments(statistics: Statistics) -> Array:
    """Laid out as the vectors of three units."""
    _, weight, mean, variance = statistics
    moments = np.full((3, len(mean) + 2), weight)
    moments[0, :-2], moments[1, :-2] = mean, variance
    return moments


def follow_stream(
    budget: Budget,
    schedule: Schedule,
    examples: Examples,
    stream: Stream,
    batch_rows: int,
    n_elsewhere: int = 0,
) -> tuple[Stream, History]:
    """One epoch from the last iterates. It may overwrite the average.

    `n_elsewhere` counts the stream's columns that were left out of these rows.
    """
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
    if n_elsewhere:
        space.allow_for_absent_columns(n_elsewhere, batch_rows)
    history, last, mean = _epoch(
        budget, schedule, space, space.inwards(iterates), n_seen, batch_rows
    )
    space.outwards(last, iterates)
    mean += kept_shares(lags, n_rows, n_seen)[:, None] * (space.inwards(average) - mean)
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


def kept_shares(lags: Array, n_rows: int, n_seen: int) -> Array:
    """What each unit keeps of its average. Later rows weigh more, so it forgets the start."""
    kept = (1 - n_rows / n_seen) ** 3
    return np.where(lags > _CLEAR_LAG, min(kept, np.exp(-n_rows / _RECENT_ROWS)), kept)
