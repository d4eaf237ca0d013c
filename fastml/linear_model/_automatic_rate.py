"""A whole fit of the delta rule in standardised coordinates, with rates of its own."""

from typing import Any

import numpy as np

from fastml._training import Training
from fastml._typing import Array
from fastml.linear_model._coordinates import Standardised, Statistics, statistics_of
from fastml.linear_model._least_squares import LeastSquares
from fastml.linear_model._online import Examples, History, OnlineModel
from fastml.linear_model._targets import Levelled, errors_of, losses_of

# A smaller tol asks for more than float64 can show.
_LEAST_TOL = 1e-14
# The share of the largest stable rate that "auto" starts with.
_RATE_SHARE = 0.5
# Epochs of small batches after which full batches do better, unless n_iter_no_change is a number.
STOCHASTIC_EPOCHS = 10


class AutomaticRate(OnlineModel):
    batch_size: int | None
    _statistics: Statistics | None = None

    def _batch_rows(self, space: Standardised) -> int:
        n_rows = len(space.examples.targets)
        return min(self.batch_size or n_rows, n_rows)

    def _stochastic_options(self, space: Standardised, slowing: float = 1.0) -> dict[str, Any]:
        batch_size = self._batch_rows(space)
        # The largest stable rate for a sum of gradients (Ma, Bassily and Belkin, 2018).
        curvature = (batch_size - 1) * space.largest_curvature() if batch_size > 1 else 0.0
        rate = _RATE_SHARE / (space.mean_squared_norm * slowing + curvature)
        return {"rule": "delta", "rate": rate, "batch_size": batch_size, "averaging": "epoch"}

    def _count_stochastic_epochs(self) -> int:
        if self.tol is None:
            return self.max_iter
        half = self.max_iter // 2
        if self.n_iter_no_change == "auto":
            return max(1, min(half, STOCHASTIC_EPOCHS))
        return max(1, min(max(half, self.n_iter_no_change), self.max_iter - 1))

    def _descend_standardised(
        self, training: Training, examples: Examples, raw: Array, is_cold: bool
    ) -> History:
        """Trains `raw` in place: by small batches, then by full ones to the least-squares fit."""
        n_threads = training.n_threads
        targets = Levelled(examples, self.fit_intercept, raw[:, -2])
        self._statistics = statistics_of(examples, n_threads)
        space = Standardised(targets.examples, self._statistics, self.fit_intercept, n_threads)
        if is_cold:
            raw[:, -2] = targets.levels
        vectors = targets.inwards(space.inwards(raw))
        spreads = targets.spreads / space.mean_weight
        # Of the distance that tol allows, half goes to the descent and half to rounding.
        share = max(self.tol or 0, _LEAST_TOL) / 4
        history = None
        if self._batch_rows(space) < len(examples.targets):
            history = self._descend_stochastic(training, space, vectors, spreads)
        if history is None or (self.tol is not None and "interrupted" not in history.statuses):
            n_left = self.max_iter - (history.n_epochs() if history else 0)
            training.count_steps(self.max_iter, "epoch")
            allowed = None if self.tol is None else share * spreads
            finish = LeastSquares(training, space).descend(
                vectors, allowed, n_left, self.record_path
            )
            history = history.then(finish) if history else finish
        space.outwards(targets.outwards(vectors), raw)
        if self.tol is not None and history.statuses[0] in ("converged", "stalled"):
            space_errors = errors_of(space.examples, vectors, n_threads)
            moves = errors_of(examples, raw, n_threads) / targets.sizes - space_errors
            if history.statuses[0] == "stalled" or targets.exceed(moves, share):
                training.complain(
                    "could not reach the least-squares fit within tol, because float64 rounds its "
                    "outputs by more. Centre the columns of X, or drop nearly collinear ones."
                )
        return self._in_raw_units(history, space, targets, raw)

    def _descend_stochastic(
        self, training: Training, space: Standardised, vectors: Array, spreads: Array
    ) -> History:
        """Leaves in `vectors`, and records after each epoch, the best mean iterate so far."""
        start, start_losses = vectors.copy(), losses_of(space.examples, vectors, training.n_threads)
        history = self._run(
            training,
            space.examples,
            start.copy(),
            vectors,
            whole_fit=True,
            max_iter=self._count_stochastic_epochs(),
            judged=space.examples,
            loss_scales=spreads,
            keeps_best=True,
            **self._stochastic_options(space),
        )
        records = []
        for unit, record in enumerate(history.records):
            first = np.concatenate([[start_losses[unit], 0], start[unit]])[: record.shape[1]]
            rows = np.vstack([first, record])
            is_best = rows[:, 0] <= np.fmin.accumulate(rows[:, 0])
            places = np.maximum.accumulate(np.arange(len(rows)) * is_best)
            records.append(rows[places[1:]])
            if len(record) and places[-1] == 0:
                vectors[unit] = start[unit]
        vectors[:] = space.uncentred(vectors)
        return History(history.statuses, records)

    def _in_raw_units(
        self, history: History, space: Standardised, targets: Levelled, raw: Array
    ) -> History:
        records = []
        for unit, record in enumerate(history.records):
            figures = record[:, :2] * (space.mean_weight * targets.sizes[unit] ** 2)
            if self.record_path:
                path = np.tile(raw[unit], (len(record), 1))
                space.outwards(targets.outwards(record[:, 2:], unit), path)
                figures = np.hstack([figures, path])
            records.append(figures)
        return History(history.statuses, records)
