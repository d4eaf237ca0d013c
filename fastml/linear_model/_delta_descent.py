"""How the delta rule descends: by the textbook's steps, or in standardised coordinates."""

from typing import Any

import numpy as np

from fastml import _core
from fastml._parameters import CLASS_WEIGHT, NON_NEGATIVE, NONE, POSITIVE, integer, one_of
from fastml._training import Training
from fastml._typing import Array
from fastml.linear_model._conjugate import descend
from fastml.linear_model._coordinates import Standardised, Statistics, updated_statistics
from fastml.linear_model._online import (
    ONLINE_RULES,
    Examples,
    History,
    OnlineModel,
    Start,
)

# The error, as a multiple of that of zero weights, at which a run has certainly diverged.
_RUNAWAY = 1e8
# A whole fit that ends this many times worse than zero weights has not been descending.
_ASTRAY = 4
_ROUNDING = 1e-9
# The share of the largest stable rate that "auto" starts with.
_RATE_SHARE = 0.5
# In partial_fit the rate halves over the first three times this many rows for each feature.
_DECAY_ROWS = 200


class DeltaRule(OnlineModel):
    _rules = ONLINE_RULES | {
        "learning_rate": (one_of("auto") | POSITIVE).means(
            "A float is the textbook rule, ``w += learning_rate * sum((t - o) * x)`` over each "
            "batch. 'auto' descends in standardised coordinates with rates of its own, and reaches "
            "the least-squares fit on data of any scale."
        ),
        "batch_size": (integer(1) | NONE).means("Rows for each step. None takes all of them."),
        "tol": (NONE | NON_NEGATIVE).means(
            "The fall in the squared error, as a share of the targets' own, that counts as "
            "progress. None runs `max_iter` epochs."
        ),
        "class_weight": CLASS_WEIGHT,
    }
    _PATIENCE_ROWS = 2_000

    learning_rate: Any
    batch_size: int | None
    loss_curve_: list[float]
    _statistics: Statistics | None
    #: The largest target in any call so far, which sets the scale of a sensible error.
    _target_size: float

    def _learn(
        self,
        training: Training,
        examples: Examples,
        resumes: bool,
        whole_fit: bool,
        given: Start,
        flat: bool = False,
    ) -> None:
        current = self._starting_vectors(examples.targets.shape[1], resumes, given)
        if not resumes:
            self._statistics, self._target_size, self.loss_curve_ = None, 0.0, []
        if self.learning_rate == "auto":
            is_cold = not resumes and given.coef is None and given.intercept is None
            history, result, path = self._descend_standardised(
                training, examples, current, whole_fit, is_cold
            )
        else:
            start = current.copy() if self.record_path else None
            history, result = self._descend_raw(training, examples, current, whole_fit), current
            path = None if start is None else history.path(start)
        self._publish(training, history, examples, result, path, whole_fit, flat)
        self._iterates = None if result is current else current
        self.loss_curve_.extend(history.total(0).tolist())

    def _spreads(self, examples: Examples) -> tuple[Array, Array]:
        """Each target's level, and its squared error about that level, which is never zero."""
        targets, weights = examples.targets.T, 1.0 if examples.weights is None else examples.weights
        levels = (weights * targets).sum(1) * (self.fit_intercept / examples.total_weight())
        with np.errstate(over="ignore"):
            spreads = (weights * (targets - levels[:, None]) ** 2).sum(1)
        if not np.isfinite(spreads).all():
            raise ValueError("y has values too large to square in float64; scale it first.")
        return levels, np.where(spreads > 0, spreads, np.maximum(levels**2, 1))

    def _descend_raw(
        self, training: Training, examples: Examples, current: Array, whole_fit: bool
    ) -> History:
        total_weight = examples.total_weight()
        self._target_size = max(self._target_size, float(np.abs(examples.targets).max()))
        size: float = self._target_size
        if whole_fit and current.any():
            scores = _core.linear_scores(
                examples.X, current[:, :-2].copy(), current[:, -2].copy(), training.n_threads
            )
            size += float(np.abs(scores).max())
        worst_sensible_loss = total_weight * (size * size or np.inf)
        scales = self._spreads(examples)[1] if whole_fit and self.tol is not None else None
        least_scale = 1.0 if scales is None else float(scales.min())
        history = self._run(
            training,
            examples,
            current,
            current,
            whole_fit,
            rule="delta",
            rate=self.learning_rate,
            judged=examples,
            loss_scales=scales,
            batch_size=self.batch_size or len(examples.targets),
            divergence=min(_RUNAWAY * worst_sensible_loss / least_scale, 1e300),
        )
        is_full_batch = (self.batch_size or np.inf) >= len(examples.targets)

        def ends_astray(losses: Array) -> bool:
            # On the full batch, a rate that converges never lets the error rise.
            has_risen = losses[-1] > losses.min() + _ROUNDING * worst_sensible_loss
            return losses[-1] > _ASTRAY * worst_sensible_loss or (is_full_batch and has_risen)

        if "diverged" in history.statuses or (
            whole_fit
            and any(ends_astray(record[:, 0]) for record in history.records if len(record))
        ):
            raise ValueError(
                f"The delta rule diverged: learning_rate={self.learning_rate} is too large for the "
                "scale of X and the batch size. Lower it, scale X, or use learning_rate='auto'."
            )
        return history

    def _descend_standardised(
        self, training: Training, raw: Examples, current: Array, whole_fit: bool, is_cold: bool
    ) -> tuple[History, Array, Array | None]:
        earlier = None if whole_fit else self._statistics
        self._statistics = updated_statistics(earlier, raw, training.n_threads)
        space = Standardised(raw, self._statistics, self.fit_intercept, training.n_threads)
        levels, spreads = self._spreads(space.examples)
        if is_cold:
            current[:, -2] = levels
        iterates = space.inwards(current)
        start, result = iterates.copy(), iterates.copy()
        n_rows, n_seen = len(raw.targets), self._statistics[0]
        batch_size: int = min(self.batch_size or n_rows, n_rows)
        if whole_fit and batch_size == n_rows:
            history, iterates = self._descend_conjugate(training, space, result, spreads), result
        else:
            # The largest stable rate for a sum of gradients (Ma, Bassily and Belkin, 2018).
            curvature = (batch_size - 1) * space.largest_curvature() if batch_size > 1 else 0.0
            slowing = np.sqrt(1 + (n_seen - n_rows) / (_DECAY_ROWS * space.mean_squared_norm))
            history = self._run(
                training,
                space.examples,
                iterates,
                result,
                whole_fit,
                rule="delta",
                rate=_RATE_SHARE / (space.mean_squared_norm * slowing + curvature),
                batch_size=batch_size,
                averaging="epoch",
                judged=space.examples,
                loss_scales=spreads,
                keeps_best=whole_fit,
            )
        for record in history.records:
            record[:, 0] *= space.mean_weight
        current[:], result = space.outwards(iterates), space.outwards(result)
        if earlier is not None:
            # An average over calls that weighs the later rows more, and so forgets the start.
            coef, intercepts = self._weights()
            forgotten = (1 - n_rows / n_seen) ** 3
            result[:, :-2] += forgotten * (coef - result[:, :-2])
            result[:, -2] += forgotten * (intercepts - result[:, -2])
        return history, result, space.outwards(history.path(start)) if self.record_path else None

    def _descend_conjugate(
        self, training: Training, space: Standardised, vectors: Array, spreads: Array
    ) -> History:
        training.count_steps(self.max_iter * len(vectors), "epoch")
        outcomes = [
            descend(
                training,
                space,
                space.examples.targets[:, unit],
                vector,
                max_iter=self.max_iter,
                patience=self.n_iter_no_change,
                records_path=self.record_path,
                min_gain=None if self.tol is None else self.tol * spreads[unit],
            )
            for unit, vector in enumerate(vectors)
        ]
        return History([status for status, _ in outcomes], [record for _, record in outcomes])
