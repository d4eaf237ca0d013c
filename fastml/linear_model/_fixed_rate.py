"""The delta rule of the textbook, whose rate the user sets."""

import numpy as np

from fastml._budget import Budget
from fastml._typing import Array
from fastml.linear_model._coordinates import Standardised, statistics_of
from fastml.linear_model._epochs import SQUARED_ERROR, Examples, History, Schedule
from fastml.linear_model._least_squares import LeastSquares
from fastml.linear_model._targets import TINY, Levelled, losses_of

# The error, as a multiple of that of zero weights, at which a run has certainly diverged.
_RUNAWAY = 1e8
# A whole fit that ends this many times worse than zero weights has not been descending.
_ASTRAY = 4
_ROUNDING = 1e-9
# A fixed rate has missed least squares if its error is higher by this share of the targets' own.
_FAR = 0.01


def descend_at_rate(
    budget: Budget,
    schedule: Schedule,
    examples: Examples,
    vectors: Array,
    rate: float,
    batch_rows: int,
    target_size: float,
    is_whole_fit: bool,
) -> tuple[History, str | None]:
    """Trains `vectors` in place, and returns the record and any complaint.

    `target_size` sets the scale of a sensible error.
    """
    if is_whole_fit and vectors.any():
        target_size += float(np.abs(examples.scores(vectors, budget.n_threads)).max())
    sensible_loss = examples.total_weight() * (target_size * target_size or np.inf)
    targets = scales = None
    if schedule.tol is not None:
        targets = Levelled(examples, schedule.fit_intercept, vectors[:, -2])
        scales = np.maximum(targets.spreads * targets.sizes**2, TINY)
    least_scale = 1.0 if scales is None else float(scales.min())
    history = schedule.run(
        budget,
        examples,
        vectors,
        vectors,
        loss=SQUARED_ERROR,
        rate=rate,
        judged=examples,
        loss_scales=scales,
        batch_size=batch_rows,
        divergence=min(_RUNAWAY * sensible_loss / least_scale, 1e300),
    )
    is_full_batch = batch_rows == len(examples.targets)
    if "diverged" in history.statuses or (
        is_whole_fit and _ends_astray(history, sensible_loss, is_full_batch)
    ):
        raise ValueError(
            f"The delta rule diverged: learning_rate={rate} is too large for the "
            "scale of X and the batch size. Lower it, scale X, or use learning_rate='auto'."
        )
    complaint = None
    if targets is not None and set(history.statuses) == {"stalled"}:
        excess = _excess_error(budget, schedule, targets, vectors)
        if excess:
            complaint = (
                "stalled short of the least-squares fit: its squared error is too high by "
                f"{excess:.1%} of the targets' own. learning_rate={rate} is too low "
                "for some direction in X, or too high to settle. Use learning_rate='auto'."
            )
    return history, complaint


def _ends_astray(history: History, sensible_loss: float, is_full_batch: bool) -> bool:
    for losses in (record[:, 0] for record in history.records if len(record)):
        # On the full batch, a rate that converges never lets the error rise.
        has_risen = losses[-1] > losses.min() + _ROUNDING * sensible_loss
        if losses[-1] > _ASTRAY * sensible_loss or (is_full_batch and has_risen):
            return True
    return False


def _excess_error(budget: Budget, schedule: Schedule, targets: Levelled, raw: Array) -> float:
    """The error beyond that of least squares, as a share of the targets' own. 0 if it is slight."""
    far, n_threads = max(_FAR, schedule.tol or 0), budget.n_threads
    examples, vectors = targets.examples, targets.inwards(raw)
    shares = losses_of(examples, vectors, n_threads) / targets.spreads
    if shares.max() <= far:
        return 0.0
    statistics = statistics_of(examples, n_threads)
    space = Standardised(examples, statistics, schedule.fit_intercept, n_threads)
    spreads = targets.spreads / space.mean_weight
    _, best = LeastSquares(budget, space).descend(
        space.inwards(vectors), far / 10 * spreads, schedule.max_iter, records_path=False
    )
    if not best.n_epochs():
        return 0.0
    excess = (shares - [record[-1, 0] for record in best.records] / spreads).max()
    return excess if excess > far else 0.0
