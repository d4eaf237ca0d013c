"""What the sample weights make of each row's part in a machine."""

import numpy as np

from fastml._base import Estimator
from fastml._typing import Array


def costs_of_rows(machine: Estimator, cost: float, weights: Array | None, n_rows: int) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        costs = np.full(n_rows, float(cost)) if weights is None else cost * weights
    if not 1e-150 < costs.max() < 1e150:
        raise ValueError(
            f"C times the weights must lie between 1e-150 and 1e150 for {type(machine).__name__}, "
            f"but reaches {costs.max():g}."
        )
    return costs


def rows_with_weight(weights: Array | None, n_rows: int) -> Array:
    return (np.arange(n_rows) if weights is None else np.flatnonzero(weights)).astype(np.int32)
