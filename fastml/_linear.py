"""Prediction for every model that is a `coef_` and an `intercept_`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from fastml import _core
from fastml._base import Estimator
from fastml._statistics import dense, in_row_blocks, stored_per_row
from fastml._threads import thread_count
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_samples

# Multiply-adds between two chances for Ctrl-C.
_BLOCK_COST = 1e8


def linear_scores(
    X: Matrix,
    coef: Matrix,
    intercepts: Array,
    n_threads: int,
    then: Callable[[Array], Array] = lambda scores: scores,
) -> Array:
    """`then` of X @ coef.T + intercepts, a block of rows at a time."""

    def scores_of(block: Matrix) -> Array:
        if isinstance(coef, np.ndarray):
            scores = _core.linear_scores(block, coef, intercepts, n_threads)
        else:
            scores = np.add(dense(block @ coef.T), intercepts, order="C")
        if not _core.all_finite(scores, 1):
            raise ValueError("The scores overflow: X has values too large for this model.")
        return then(scores)

    return in_row_blocks(scores_of, X, _BLOCK_COST / (len(intercepts) * (stored_per_row(X) + 8)))


class LinearModel(Estimator):
    coef_: Any
    intercept_: Any

    def _weights(self) -> tuple[Array, Array]:
        """The coefficients, a row for each unit, and the intercepts, both float64."""
        coef = np.ascontiguousarray(dense(self.coef_), np.float64)
        coef = coef.reshape(-1, coef.shape[-1])
        intercepts = np.empty(len(coef))
        intercepts[:] = self.intercept_
        return coef, intercepts

    def _scores(self, X: Data) -> Array:
        n_threads = thread_count(self.n_jobs)
        X = check_samples(self, X, n_threads)
        return linear_scores(X, *self._weights(), n_threads)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which is smaller if most of it is zero."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self


class LinearClassifier(ClassifierMixin, LinearModel):
    classes_: Array

    def decision_function(self, X: Data) -> Array:
        """Scores (n_samples, n_classes); for two classes (n_samples,), positive for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Data) -> Array:
        """The class with the highest score."""
        scores = self._scores(X)
        return self.classes_.take(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1))


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: Data) -> Array:
        """X @ coef_.T + intercept_."""
        scores = self._scores(X)
        return scores[:, 0] if self.coef_.ndim == 1 else scores
