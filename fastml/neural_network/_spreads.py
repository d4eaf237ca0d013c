"""Measures where columns and targets lie, and says which units suit them.

Moments are an array with a row of centres and one of spreads. Columns have three more: the same
two for the bulk of the values, which outliers do not move, and the share of values that are not 0.
"""

import numpy as np

from fastml import _core
from fastml._statistics import column_mean_and_variance, dense, sample_rows, stored_per_row
from fastml._typing import Array, Matrix
from fastml.neural_network._network import Rows
from fastml.neural_network._units import nonzero

ROBUST_LOSSES = ("absolute_error", "huber")
# Columns between these sizes train well as they are, and their relative sizes may mean something.
_MIN_COLUMN_SIZE, _MAX_COLUMN_SIZE = 1 / 16, 8
# Small values in a column that is mostly zero, such as a rare word's, are seldom a matter of units.
_MIN_SPARSE_COLUMN_SIZE = 1e-3
# A column is heavy-tailed if its size is this many times its bulk's.
_HEAVY_TAIL = 4
# Scaling a bulk up makes its outliers no larger than this.
_MAX_OUTLIER_SIZE = 1000
# A long tail keeps at most this size, or each step of its weights would swing a regressor.
_MAX_TAIL_SIZE = 64
# A code may be somewhat larger, since it is the same in every row that has it.
_MAX_CODE_SIZE = 300
# A spread of this many roundings of the centre is none.
_ROUNDINGS = 4
# The standard deviation of normal values over their median absolute deviation.
_MAD_TO_SPREAD = 1.4826
_MIN_POISSON_MEAN = 1e-20
_TAIL_SAMPLE_ROWS = 1024
_BLOCK_VALUES = 1 << 20


def _without_rounding(centres: Array, spreads: Array, dtype: np.dtype) -> Array:
    return np.where(spreads > _ROUNDINGS * np.finfo(dtype).eps * abs(centres), spreads, 0)


