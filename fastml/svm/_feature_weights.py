"""The weights of the features that a linear kernel's solutions stand for.

Those of sparse rows are sparse too: dense ones for many pairs of classes would not fit in memory.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fastml import _core
from fastml._linear import linear_scores
from fastml._statistics import dense, stored_per_row
from fastml._typing import Array, Matrix
from fastml._validation import plain_array
from fastml.svm._duals import Duals

# Up to this many values, or from this share of stored ones on, dense weights are faster.
_MAX_DENSE_VALUES, _DENSE_SHARE = 1 << 19, 0.15


def _is_better_dense(X: Matrix, n_problems: int) -> bool:
    return isinstance(X, np.ndarray) or n_problems * X.shape[1] <= _MAX_DENSE_VALUES


def stacked(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")


def keep_weights(X: Matrix, duals: Duals, index: int, weights: Array) -> None:
    """A solver's own weights have digits that a sum of rows would lose."""
    row = weights[None]
    is_dense = _is_better_dense(X, n_problems=X.shape[0])  # a generous guess at their number
    duals.weights[index] = row if is_dense else sparse.csr_array(row)


def combined_rows(X: Matrix, duals: Duals) -> Matrix:
    """The weights (n_problems, n_features), from the coefficients."""
    if len(duals) == 1:
        return _core.combine_rows(X, np.bincount(duals.rows, duals.coef(), X.shape[0]), 1)[None]
    weights = sparse.csr_array((duals.beta, duals.rows, duals.starts), (len(duals), X.shape[0])) @ X
    return dense(weights) if _is_better_dense(X, len(duals)) else weights


def feature_weights(X: Matrix, duals: Duals) -> Matrix:
    """The same, but those that a solver has kept where there are any."""
    is_kept = np.array([each is not None for each in duals.weights])
    if not is_kept.any():
        return combined_rows(X, duals)
    if is_kept.all():
        return stacked(list(duals.weights))
    weights = stacked([combined_rows(X, duals), *duals.weights[is_kept]])
    return weights[np.where(is_kept, len(duals) - 1 + is_kept.cumsum(), np.arange(len(duals)))]


def joined_weights(X: Matrix, parts: list[Matrix], n_problems: int) -> Matrix:
    """The batches as a model keeps them. Problems that time did not reach get zeros."""
    is_dense = _is_better_dense(X, n_problems)
    if n_missing := n_problems - sum(part.shape[0] for part in parts):
        parts = [*parts, (np.zeros if is_dense else sparse.csr_array)((n_missing, X.shape[1]))]
    weights = stacked(parts)
    is_dense = is_dense or stored_per_row(weights) > _DENSE_SHARE * X.shape[1]
    return dense(weights) if is_dense else weights


class LinearExpansion:
    """Evaluates a machine from its weights, as Expansion does from its support vectors."""

    def __init__(self, coef: Matrix, intercepts: Array, n_classes: int) -> None:
        # By columns, the transpose is ready for a sparse product.
        self.coef = coef.tocsc() if sparse.issparse(coef) else plain_array(coef, np.float64)
        self.intercepts = plain_array(intercepts, np.float64)
        self.n_classes = n_classes

    def values(
        self, X: Matrix, n_threads: int, then: Callable[[Array], Array] = lambda values: values
    ) -> Array:
        return linear_scores(X, self.coef, self.intercepts, n_threads, then)

    def labels(self, X: Matrix, n_threads: int) -> Array:
        return self.values(X, n_threads, lambda values: _core.vote(values, self.n_classes)[1])
