"""What all kernel machines share: their input, their kernel and their support vectors."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._base import Estimator
from fastml._statistics import column_mean_and_variance, dense, rows_in_float64
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_matrix, check_samples
from fastml.svm._costs import costs_of_rows
from fastml.svm._duals import Duals
from fastml.svm._expansion import Expansion
from fastml.svm._feature_weights import LinearExpansion, feature_weights
from fastml.svm._kernels import KERNELS, Form
from fastml.svm._rules import KERNEL_RULES
from fastml.svm._smo import SmoSolver


def scale_gamma(X: Matrix, weights: Array | None, n_threads: int) -> float:
    """1 / (n_features * the variance of all entries), with rows counted by their weights."""
    means, variances = column_mean_and_variance(X, weights, n_threads)
    with np.errstate(over="ignore"):
        total_variance = variances.sum() + np.square(means - means.mean()).sum()
    return float(1 / total_variance) if total_variance > 1e-300 else 1.0


class KernelMachine(Estimator):
    _rules = KERNEL_RULES

    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    max_iter: int
    warm_start: bool
    precision: str

    support_: Array
    support_vectors_: Any
    n_support_: Array
    dual_coef_: Any
    intercept_: Array
    shape_fit_: tuple[int, ...]
    _gamma: float
    #: The kernel of the last fit: its name, gamma, coef0 and degree.
    _fitted_kernel: tuple[str, float, float, int]
    #: The C of the last fit, by which a warm start scales its coefficients.
    _fitted_cost: float
    _linear_coef: Matrix | None
    _expansion: Expansion | LinearExpansion

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the machine. A row of weight k counts as k rows."""
        with Training(self, (X, y)) as training:
            self._fit(training, X, y, sample_weight)
        return self

    def _fit(self, training: Training, X: Data, y: Data, sample_weight: Data) -> None:
        raise NotImplementedError

    def _form(self) -> Form:
        name, gamma, coef0, degree = self._fitted_kernel
        return KERNELS[name](gamma, coef0, degree)

    def _gram(self, X: Data, Z: Data, n_threads: int) -> Array:
        return check_matrix(dense(self.kernel(X, Z)), "the kernel's result", n_threads)

    def _training_samples(self, training: Training, X: Data) -> Matrix:
        if callable(self.kernel):
            self._training_objects = X
            X = self._gram(X, X, training.n_threads)
        else:
            self._refuse_sparse_gram(X)
            X = check_samples(self, X, training.n_threads, reset=True)
        if self._kernel_name() == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be a square matrix, got shape {X.shape}.")
        return X

    def _kernel_name(self) -> str:
        return "precomputed" if callable(self.kernel) else self.kernel

    def _refuse_sparse_gram(self, X: Data) -> None:
        if self.kernel == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported; pass a dense array.")

    def _choose_kernel(self, training: Training, X: Matrix, weights: Array | None) -> None:
        name = self._kernel_name()
        if name in ("linear", "precomputed"):
            self._gamma = 0.0
        elif self.gamma == "scale":
            self._gamma = scale_gamma(X, weights, training.n_threads)
        else:
            self._gamma = 1 / X.shape[1] if self.gamma == "auto" else float(self.gamma)
        self._fitted_kernel = name, self._gamma, float(self.coef0), int(self.degree)

    def _solver(self, training: Training, X: Matrix, rows: Array) -> Any:
        return SmoSolver(
            training,
            self._form(),
            X,
            rows,
            precision=self.precision,
            cache_size=self.cache_size,
            shrinking=self.shrinking,
            max_iter=self.max_iter,
        )

    def _cost(self) -> float:
        return float(getattr(self, "C", 1.0))

    def _bounds(self, weights: Array | None, n_rows: int) -> Array:
        """The bound on each row's coefficient."""
        return costs_of_rows(self, self._cost(), weights, n_rows)

    def _earlier_coef(self, n_rows: int) -> Array | None:
        """For a warm start: the last coefficients, a column for each row, scaled to the new C."""
        if not (self.warm_start and "support_" in vars(self) and self.shape_fit_[0] == n_rows):
            return None
        coef = np.zeros((self.dual_coef_.shape[0], n_rows))
        growth = self._cost() / self._fitted_cost
        coef[:, self.support_] = dense(self.dual_coef_) * (growth if 0 < growth < np.inf else 1)
        return coef

    def _keep_model(
        self,
        X: Matrix,
        support: Array,
        n_support: Array,
        coef: Array,
        intercepts: Array,
        linear_coef: Matrix | None,
    ) -> None:
        self.support_, self.n_support_ = support.astype(np.int32), n_support.astype(np.int32)
        is_precomputed = self._fitted_kernel[0] == "precomputed"
        self.support_vectors_ = np.empty((0, 0)) if is_precomputed else rows_in_float64(X, support)
        self.dual_coef_ = np.ascontiguousarray(coef) if isinstance(X, np.ndarray) else type(X)(coef)
        self.intercept_ = intercepts
        self._linear_coef = linear_coef
        self.shape_fit_, self._fitted_cost = X.shape, self._cost()
        self._build_expansion()

    def _keep_single(self, X: Matrix, dual: Duals) -> None:
        """The model of a machine with one problem."""
        coef = dual.coef()
        used = coef.nonzero()[0]
        self._keep_model(
            X,
            dual.rows[used],
            np.array([len(used)]),
            coef[None, used],
            dual.intercept.copy(),
            dense(feature_weights(X, dual)) if self._fitted_kernel[0] == "linear" else None,
        )
        self.n_iter_: Any = int(dual.n_iter[0])
        self.objective_: Any = dual.objective.item()
        self.duality_gap_: Any = dual.duality_gap.item()
        self.fit_status_ = int(dual.status[0] != "converged")

    def _orientation(self) -> float:
        """The sign that makes the public coefficients positive for the first class of a pair."""
        return -1.0 if len(self.n_support_) == 2 else 1.0

    def _build_expansion(self) -> None:
        sign = self._orientation()
        if self._linear_coef is not None:
            n_classes = max(len(self.n_support_), 2)
            self._expansion = LinearExpansion(
                self._linear_coef if sign > 0 else -self._linear_coef,
                sign * self.intercept_,
                n_classes,
            )
            return
        vectors, rows = self.support_vectors_, np.arange(len(self.support_))
        if self._fitted_kernel[0] == "precomputed":
            vectors, rows = np.empty((0, self.shape_fit_[0])), self.support_
        self._expansion = Expansion(
            self._form(),
            vectors,
            rows,
            self.n_support_,
            dense(self.dual_coef_) if sign > 0 else -dense(self.dual_coef_),
            sign * self.intercept_,
        )

    def _new_samples(self, X: Data) -> tuple[Matrix, int]:
        """Checked samples to predict for, and the threads to do it with."""
        n_threads = thread_count(self.n_jobs)
        if "support_" not in vars(self):
            check_is_fitted(self, "support_")
        if callable(self.kernel):
            return self._gram(X, self._training_objects, n_threads), n_threads
        self._refuse_sparse_gram(X)
        X = check_samples(self, X, n_threads)
        if not isinstance(X, np.ndarray) and isinstance(self.dual_coef_, np.ndarray):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        return X, n_threads

    @property
    def coef_(self) -> Any:
        """The weights of the features, for the linear kernel. Read-only."""
        if self.kernel != "linear" or vars(self).get("_linear_coef") is None:
            raise AttributeError("coef_ is only available after a fit with a linear kernel")
        if sparse.issparse(self.dual_coef_):
            return type(self.dual_coef_)(self._linear_coef, copy=True)
        coef = np.asarray(self._linear_coef).view()
        coef.flags.writeable = False
        return coef

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_expansion"
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "support_" in state:
            self._build_expansion()
