"""The weights of a stream of wide, sparse batches, kept so that a batch costs only its columns.

A call learns on the columns that its batch stores. The others catch up with the penalties and the
average when they are next read.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._typing import Array
from fastml.linear_model._epochs import Drift

# Below this product of the calls' scales, the differences between their totals lose digits.
_MIN_SCALE = 1e-4
# Stands in for the scale of 0 that a very strong penalty gives.
_TINY_SCALE = 1e-150
# The totals of no calls. The last three columns are sums: see fm_drift_total.
_FIRST_TOTALS = (1.0, 0.0, 0.0, 0.0)


class Columns(NamedTuple):
    """The units' vectors on some columns, and the sums of their iterates if they are averaged."""

    numbers: Array
    vectors: Array
    sums: Array | None


class Deferred(NamedTuple):
    """A call leaves the one that it started from valid, so a failure has nothing to undo.

    The last call's columns wait in `latest`, and go into the shared arrays at the next `read`.
    """

    #: The weights and their sums (n_features, n_units), the columns' ages, and the calls' totals.
    kept: tuple[Array, Array | None, Array, Array]
    n_calls: int
    latest: Columns
    #: The `intercept_` that was published, whose type `coef_` shares.
    intercepts: Any = None

    @staticmethod
    def of(vectors: Array, sums: Array | None, is_zero: bool = False) -> "Deferred":
        def by_column(rows: Array) -> Array:
            weights = rows[:, :-2].T
            return np.zeros(weights.shape) if is_zero else weights.copy()

        ages = np.zeros(vectors.shape[1] - 2, np.int32)
        kept = by_column(vectors), None if sums is None else by_column(sums), ages
        ends = vectors[:, -2:].copy(), None if sums is None else sums[:, -2:].copy()
        return Deferred((*kept, np.array([_FIRST_TOTALS])), 0, Columns(ages[:0], *ends))

    def read(self, numbers: Array) -> Columns:
        _core.move_columns(self.kept, self.n_calls, *self.latest, writes=True)
        return self._caught_up(numbers)

    def whole(self) -> Columns:
        whole, latest = self._caught_up(np.arange(len(self.kept[0]), dtype=np.int32)), self.latest
        for rows, newer in zip(whole[1:], latest[1:]):
            if rows is not None and newer is not None:
                rows[:, latest.numbers] = newer[:, :-2]
        return whole

    def _caught_up(self, numbers: Array) -> Columns:
        def ending_as(latest: Array) -> Array:
            rows = np.empty((len(latest), len(numbers) + 2))
            rows[:, -2:] = latest[:, -2:]
            return rows

        _, vectors, sums = self.latest
        columns = Columns(numbers, ending_as(vectors), None if sums is None else ending_as(sums))
        _core.move_columns(self.kept, self.n_calls, *columns, writes=False)
        return columns

    def after(self, learnt: Columns, drift: Drift) -> "Deferred":
        """The state after a call that learnt these columns, which it had from `read`."""
        weights, sums, ages, totals = self.kept
        n_calls = self.n_calls + 1
        if n_calls == len(totals):
            totals = np.concatenate([totals, totals])
        before, scale_sum, l1, l1_sum = totals[n_calls - 1].tolist()
        scale, added = before * max(drift[0], _TINY_SCALE), before * drift[1]
        totals[n_calls] = scale, scale_sum + added, l1 + drift[2] / scale, l1_sum + added * l1
        later = Deferred((weights, sums, ages, totals), n_calls, learnt)
        if scale < _MIN_SCALE or n_calls > len(ages):
            return Deferred.of(*later.whole()[1:])
        return later
