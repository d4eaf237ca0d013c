"""The support vector machine for novelty detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.callback import with_callbacks

from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_weights
from fastml.svm import _duals
from fastml.svm._costs import rows_with_weight
from fastml.svm._machine import KernelMachine


def _enclose_boundary(dual: _duals.Duals) -> None:
    """Moves the boundary, within the tolerance, so that the rows on it count as inside.

    Left to rounding, half of them would be outliers, and more than a share nu in all.
    """
    if dual.status[0] == "converged":
        lowest = dual.scores.min(initial=-dual.intercept[0], where=dual.beta < dual.upper)
        dual.intercept = dual.tol / 20 + 1e-14 * abs(lowest) - lowest


class OneClassSVM(OutlierMixin, KernelMachine):
    """Learns a region that holds all but a share `nu` of the rows.

    Its attributes are those of `SVR`, and `offset_`, which is ``-intercept_``.

    {parameters}
    """

    nu: float

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        precision: str = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @with_callbacks
    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the region. y is not used. A row of weight k counts as k rows."""
        with Training(self, (X, y)) as training:
            X = self._training_samples(training, X)
            n_rows = X.shape[0]
            weights = check_weights(sample_weight, n_rows)
            rows = rows_with_weight(weights, n_rows)
            dual = _duals.one_class(rows, self._bounds(weights, n_rows)[rows], self.nu, self.tol)
            if (earlier := self._earlier_coef(n_rows)) is not None:
                dual.start_from(earlier[0, rows])
            self._choose_kernel(training, X, weights)
            self._solver(training, X, rows).solve(dual)
            _enclose_boundary(dual)
            self._keep_single(X, dual)
            self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Data) -> Array:
        """Positive inside the region and negative outside, of shape (n_samples,)."""
        X, n_threads = self._new_samples(X)
        return self._expansion.values(X, n_threads)[:, 0]

    def score_samples(self, X: Data) -> Array:
        """`decision_function` plus `offset_`."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Data) -> Array:
        """1 inside the region and -1 outside."""
        X, n_threads = self._new_samples(X)
        return np.where(self._expansion.labels(X, n_threads) == 0, 1, -1)
