"""The delta rule of the textbook, whose rate the user sets."""

from typing import Any

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Array
from fastml.linear_model._coordinates import Standardised, statistics_of
from fastml.linear_model._least_squares import LeastSquares
from fastml.linear_model._online import Examples, History, OnlineModel
from fastml.linear_model._targets import Levelled, losses_of

# The error, as a multiple of that of zero weights, at which a run has certainly diverged.
_RUNAWAY = 1e8
# A whole fit that ends this many times worse than zero weights has not been descending.
_ASTRAY = 4
_ROUNDING = 1e-9
# A fixed rate has missed least squares if its error is higher by this share of the targets' own.
_FAR = 0.01


class FixedRate(OnlineModel):
    learning_rate: Any
    batch_size: int | None
    #: The largest target in any call so far, which sets the scale of a sensible error.
    _target_size: float = 0.0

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
        targets = scales = None
        if whole_fit and self.tol is not None:
            targets = Levelled(examples, self.fit_intercept, current[:, -2])
            scales = np.maximum(targets.spreads * targets.sizes**2, np.finfo(np.float64).tiny)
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
        if targets is not None and set(history.statuses) == {"stalled"}:
            self._check_stall(training, targets, current, max(_FAR, self.tol or 0))
        return history

    def _check_stall(self, training: Training, targets: Levelled, raw: Array, far: float) -> None:
        """A flat error proves nothing, so compare it with that of least squares."""
        examples, vectors = targets.examples, targets.inwards(raw)
        shares = losses_of(examples, vectors, training.n_threads) / targets.spreads
        if shares.max() <= far:
            return
        statistics = statistics_of(examples, training.n_threads)
        space = Standardised(examples, statistics, self.fit_intercept, training.n_threads)
        spreads = targets.spreads / space.mean_weight
        best = LeastSquares(training, space).descend(
            space.inwards(vectors), far / 10 * spreads, self.max_iter, records_path=False
        )
        if not best.n_epochs():
            return
        excess = (shares - [record[-1, 0] for record in best.records] / spreads).max()
        if excess > far:
            training.complain(
                f"stalled short of the least-squares fit: its squared error is too high by "
                f"{excess:.1%} of the targets' own. learning_rate={self.learning_rate} is too low "
                "for some direction in X, or too high to settle. Use learning_rate='auto'."
            )
