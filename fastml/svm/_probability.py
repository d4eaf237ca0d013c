"""Calibrates each pair's value on inner folds, which start from the full solution."""

from typing import Any

import numpy as np

from fastml import _core
from fastml._statistics import shuffled_ranks
from fastml._typing import Array
from fastml.svm._duals import Dual

# Coupling averages out the noise of the pairs, so several classes need fewer folds than two.
_FOLDS_FOR_ONE_PAIR, _FOLDS_FOR_MANY = 5, 3
# Rows with a wider margin than this neither shape a fold's machine nor, held out, the sigmoid.
_NEAR = 1.3


def fit_sigmoids(
    solver: Any, duals: list[Dual], weights: Array | None, seed: int
) -> list[tuple[float, float]]:
    """Platt's slope and offset for each solved classification dual."""
    n_folds = _FOLDS_FOR_ONE_PAIR if len(duals) == 1 else _FOLDS_FOR_MANY
    rng = np.random.default_rng(seed)
    values = [dual.scores + dual.intercept for dual in duals]
    near = [
        np.flatnonzero((value * dual.linear > -_NEAR) | (dual.beta != 0))
        for dual, value in zip(duals, values)
    ]
    parts = [dual.part(rows) for dual, rows in zip(duals, near)]
    folds = [shuffled_ranks(part.upper > 0, rng) % n_folds for part in parts]
    for fold in range(n_folds):
        inner = {index: part.holding_out(folds[index] == fold) for index, part in enumerate(parts)}
        # A fold that holds out a whole class has no machine.
        inner = {
            index: dual for index, dual in inner.items() if dual.upper.any() and dual.lower.any()
        }
        if inner and solver.training.has_time():
            solver.solve(list(inner.values()))
        for index, dual in inner.items():
            if not np.isnan(dual.objective):
                is_held = folds[index] == fold
                values[index][near[index][is_held]] = dual.scores[is_held] + dual.intercept
    return [
        _core.fit_sigmoid(held_out, -dual.linear * (1 if weights is None else weights[dual.rows]))
        for dual, held_out in zip(duals, values)
    ]