def _densities(X: Matrix, weights: Array | None, columns: Array, n_threads: int) -> Array:
    """The share of the rows' weight that is not zero, in each of these columns."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    if isinstance(X, np.ndarray):
        return _core.weigh_nonzeros(X, weights, columns.astype(np.int32), n_threads) / weights.sum()

    def count(rows: slice) -> Array:
        block = X[rows]
        entry_weights = weights[rows].repeat(np.diff(block.indptr)) * (block.data != 0)
        return np.bincount(block.indices, entry_weights, X.shape[1])[columns]

    size = int(_BLOCK_VALUES / (stored_per_row(X) + 1)) + 1
    return sum(count(slice(i, i + size)) for i in range(0, X.shape[0], size)) / weights.sum()


def _bulk(values: Array) -> Array:
    """Each column's median, and the spread that the median of its other values' distances gives."""
    medians = np.sort(values, 0)[len(values) // 2]
    distances = np.sort(abs(values - medians), 0)
    middles = len(values) - 1 - (distances > 0).sum(0) // 2
    return np.array([medians, _MAD_TO_SPREAD * np.take_along_axis(distances, middles[None], 0)[0]])


def _long_tails(rows: Rows, moments: Array) -> Array:
    """The heavy-tailed columns whose farthest value does not recur, as a missing code would."""
    heavy = np.flatnonzero(moments[1] > _HEAVY_TAIL * moments[3])
    if len(heavy) == 0:
        return heavy
    picks = rows.used[:: -(-len(rows.used) // _TAIL_SAMPLE_ROWS)]
    distances = abs(dense(rows.X[picks][:, heavy]) - moments[2, heavy])
    return heavy[(distances == distances.max(0)).sum(0) == 1]


def column_moments(rows: Rows, is_regression: bool, n_threads: int) -> Array:
    X, weights, used = rows.X, rows.weights, rows.used
    weights = None if weights is None else weights / weights.max()
    means, variances = column_mean_and_variance(X, weights, n_threads)
    spreads = _without_rounding(means, variances**0.5, X.dtype)
    moments = np.array([means, spreads, means, spreads, np.ones_like(means)])
    # The last three are measured only where they can matter.
    is_large = _is_large(moments)
    if len(unusual := np.flatnonzero(is_large | (spreads < _MIN_COLUMN_SIZE))):
        moments[4, unusual] = _densities(X, weights, unusual, n_threads)
    if len(large := np.flatnonzero(is_large & (spreads > 0))):
        bulk = _bulk(dense(sample_rows(X, used)[:, large]))
        moments[2:4, large] = np.where(bulk[1] > 0, bulk, moments[:2, large])
        # A tail says as much as the bulk does, so a bulk of an ordinary or small size stays so.
        tails = _long_tails(rows, moments)
        scales = np.where(moments[3, tails] > _MAX_COLUMN_SIZE, moments[3, tails], 1)
        moments[3, tails] = np.maximum(scales, is_regression * spreads[tails] / _MAX_TAIL_SIZE)
        moments[3] = np.maximum(moments[3], is_regression * spreads / _MAX_CODE_SIZE)
    return moments


def first_weights(
    drawn: Array, rows: Rows, moments: Array, scales: Array, is_regression: bool, is_linear: bool
) -> Array:
    """Shrinks the drawn weights, so that no column's outliers swamp the first predictions.

    A classifier soon learns to cancel a code, and needs its full weights to see the other values.
    """
    limits = np.full(len(scales), _MAX_COLUMN_SIZE if is_regression else np.inf)
    limits[tails := _long_tails(rows, moments)] = 1
    weights = drawn / np.maximum(1, moments[1] / scales / limits)[:, None].astype(rows.X.dtype)
    if not (is_regression or is_linear):
        # A unit that a tail turns off swamps nothing, so each column keeps some to see its bulk.
        for column in tails:
            units = slice(column % drawn.shape[1], None, len(scales))
            turns_off = drawn[column, units] * (moments[0, column] - moments[2, column]) < 0
            np.copyto(weights[column, units], drawn[column, units], where=turns_off)
    return weights


def _is_large(moments: Array) -> Array:
    return np.hypot(moments[0], moments[1]) > _MAX_COLUMN_SIZE


def column_units(moments: Array, bears_outliers: bool) -> Array:
    """Shift 0 and scale 1, but for the columns that are very large or very small.

    One that is mostly zero stays so, and is scaled by the size of its other values. Scaling by
    outliers, such as codes for missing values, would hide the rest of a column, so the bulk sets
    the units if the solver bears them.
    """
    means, spreads, medians, bulk_spreads, densities = moments
    shifts = np.where(abs(means) > spreads, means, 0)
    sizes = np.hypot(means - shifts, spreads) / np.sqrt(np.where(shifts, 1, nonzero(densities)))
    floors = np.where(densities > 0.5, _MIN_COLUMN_SIZE, _MIN_SPARSE_COLUMN_SIZE)
    is_small = (spreads > 0) & (sizes < floors)
    # Where most columns are small and sparse, as in tf-idf, their sizes are weights, not units.
    is_faint = (densities <= 0.5) & (sizes < 0.5) & ~is_small
    if is_faint.mean() > 0.5 and (is_faint & (spreads > 0)).sum() > is_small.sum():
        is_small[:] = False
    is_odd = _is_large(moments) | is_small
    units = np.where(is_odd, [shifts, np.where(spreads > 0, sizes, abs(means))], [[0], [1]])
    is_heavy = _is_large(moments) & (spreads > _HEAVY_TAIL * bulk_spreads) & (bulk_spreads > 0)
    bulk_scales = np.maximum(bulk_spreads, np.minimum(1, spreads / _MAX_OUTLIER_SIZE))
    bulk_shifts = np.where(abs(medians) > bulk_spreads, medians, 0)
    return np.where(is_heavy & bears_outliers, [bulk_shifts, bulk_scales], units)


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
    within = np.hypot((1 - share) ** 0.5 * earlier[1], share**0.5 * latest[1])
    between = (share * (1 - share)) ** 0.5 * gaps
    return np.array([earlier[0] + share * gaps, np.hypot(within, between)])


def pooled_columns(earlier: Array, latest: Array, share: float) -> Array:
    whole, bulk = pooled(earlier, latest, share), pooled(earlier[2:], latest[2:], share, True)
    return np.vstack([whole, bulk, earlier[4] + share * (latest[4] - earlier[4])])


def are_near(units: Array, others: Array, ratio: float) -> Array:
    """For each column, whether scale and shift differ by at most `ratio` times a scale."""
    smaller, larger = np.minimum(units[1], others[1]), np.maximum(units[1], others[1])
    return np.maximum(larger, abs(units[0] - others[0])) <= ratio * smaller
