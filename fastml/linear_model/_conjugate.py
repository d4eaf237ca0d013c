"""Full-batch descent on the squared error that chooses its own steps: conjugate gradients."""

import numpy as np

from fastml._training import Training
from fastml._typing import Array
from fastml.linear_model._coordinates import Standardised

# Squared gradients this far below the first are rounding noise.
_NOISE = 1e-28


def descend(
    training: Training,
    space: Standardised,
    targets: Array,
    vector: Array,
    *,
    max_iter: int,
    patience: int,
    min_gain: float | None,
    records_path: bool,
) -> tuple[str, Array]:
    """Improves one unit's `vector` in place. Returns its status and its record, as in History."""
    weights = 1.0 if space.examples.weights is None else space.examples.weights
    errors = targets - space.outputs(vector)
    direction, squared_gradient = space.descent(errors)
    floor = _NOISE * squared_gradient
    records: list[Array] = []
    status, loss_at_progress, n_flat = "max_iter", np.inf, 0
    while len(records) < max_iter:
        if not training.has_time():
            status = "interrupted"
            break
        if squared_gradient > floor:
            change = space.outputs(direction)
            step = (weights * change * errors).sum() / (weights * change * change).sum()
            vector += step * direction
            errors -= step * change
            steepest, next_squared = space.descent(errors)
            direction = steepest + next_squared / squared_gradient * direction
            squared_gradient = next_squared
        loss = (weights * errors * errors).sum()
        records.append(np.append([loss, 0], vector if records_path else []))
        training.report(loss=loss)
        if min_gain is None:
            continue
        loss_at_progress, n_flat = (
            (loss, 0) if loss < loss_at_progress - min_gain else (loss_at_progress, n_flat + 1)
        )
        if n_flat >= patience or squared_gradient <= floor:
            status = "converged"
            break
    return status, np.reshape(records, (len(records), 2 + records_path * len(vector)))
