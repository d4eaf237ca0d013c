"""A whole fit of the delta rule in standardised coordinates, with rates of its own."""

from typing import Any

import numpy as np

from fastml._budget import Budget
from fastml._typing import Array
from fastml.linear_model._coordinates import Standardised, Statistics
from fastml.linear_model._epochs import SQUARED_ERROR, Examples, History, Schedule
from fastml.linear_model._least_squares import LeastSquares
from fastml.linear_model._targets import Levelled, errors_of, losses_of

# A smaller tol asks for more than float64 can show.
_LEAST_TOL = 1e-14
# The share of the largest stable rate that "auto" starts with.
_RATE_SHARE = 0.5
# Epochs of small batches after which full batches do better, unless n_iter_no_change is a number.
STOCHASTIC_EPOCHS = 10


def automatic_rule(space: Standardised, batch_rows: int, slowing: float = 1.0) -> dict[str, Any]:
    # The largest stable rate for a sum of gradients (Ma, Bassily and Belkin, 2018).
    curvature = (batch_rows - 1) * space.largest_curvature() if batch_rows > 1 else 0.0
    rate = _RATE_SHARE / (space.mean_squared_norm * slowing + curvature)
    return {"loss": SQUARED_ERROR, "rate": rate, "batch_size": batch_rows, "averaging": "epoch"}


def descend_automatically(
    budget: Budget,
    schedule: Schedule,
    examples: Examples,
    statistics: Statistics,
    raw: Array,
    batch_rows: int,
    is_cold: bool,
    has_own_patience: bool,
) -> tuple[History, str | None]:
    """Trains `raw` in place, by small batches and then full ones. Also returns any complaint."""
    n_threads, tol = budget.n_threads, schedule.tol
    targets = Levelled(examples, schedule.fit_intercept, raw[:, -2])
    space = Standardised(targets.examples, statistics, schedule.fit_intercept, n_threads)
    if is_cold:
        raw[:, -2] = targets.levels
    vectors = targets.inwards(space.inwards(raw))
    spreads = targets.spreads / space.mean_weight
    # Of the distance that tol allows, half goes to the descent and half to rounding.
    share = max(tol or 0, _LEAST_TOL) / 4
    history = None
    if batch_rows < len(examples.targets):
        first = schedule._replace(max_iter=_count_stochastic_epochs(schedule, has_own_patience))
        vectors, history = _descend_stochastic(budget, first, space, vectors, spreads, batch_rows)
    if history is None or (tol is not None and "interrupted" not in history.statuses):
        n_left = schedule.max_iter - (history.n_epochs() if history else 0)
        budget.count_steps(schedule.max_iter, "epoch")
        vectors, finish = LeastSquares(budget, space).descend(
            vectors, None if tol is None else share * spreads, n_left, schedule.records_path
        )
        history = history.then(finish) if history else finish
    space.outwards(targets.outwards(vectors), raw)
    complaint = None
    if tol is not None and history.statuses[0] in ("converged", "stalled"):
        space_errors = errors_of(space.examples, vectors, n_threads)
        moves = errors_of(examples, raw, n_threads) / targets.sizes - space_errors
        if history.statuses[0] == "stalled" or targets.exceed(moves, share):
            complaint = (
                "could not reach the least-squares fit within tol, because float64 rounds its "
                "outputs by more. Centre the columns of X, or drop nearly collinear ones."
            )
    return _in_raw_units(history, space, targets, raw, schedule.records_path), complaint


def _count_stochastic_epochs(schedule: Schedule, has_own_patience: bool) -> int:
    if schedule.tol is None:
        return schedule.max_iter
    half = schedule.max_iter // 2
    if has_own_patience:
        return max(1, min(max(half, schedule.patience), schedule.max_iter - 1))
    return max(1, min(half, STOCHASTIC_EPOCHS))


def _descend_stochastic(
    budget: Budget,
    schedule: Schedule,
    space: Standardised,
    start: Array,
    spreads: Array,
    batch_rows: int,
) -> tuple[Array, History]:
    """The best of the epochs' mean iterates, and a record of the best so far after each epoch."""
    examples, vectors = space.examples, start.copy()
    start_losses = losses_of(examples, start, budget.n_threads)
    rule = automatic_rule(space, batch_rows)
    history = schedule.run(
        budget,
        examples,
        start.copy(),
        vectors,
        judged=examples,
        loss_scales=spreads,
        keeps_best=True,
        **rule,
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
    return space.uncentred(vectors), History(history.statuses, records)


def _in_raw_units(
    history: History, space: Standardised, targets: Levelled, raw: Array, has_path: bool
) -> History:
    records = []
    for unit, record in enumerate(history.records):
        figures = record[:, :2] * (space.mean_weight * targets.sizes[unit] ** 2)
        if has_path:
            path = np.tile(raw[unit], (len(record), 1))
            space.outwards(targets.outwards(record[:, 2:], unit), path)
            figures = np.hstack([figures, path])
        records.append(figures)
    return History(history.statuses, records)
