"""The delta rule's `partial_fit` with automatic rates, on streams that may change."""

import numpy as np

from fastml._training import Training
from fastml._typing import Array
from fastml.linear_model._automatic_rate import AutomaticRate
from fastml.linear_model._coordinates import Standardised, Statistics, pooled, statistics_of
from fastml.linear_model._online import Examples, History, require_alike
from fastml.linear_model._targets import errors_of, losses_of

# The rate halves over the first three times this many rows for each feature.
_DECAY_ROWS = 200
# A batch has outgrown a column if its values lie this many earlier deviations from the mean.
_SURPRISE = 3
# The rows over which an average is judged, and to which one that lags cuts its memory.
_RECENT_ROWS = 200
# A lag that chance seldom reaches over so many rows.
_CLEAR_LAG = 0.04


def _outgrown_columns(
    earlier: Statistics, batch: Statistics, both: Statistics, fit_intercept: bool
) -> tuple[Array, Array, Array]:
    """The columns that the batch has outgrown, their old origins, and old scales over new."""
    origin = earlier[2] * fit_intercept
    before = earlier[3] if fit_intercept else earlier[3] + earlier[2] ** 2
    is_far = batch[3] + (batch[2] - origin) ** 2 > _SURPRISE**2 * before
    columns = (is_far & (before > 0)).nonzero()[0]
    after = both[3][columns] + (both[2][columns] - origin[columns]) ** 2
    return columns, origin[columns], np.sqrt(before[columns] / after)


def _rein_in(
    vectors: Array, examples: Examples, outgrown: tuple[Array, Array, Array], n_threads: int
) -> None:
    """Shrinks the weights on outgrown columns, in place, for the units that this helps.

    A weight learnt while its column hardly varied is noise divided by a tiny scale. Shrinking it as
    the scale grows keeps its share of the outputs (Ross, Mineiro and Langford, 2013).
    """
    columns, origins, factors = outgrown
    if len(columns) == 0:
        return
    shrunk = vectors.copy()
    shrunk[:, columns] *= factors
    shrunk[:, -2] += ((vectors[:, columns] - shrunk[:, columns]) * origins).sum(axis=1)
    is_sound = losses_of(examples, vectors, n_threads) <= losses_of(examples, shrunk, n_threads)
    vectors[~is_sound] = shrunk[~is_sound]


def _updated_lags(
    lags: Array, average: Array, iterates: Array, examples: Examples, n_threads: int
) -> Array:
    """How far each unit's average trails its iterate on recent rows that neither had seen.

    It is the mean of (|a| - |i|) / (|a| + |i|) over their errors, which no outlier can sway.
    """
    slow, fast = (np.abs(errors_of(examples, each, n_threads)) for each in (average, iterates))
    leads = (slow - fast) / (slow + fast + np.finfo(np.float64).tiny)
    if examples.weights is not None:
        leads *= examples.weights[:, None]
    kept = np.exp(-len(leads) / _RECENT_ROWS)
    return kept * lags + (1 - kept) / examples.total_weight() * leads.sum(axis=0)


def _kept_shares(lags: Array, n_rows: int, n_seen: int) -> Array:
    """What each unit keeps of its average. Later rows weigh more, so it forgets the start."""
    kept = (1 - n_rows / n_seen) ** 3
    return np.where(lags > _CLEAR_LAG, min(kept, np.exp(-n_rows / _RECENT_ROWS)), kept)


class Stream(AutomaticRate):
    #: For each unit, how far its average over a stream trails its iterate.
    _lags: Array | None = None

    def _check_state(self) -> None:
        super()._check_state()
        if self._statistics is not None:
            n_rows, weight, mean, variance = self._statistics
            require_alike(mean, variance, "means and variances")
            if not (mean.ndim == 1 and n_rows > 0 and weight > 0 and np.min(variance) >= 0):
                raise ValueError("The saved statistics of the columns are malformed.")
        if self._iterates is not None and self._lags is not None:
            require_alike(self._lags, self._iterates[:, 0], "lags and iterates")

    def _follow_stream(
        self, training: Training, examples: Examples, average: Array, is_cold: bool
    ) -> tuple[History, Array]:
        """One epoch from the last iterates, which it returns. Updates `average` in place."""
        n_threads, n_rows = training.n_threads, len(examples.targets)
        if is_cold and self.fit_intercept:
            average[:, -2] = np.average(examples.targets, axis=0, weights=examples.weights)
        iterates = (average if self._iterates is None else self._iterates).copy()
        earlier, statistics = self._statistics, statistics_of(examples, n_threads)
        if earlier is not None and len(earlier[2]) == self.n_features_in_:
            batch, statistics = statistics, pooled(earlier, statistics)
            outgrown = _outgrown_columns(earlier, batch, statistics, self.fit_intercept)
            for vectors in (iterates, average):
                _rein_in(vectors, examples, outgrown, n_threads)
        if self._iterates is None or self._lags is None:
            self._lags = np.zeros(len(average))
        else:
            self._lags = _updated_lags(self._lags, average, iterates, examples, n_threads)
        self._statistics, n_seen = statistics, statistics[0]
        space = Standardised(examples, statistics, self.fit_intercept, n_threads)
        history, last, mean = self._stream_epoch(training, space, space.inwards(iterates), n_seen)
        space.outwards(last, iterates)
        mean += _kept_shares(self._lags, n_rows, n_seen)[:, None] * (space.inwards(average) - mean)
        space.outwards(mean, average)
        losses = losses_of(examples, average, n_threads)
        if not np.isfinite(losses).all():
            raise ValueError("y has values too large to square in float64; scale it first.")
        for unit, record in enumerate(history.records):
            record[:, 0] = losses[unit]
            if self.record_path:
                record[:, 2:] = average[unit]
        return history, iterates

    def _stream_epoch(
        self, training: Training, space: Standardised, start: Array, n_seen: int
    ) -> tuple[History, Array, Array]:
        """The epoch's record, its last iterates and its mean iterates."""
        examples, batch_rows = space.examples, self._batch_rows(space)
        n_rows, n_threads = len(examples.targets), training.n_threads
        slowing = np.sqrt(1 + (n_seen - n_rows) / (_DECAY_ROWS * space.mean_squared_norm))
        options = self._stochastic_options(space, slowing)

        def run(rows: Examples) -> tuple[History, Array, Array]:
            last, mean = start.copy(), start.copy()
            history = self._run(training, rows, last, mean, whole_fit=False, **options)
            return history, last, mean

        def losses(vectors: Array) -> Array:
            return losses_of(examples, space.uncentred(vectors), n_threads)

        bold = run(examples)
        if batch_rows in (1, n_rows) or (self.shuffle and (losses(bold[2]) <= losses(start)).all()):
            return bold
        # The rate suits batches drawn at random. With these limits no batch can overshoot.
        safe = run(examples._replace(max_rates=space.max_rates / batch_rows))
        return bold if (losses(bold[2]) <= losses(safe[2])).all() else safe
