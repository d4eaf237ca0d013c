"""Calibrates each pair's value on inner folds, which start from the full solution."""

from typing import Any

import numpy as np

from fastml import _core
from fastml._statistics import shuffled_ranks
from fastml._typing import Array
from fastml.svm._duals import Duals

# Coupling averages out the noise of the pairs, so several classes need fewer folds than two.
_FOLDS_FOR_TWO_CLASSES, _FOLDS_FOR_MORE = 5, 3
# Rows with a wider margin than this neither shape a fold's machine nor, held out, the sigmoid.
_NEAR = 1.3
# Even after max_time this many pairs get a sigmoid, each from about this many rows at most.
_PAIRS_FITTED_LATE, _ROWS_FITTED_LATE = 50, 20_000


def fit_sigmoids(
    solver: Any, duals: Duals, n_classes: int, weights: Array | None, seed: int, out: Array
) -> None:
    """Writes Platt's slope and offset for each solved classification dual to `out` (2, n_duals).

    Once time has run out, many are left as they are.
    """
    values = duals.scores + duals.spread(duals.intercept)
    if solver.training.has_time():
        is_near = (values * duals.linear > -_NEAR) | (duals.beta != 0)
        n_folds = _FOLDS_FOR_TWO_CLASSES if n_classes == 2 else _FOLDS_FOR_MORE
        values[is_near] = _held_out(solver, duals.part(is_near), values[is_near], n_folds, seed)
    signed_weights = -duals.linear * (1 if weights is None else weights[duals.rows])
    for index, span in enumerate(duals.spans()):
        if not solver.training.has_time():
            if index >= _PAIRS_FITTED_LATE:
                return
            span = slice(span.start, span.stop, (span.stop - span.start) // _ROWS_FITTED_LATE + 1)
        out[:, index] = _core.fit_sigmoid(
            np.ascontiguousarray(values[span]), np.ascontiguousarray(signed_weights[span])
        )


def _held_out(solver: Any, duals: Duals, values: Array, n_folds: int, seed: int) -> Array:
    """Each row's value in the fold that holds it out, where that fold has a machine."""
    strata = 2 * duals.spread(np.arange(len(duals))) + (duals.upper > 0)
    folds = shuffled_ranks(strata, np.random.default_rng(seed)) % n_folds
    for fold in range(n_folds):
        # A fold must not hold out all that is near of a class.
        is_held = folds == fold
        left = duals.sums(duals.upper * ~is_held), duals.sums(duals.lower * ~is_held)
        folds[is_held & duals.spread((left[0] == 0) | (left[1] == 0))] = -1
    versions = [duals.holding_out(folds == fold) for fold in range(n_folds)]
    solver.solve(*versions)
    held_out, sizes = values, np.diff(duals.starts)
    for fold, version in enumerate(versions):
        # A fold's own intercept leans away from the rows that it holds out, which at a small C
        # would swamp their scores. So it takes the one that matches the full machine on average.
        intercepts = duals.sums(values - version.scores) / sizes
        is_held = (folds == fold) & duals.spread(~np.isnan(version.objective))
        held_out = np.where(is_held, version.scores + duals.spread(intercepts), held_out)
    return held_out
