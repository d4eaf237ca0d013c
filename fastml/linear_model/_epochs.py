"""Runs epochs of stochastic gradient descent, and keeps their record.

A unit's *vector* is its weights, then its intercept, then its weight on the centre of the rows
(which only the delta rule's standardised coordinates use).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml import _core, _threads
from fastml._budget import Budget
from fastml._typing import Array, Matrix

#: What a run does to the weight on a column that its rows lack: see fm_drift.
Drift = tuple[float, float, float]
NO_DRIFT = 1.0, 0.0, 0.0


class Loss(NamedTuple):
    """See fm_row_loss."""

    kind: str
    margin: float = 0.0
    curvature: float = 1.0
    max_slope: float = np.inf
    aggressive: bool = False


MISTAKES, SQUARED_ERROR = Loss("mistakes"), Loss("squared_error")


class Examples(NamedTuple):
    X: Matrix
    targets: Array  # class numbers (n_rows,), or values (n_rows, n_units)
    weights: Array | None
    max_rates: Array | None = None
    centre_dots: Array | None = None
    centre_norm: float = 0.0

    def total_weight(self) -> float:
        return len(self.targets) if self.weights is None else self.weights.sum()

    def subset(self, rows: Array) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.X[rows], self.targets[rows], weights)

    def scores(self, vectors: Array, n_threads: int) -> Array:
        """(n_rows, n_units), for vectors whose centre weights are zero."""
        return _core.linear_scores(self.X, vectors[:, :-2].copy(), vectors[:, -2].copy(), n_threads)


class History(NamedTuple):
    statuses: list[str]
    #: For each unit, a row for each epoch: the loss, the mistakes and perhaps the unit's vector.
    records: list[Array]
    #: If asked for: for each unit, a row for each update, with its time, its row and the vector.
    updates: Sequence[Array] = ()
    drift: Drift = NO_DRIFT

    def n_epochs(self) -> int:
        return max(map(len, self.records))

    def then(self, later: "History") -> "History":
        """This run and then another, which all the units begin together."""
        earlier = self._extended(0.0, slice(None)).swapaxes(0, 1)
        return History(later.statuses, list(map(np.vstack, zip(earlier, later.records))))

    def total(self, column: int) -> Array:
        """Summed over the units. One that has stopped keeps its last value."""
        if len(self.records) == 1:
            return self.records[0][:, column]
        return self._extended(0.0, slice(column, column + 1)).sum(axis=(1, 2))

    def path(self, start: Array) -> Array:
        """The vectors (n_epochs + 1, n_units, n_features + 2), or likewise for the updates."""
        if not self.updates:
            return np.concatenate([start[None], self._extended(start, slice(2, None))])
        times = np.unique(np.concatenate([[0], *(each[:, 0] for each in self.updates)]))
        paths = [
            np.vstack([first, each[:, 2:]])[each[:, 0].searchsorted(times, "right")]
            for first, each in zip(start, self.updates)
        ]
        return np.stack(paths, axis=1)

    def updating_rows(self) -> Array:
        times, rows = np.concatenate([each[:, :2] for each in self.updates]).T
        return rows[np.unique(times, return_index=True)[1]].astype(np.intp)

    def _extended(self, unstarted: Any, columns: slice) -> Array:
        width = self.records[0][:, columns].shape[1]
        extended = np.empty((self.n_epochs(), len(self.records), width))
        extended[:] = unstarted
        for unit, record in enumerate(self.records):
            if len(record):
                extended[: len(record), unit] = record[:, columns]
                extended[len(record) :, unit] = record[-1, columns]
        return extended


class Schedule(NamedTuple):
    """How a call goes through its epochs, whichever the rule."""

    fit_intercept: bool
    shuffle: bool
    seed: int
    max_iter: int
    patience: int
    tol: float | None
    records_path: bool
    records_updates: bool
    n_threads: int

    def run(
        self, budget: Budget, examples: Examples, current: Array, result: Array, **rule: Any
    ) -> History:
        """Trains `current` in place. `result` receives the average or the best, if `rule` asks."""
        # Each thread reads all the rows, so one without a core of its own would only add work.
        n_threads = 1 if self.n_threads == 1 else min(self.n_threads, _threads.machine_cores())
        options: dict[str, Any] = self._asdict() | {"n_threads": n_threads} | rule
        solver = _core.Online(examples, current, result, **options)
        budget.run(solver, "loss")
        return History(*solver.results())
