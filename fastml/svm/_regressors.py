"""The kernel regressors."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_targets, check_weights
from fastml.svm import _duals
from fastml.svm._costs import rows_with_weight
from fastml.svm._duals import Duals
from fastml.svm._linear_kernel import LinearDualSolver
from fastml.svm._machine import KernelMachine


class KernelRegressor(RegressorMixin, KernelMachine):
    C: float

    def _solve(
        self, solver: Any, rows: Array, targets: Array, bounds: Array, earlier: Array | None
    ) -> Duals:
        raise NotImplementedError

    def _fit(self, training: Training, X: Data, y: Data, sample_weight: Data) -> None:
        X = self._training_samples(training, X)
        n_rows = X.shape[0]
        y = check_targets(y, n_rows, multi_output=False)
        weights = check_weights(sample_weight, n_rows)
        rows, earlier = rows_with_weight(weights, n_rows), self._earlier_coef(n_rows)
        self._choose_kernel(training, X, weights)
        bounds = self._bounds(weights, n_rows)[rows]
        start = None if earlier is None else earlier[0, rows]
        self._keep_single(
            X, self._solve(self._solver(training, X, rows), rows, y[rows], bounds, start)
        )

    def predict(self, X: Data) -> Array:
        """The predicted values, of shape (n_samples,)."""
        X, n_threads = self._new_samples(X)
        return self._expansion.values(X, n_threads)[:, 0]


class SVR(KernelRegressor):
    """Support vector regression.

    It minimises ``|w|**2 / 2 + C * sum(max(0, |error| - epsilon))`` in the kernel's feature space.

    {parameters}

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    dual_coef_ : ndarray or sparse matrix of shape (1, n_SV)
    intercept_, n_support_ : ndarray of shape (1,)
    objective_, duality_gap_ : float
        As in `SVC`.
    n_iter_, fit_status_ : int
    shape_fit_ : tuple of int
    """

    epsilon: float

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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

    def _solver(self, training: Training, X: Matrix, rows: Array) -> Any:
        if self.kernel == "linear":
            return LinearDualSolver(training, X, self.epsilon, self.max_iter, self.cache_size)
        return super()._solver(training, X, rows)

    def _solve(
        self, solver: Any, rows: Array, targets: Array, bounds: Array, earlier: Array | None
    ) -> Duals:
        dual = _duals.regression(rows, targets, bounds, self.epsilon, self.tol)
        if earlier is not None:
            dual.start_from(earlier)
        solver.solve(dual)
        return dual


class NuSVR(KernelRegressor):
    """Support vector regression with `nu`, a share of the rows, in place of epsilon.

    Its attributes are those of `SVR`.

    {parameters}
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        precision: str = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _solve(
        self, solver: Any, rows: Array, targets: Array, bounds: Array, earlier: Array | None
    ) -> Duals:
        dual = _duals.nu_regression(rows, targets, bounds, self.nu, self.tol)
        if earlier is not None:
            dual.start_each_sign_from(np.tile(earlier, 2), dual.sums(np.abs(dual.beta)) / 2)
        solver.solve(dual, by_sign=True)
        return dual
