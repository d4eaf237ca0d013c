"""Calibrates each pair's value on inner folds, which start from the full solution."""

from typing import Any

import numpy as np

from fastml import _core
from fastml._statistics import shuffled_ranks
from fastml._typing import Array
from fastml.svm._duals import Dual

N_FOLDS = 5


def fit_sigmoids(
    solver: Any, duals: list[Dual], weights: Array | None, seed: int
) -> list[tuple[float, float]]:
    """Platt's slope and offset for each solved classification dual."""
    folds = [shuffled_ranks(dual.upper > 0, seed) % N_FOLDS for dual in duals]
    values = [dual.scores + dual.intercept for dual in duals]
    for fold in range(N_FOLDS):
        # A fold with no support vector has the full solution; one with a whole class has none.
        chosen = [
            index
            for index, dual in enumerate(duals)
            if dual.beta[held := folds[index] == fold].any()
            and dual.upper[~held].any()
            and dual.lower[~held].any()
        ]
        if not chosen or not solver.training.has_time():
            continue
        inner = [duals[index].neighbour(folds[index] != fold) for index in chosen]
        solver.solve(inner)
        for index, dual in zip(chosen, inner):
            if not np.isnan(dual.objective):
                np.copyto(values[index], dual.scores + dual.intercept, where=folds[index] == fold)
    return [
        _core.fit_sigmoid(
            held_out,
            np.where(dual.upper > 0, 1.0, -1.0) * (1 if weights is None else weights[dual.rows]),
        )
        for dual, held_out in zip(duals, values)
    ]
