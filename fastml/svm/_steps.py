"""The steps of a search's pipeline that come before the machine."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing  # public, despite its name

from fastml._statistics import column_mean_and_variance, columns_divided, in_row_blocks
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_matrix

Steps = list[tuple[str, Any]]
_BLOCK_VALUES = 1 << 16


def fit_steps(
    preprocessor: Any, standardize: bool, X: Data, y: Data, weights: Array | None, n_threads: int
) -> tuple[Steps, Data]:
    """The fitted steps, and X after them."""
    steps = []
    if preprocessor is not None:
        steps.append(("preprocessor", clone(preprocessor)))
        X = steps[-1][1].fit_transform(X, y)
    if standardize:
        scaler, X = _standardised(X, weights, n_threads)
        steps.append(("scaler", scaler))
    return steps, X


def _standardised(
    raw: Data, weights: Array | None, n_threads: int
) -> tuple[StandardScaler, Matrix]:
    """The scaler's own `fit` takes many passes over X, during which max_time could not act."""
    X = check_matrix(raw, n_threads=n_threads)
    is_dense = isinstance(X, np.ndarray)
    with np.errstate(over="ignore"):
        scaler = StandardScaler(with_mean=is_dense).fit(
            _safe_indexing(raw, [0]) if is_dense else X[:1]
        )
    scaler.n_samples_seen_ = X.shape[0] if weights is None else weights.sum()
    scaler.mean_, scaler.var_ = column_mean_and_variance(X, weights, n_threads)
    # A spread of a few roundings is that of a constant column.
    is_constant = np.sqrt(scaler.var_) <= 4 * np.finfo(np.float64).eps * np.abs(scaler.mean_)
    scaler.scale_ = np.where(is_constant, 1, np.sqrt(scaler.var_))
    if not is_dense:
        return scaler, columns_divided(X, scaler.scale_)

    def transform(block: Array) -> Array:
        return ((block - scaler.mean_) / scaler.scale_).astype(X.dtype, copy=False)

    return scaler, in_row_blocks(transform, X, _BLOCK_VALUES / X.shape[1])
