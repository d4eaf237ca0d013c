"""Column statistics, row blocks and splits, alike for dense and sparse samples."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastml import _core
from fastml._typing import Array, Matrix

_SAMPLE_ROWS, _LONG_SAMPLE_ROWS, _LONG_ROW_VALUES = 63, 15, 4096
_COPIED_VALUES = 1 << 18


def dense(X: Matrix) -> Array:
    return X.toarray() if type(X) is not np.ndarray and sparse.issparse(X) else X


def largest(values: Array) -> float:
    """Of a vector; NaN if any is. On a short one, `max` takes several times as long."""
    return values.item(values.argmax())


def smallest(values: Array) -> float:
    return values.item(values.argmin())


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """One below the other, sparse if any is."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")


def stored_per_row(X: Matrix) -> float:
    return X.shape[1] if isinstance(X, np.ndarray) else X.nnz / max(X.shape[0], 1)


def take(X: Matrix, rows: Array, columns: Array | None = None) -> Matrix:
    """X[rows][:, columns]. For an array, its own `take` is faster than indexing."""
    part = X.take(rows, 0) if isinstance(X, np.ndarray) else X[rows]
    if columns is None:
        return part
    return part.take(columns, 1) if isinstance(part, np.ndarray) else part[:, columns]


def narrowed(X: Matrix) -> tuple[Matrix, Array]:
    """Sparse X without the columns in which it stores nothing, and the numbers of the others."""
    columns, places = _core.stored_columns(X)
    columns = columns if len(columns) else np.zeros(1, np.int32)
    shape = X.shape[0], len(columns)
    return sparse.csr_array((X.data[: len(places)], places, X.indptr), shape=shape), columns


@lru_cache(maxsize=16)
def _evenly_spaced(size: int, count: int) -> Array:
    return np.arange(size) * count // size


def sample_rows(X: Matrix, rows: Array | None = None) -> Matrix:
    """A few evenly spaced rows, from among `rows` if given."""
    count = X.shape[0] if rows is None else len(rows)
    size = min(count, _SAMPLE_ROWS if stored_per_row(X) < _LONG_ROW_VALUES else _LONG_SAMPLE_ROWS)
    picks = _evenly_spaced(size, count)
    return take(X, picks if rows is None else rows[picks])


def column_medians(sample: Matrix) -> Array:
    """A value of each column itself, so that subtracting it is exact and leaves zeros."""
    middle = sample.shape[0] // 2
    if isinstance(sample, np.ndarray):
        columns = sample.T.copy()
        columns.sort()
        return columns[:, middle].astype(np.float64)
    medians = np.zeros(sample.shape[1])
    columns, counts = np.unique(sample.indices, return_counts=True)
    mostly_stored = columns[counts > middle]
    if len(mostly_stored):
        medians[mostly_stored] = column_medians(sample[:, mostly_stored].toarray())
    return medians


def column_mean_and_variance(
    X: Matrix, weights: Array | None, n_threads: int
) -> tuple[Array, Array]:
    total = X.shape[0] if weights is None else weights.sum()
    # Summing about a typical value keeps a large offset from swamping the variance.
    shift = column_medians(sample_rows(X, None if weights is None else np.flatnonzero(weights)))
    moments = _core.column_moments(X, weights, total, shift, n_threads)
    if not _core.all_finite(moments, 1):
        raise ValueError("X has values too large to square in float64; scale it first.")
    return moments[0], moments[1]


def sparing_shift(mean: Array, variance: Array) -> Array:
    """For sparse rows: the mean of only those columns where leaving it in would cancel badly.

    Such a column is mostly stored, so shifting it costs little.
    """
    return np.where(np.abs(mean) > np.sqrt(variance), mean, 0)


def shifted_sparse(X: Matrix, shift: Array, n_threads: int = 1) -> Matrix:
    """X - shift as a float64 CSR matrix."""
    return sparse.csr_array(_core.compress(X, shift, n_threads), shape=X.shape)


def shifted(X: Matrix, shift: Array) -> Matrix:
    """X - shift in float64, sparse if X is."""
    return X - shift if isinstance(X, np.ndarray) else shifted_sparse(X, shift)


def columns_divided(X: Matrix, sizes: Array) -> Matrix:
    """X / sizes in float64, sparse if X is."""
    if isinstance(X, np.ndarray):
        return X / sizes
    return type(X)((X.data / sizes[X.indices], X.indices, X.indptr), shape=X.shape)


def in_row_blocks(function: Callable[[Matrix], Array], X: Matrix, block_rows: float) -> Array:
    """`function(X)` a block at a time, which bounds its memory and lets Ctrl-C in."""
    n_rows = X.shape[0]
    if n_rows <= block_rows or n_rows == 1:
        return function(X)
    size = max(1, int(block_rows))
    first = function(X[:size])
    result = np.empty((n_rows, *first.shape[1:]), first.dtype)
    result[:size] = first
    for start in range(size, n_rows, size):
        result[start : start + size] = function(X[start : start + size])
    return result


def picked_rows(X: Matrix, rows: Array, dtype: DTypeLike = np.float64) -> Matrix:
    """A copy of these rows, made so that Ctrl-C need not wait for all of it."""
    if not isinstance(X, np.ndarray):
        return X[rows].astype(dtype, copy=False)
    return in_row_blocks(
        lambda part: X.take(part, 0).astype(dtype, copy=False),
        rows,
        _COPIED_VALUES / X.shape[1],
    )


def shuffled_ranks(strata: Array, rng: np.random.Generator) -> Array:
    """Each row's place when the rows are shuffled and then grouped by stratum."""
    order = rng.permutation(len(strata))
    ranks = np.empty(len(strata), np.intp)
    ranks[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata))
    return ranks


def validation_split(strata: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Training and validation rows, with about `fraction` of each stratum held out."""
    n_rows = len(strata)
    n_held = int(np.ceil(fraction * n_rows))
    if not 0 < n_held < n_rows:
        raise ValueError(
            f"validation_fraction={fraction} of {n_rows} samples leaves the training set or the "
            "validation set empty."
        )
    ranks = shuffled_ranks(strata, np.random.default_rng(seed))
    is_held = (ranks + 1) * n_held // n_rows > ranks * n_held // n_rows
    return np.flatnonzero(~is_held).astype(np.int32), np.flatnonzero(is_held).astype(np.int32)
