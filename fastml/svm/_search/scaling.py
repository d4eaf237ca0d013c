"""Standardises columns without blowing up those that seldom vary, such as words or rare flags."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing  # public, despite its name

from fastml._statistics import (
    column_mean_and_variance,
    column_medians,
    columns_divided,
    dense,
    in_row_blocks,
)
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_matrix

Steps = list[tuple[str, Any]]

_BLOCK_VALUES = 1 << 16
# Enough to find the value that most of a column has.
_SAMPLE_ROWS = 63
# This many sparse columns, flags apart, are taken for words, whose relative sizes carry meaning.
_MIN_VOCABULARY = 100
# A column this many times smaller than the median word is in other units, unless it is as rare as
# the words of one long document.
_MAX_SIZE_RATIO, _MAX_RARE_SHARE = 30, 0.05
# Centring fills in the zeros, so X needs this share of other values: less if it has an offset.
_MIN_DENSITY, _MIN_DENSITY_WITH_OFFSET = 0.25, 0.01
# The other kernels give the same model wherever the origin is.
_KERNELS_WITH_ORIGIN = ("poly", "sigmoid")


def fit_scaler(
    raw: Data, weights: Array | None, kernel: str, n_threads: int
) -> tuple[Steps, Matrix]:
    """The fitted steps that standardise X, and X after them.

    The scaler's own `fit` takes many passes over X, during which max_time could not act.
    """
    X = check_matrix(raw, n_threads=n_threads)
    mean, variance = column_mean_and_variance(X, weights, n_threads)
    usual = _usual_values(X, weights)
    unusual_share = _share_unlike(X, usual, weights)
    scale = _column_scales(mean, variance, usual, unusual_share)

    density = np.where(usual == 0, unusual_share, 1).mean()
    is_sparse = not isinstance(X, np.ndarray)
    min_density = _MIN_DENSITY_WITH_OFFSET if (np.abs(mean) > scale).any() else _MIN_DENSITY
    centres = bool(density >= min_density) and (not is_sparse or kernel in _KERNELS_WITH_ORIGIN)
    steps: Steps = []
    first_row = _safe_indexing(raw, [0]) if hasattr(raw, "columns") else X[:1]
    if centres and is_sparse:
        densifier = ColumnTransformer(
            [("all", "passthrough", slice(0, len(mean)))], sparse_threshold=0
        )
        first_row = densifier.set_output(transform="default").fit_transform(first_row)
        steps, X = [("densifier", densifier)], dense(X)

    scaler = StandardScaler(with_mean=centres).set_output(transform="default")
    if hasattr(first_row, "columns"):  # for their names
        with np.errstate(over="ignore"):
            scaler.fit(first_row)
    scaler.n_features_in_ = len(mean)
    scaler.n_samples_seen_ = X.shape[0] if weights is None else weights.sum()
    scaler.mean_, scaler.var_, scaler.scale_ = mean, variance, scale
    return [*steps, ("scaler", scaler)], standardised(X, scaler)


def _column_scales(mean: Array, variance: Array, usual: Array, unusual_share: Array) -> Array:
    """max(standard deviation, size / 2), with size the RMS of a column's departures from `usual`.

    The standard deviation alone would stretch a flag that a share p of the rows have to
    1 / sqrt(p). Half the size stretches every flag to 2, as standardising does a balanced one, and
    is below the standard deviation of any column that does not mostly hold one value.
    """
    deviation = np.sqrt(variance)
    # A spread of a few roundings is that of a constant column.
    is_constant = deviation <= 4 * np.finfo(np.float64).eps * np.abs(mean)
    size = np.hypot(deviation, mean - usual) / np.sqrt(np.where(unusual_share, unusual_share, 1))
    is_word = (size / 2 > deviation) & ~is_constant & ~np.isclose(size, 1)
    if np.count_nonzero(is_word) < _MIN_VOCABULARY:
        return np.where(is_constant, 1, np.maximum(deviation, size / 2))
    # All the columns share the size of the largest words, but for any in far smaller units.
    median, shared = np.percentile(size[is_word], [50, 99])
    has_own_unit = (size * _MAX_SIZE_RATIO < median) & (unusual_share > _MAX_RARE_SHARE)
    size[is_constant | ~has_own_unit] = shared
    return np.maximum(deviation, size / 2)


def _usual_values(X: Matrix, weights: Array | None) -> Array:
    """Each column's median in a sample of the rows, drawn as if weights were repeated rows."""
    ends = np.arange(1, X.shape[0] + 1) if weights is None else weights.cumsum()
    places = (np.arange(_SAMPLE_ROWS) + 0.5) / _SAMPLE_ROWS * ends[-1]
    return column_medians(X[ends.searchsorted(places)])


def _share_unlike(X: Matrix, values: Array, weights: Array | None) -> Array:
    """For each column, the weighted share of the rows that do not hold its value."""
    n_rows, n_columns = X.shape
    weights = np.ones(n_rows) if weights is None else weights
    if isinstance(X, np.ndarray):
        unlike, step = np.zeros(n_columns), max(1, _BLOCK_VALUES // n_columns)
        for rows in (slice(start, start + step) for start in range(0, n_rows, step)):
            unlike += np.einsum("i,ij->j", weights[rows], X[rows] != values)
        return unlike / weights.sum()
    # Start as if X were all zeros, and correct for each stored value.
    is_zero_unlike = values != 0
    change = 1.0 * (X.data != values[X.indices]) - is_zero_unlike[X.indices]
    changes = np.bincount(X.indices, change * weights.repeat(np.diff(X.indptr)), n_columns)
    return np.maximum(is_zero_unlike + changes / weights.sum(), 0)


def standardised(X: Matrix, scaler: StandardScaler) -> Matrix:
    """The scaler's `transform`, for rows that are checked already."""
    shift, scale = scaler.mean_ * scaler.with_mean, scaler.scale_
    if not isinstance(X, np.ndarray):
        return columns_divided(X, scale)
    # In X's own type, as the scaler will, so that `predict` sees the very rows that `fit` did.
    shift, scale = shift.astype(X.dtype), scale.astype(X.dtype)
    return in_row_blocks(lambda block: (block - shift) / scale, X, _BLOCK_VALUES / X.shape[1])
