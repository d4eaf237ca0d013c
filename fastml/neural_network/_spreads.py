"""Measures where columns and targets lie, and says which units suit them.

Moments are an array with a row of centres, one of spreads, and for columns one of densities.
"""

import numpy as np

from fastml._statistics import column_mean_and_variance
from fastml._typing import Array, Matrix
from fastml.neural_network._units import nonzero

ROBUST_LOSSES = ("absolute_error", "huber")
# Columns between these sizes train well as they are, and their relative sizes may mean something.
_MIN_COLUMN_SIZE, _MAX_COLUMN_SIZE = 1 / 16, 3
# Small values in a column that is mostly zero, such as a rare word's, are seldom a matter of units.
_MIN_SPARSE_COLUMN_SIZE = 1e-3
# A spread of this many roundings of the centre is none.
_ROUNDINGS = 4
# The standard deviation of normal values over their median absolute deviation.
_MAD_TO_SPREAD = 1.4826
_MIN_POISSON_MEAN = 1e-20
_BLOCK_VALUES = 1 << 20


def _without_rounding(centres: Array, spreads: Array, dtype: np.dtype) -> Array:
    return np.where(spreads > _ROUNDINGS * np.finfo(dtype).eps * abs(centres), spreads, 0)


def _densities(X: Matrix, weights: Array | None, columns: Array) -> Array:
    """The share of the rows' weight that is not zero, in each of these columns."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    if not isinstance(X, np.ndarray):
        entry_weights = weights.repeat(np.diff(X.indptr)) * (X.data != 0)
        return np.bincount(X.indices, entry_weights, X.shape[1])[columns] / weights.sum()

    def count(rows: Array) -> Array:
        block = slice(rows[0], rows[-1] + 1)
        return np.einsum("i,ij", weights[block], X[block].take(columns, 1) != 0)

    n_blocks = -(-len(X) * len(columns) // _BLOCK_VALUES)
    blocks = np.array_split(np.arange(len(X)), min(n_blocks, len(X)))
    return sum(map(count, blocks)) / weights.sum()


def column_moments(X: Matrix, weights: Array | None, n_threads: int) -> Array:
    weights = None if weights is None else weights / weights.max()
    means, variances = column_mean_and_variance(X, weights, n_threads)
    spreads = _without_rounding(means, variances**0.5, X.dtype)
    moments = np.array([means, spreads, np.ones_like(means)])
    # Counting takes another pass, so it is left out where it cannot matter.
    if len(unusual := np.flatnonzero(_is_large(moments) | (moments[1] < _MIN_COLUMN_SIZE))):
        moments[2, unusual] = _densities(X, weights, unusual)
    return moments


def _is_large(moments: Array) -> Array:
    return np.hypot(moments[0], moments[1]) > _MAX_COLUMN_SIZE


def column_units(moments: Array) -> Array:
    """Shift 0 and scale 1, but for the columns that are very large or very small.

    One that is mostly zero stays so, and is scaled by the size of its other values.
    """
    means, spreads, densities = moments
    shifts = np.where(abs(means) > spreads, means, 0)
    sizes = np.hypot(means - shifts, spreads) / np.sqrt(np.where(shifts, 1, nonzero(densities)))
    floors = np.where(densities > 0.5, _MIN_COLUMN_SIZE, _MIN_SPARSE_COLUMN_SIZE)
    is_odd = _is_large(moments) | (spreads > 0) & (sizes < floors)
    return np.where(is_odd, [shifts, np.where(spreads > 0, sizes, abs(means))], [[0], [1]])


def _median(values: Array, weights: Array) -> float:
    if len(values) == 0:
        return 0.0
    order = values.argsort()
    totals = weights[order].cumsum()
    return values[order[totals.searchsorted(totals[-1] / 2)]]


def _mean_and_spread(y: Array, weights: Array) -> tuple[Array, Array]:
    # About one of the values and relative to the largest, so that no square over- or underflows.
    sizes = nonzero(abs(y - y[0]).max(0))
    relative, shares = (y - y[0]) / sizes, weights / weights.sum()
    means = np.einsum("i,ij", shares, relative)
    return y[0] + means * sizes, np.einsum("i,ij", shares, (relative - means) ** 2) ** 0.5 * sizes


def target_moments(y: Array, weights: Array | None, loss: str, huber_delta: float) -> Array:
    """Outliers do not set the units of a loss that is meant to ignore them."""
    weights = np.ones(len(y)) if weights is None else weights / weights.max()
    if loss in ROBUST_LOSSES:
        centres = np.array([_median(column, weights) for column in y.T])
        deviations = abs(y - centres).T
        spreads = _MAD_TO_SPREAD * np.array([_median(d[d > 0], weights[d > 0]) for d in deviations])
        if loss == "huber":
            quadratic_part = (y - centres).clip(-huber_delta, huber_delta)
            spreads = np.maximum(spreads, _mean_and_spread(quadratic_part, weights)[1])
    else:
        centres, spreads = _mean_and_spread(y, weights)
    return np.array([centres, _without_rounding(centres, spreads, y.dtype)])


def target_units(moments: Array, loss: str) -> Array:
    """Poisson's raw score is a logarithm, which never needs scaling down."""
    if loss != "poisson":
        return moments
    return np.array([np.maximum(moments[0], _MIN_POISSON_MEAN), moments.min(0)])


def pooled(earlier: Array, latest: Array, share: float, is_robust: bool = False) -> Array:
    """The moments of two sets of rows together, of which the latest are this share."""
    gaps = latest[0] - earlier[0]
    if is_robust:
        reach = np.where(earlier[1] > 0, 3 * np.maximum(earlier[1], latest[1]), np.inf)
        gaps = gaps.clip(-reach, reach)
    moments = earlier + share * (latest - earlier)
    moments[0] = earlier[0] + share * gaps
    within = np.hypot((1 - share) ** 0.5 * earlier[1], share**0.5 * latest[1])
    moments[1] = np.hypot(within, (share * (1 - share)) ** 0.5 * gaps)
    return moments


def are_near(units: Array, others: Array, ratio: float) -> Array:
    """For each column, whether scale and shift differ by at most `ratio` times a scale."""
    smaller, larger = np.minimum(units[1], others[1]), np.maximum(units[1], others[1])
    return np.maximum(larger, abs(units[0] - others[0])) <= ratio * smaller
