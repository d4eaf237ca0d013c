"""What the kernel machines share."""

from collections.abc import Callable
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._base import Estimator
from fastml._callbacks import with_callbacks
from fastml._lazy import lazy
from fastml._models.attributes import checked, refreshed, with_model
from fastml._models.decision import Decision
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml.svm._kernel_fitting import fit_machine, kernel_input
from fastml.svm._one_against_one import OneAgainstOne
from fastml.svm._rules import KERNEL_RULES

KernelName: TypeAlias = Literal["rbf", "laplacian", "linear", "poly", "sigmoid"]
KernelChoice: TypeAlias = KernelName | Literal["precomputed"] | Callable[[Data, Data], Data]
Gamma: TypeAlias = float | Literal["scale", "auto"]
Precision: TypeAlias = Literal["auto", "float32", "float64"]


class KernelMachine(Estimator):
    _rules = KERNEL_RULES
    _attributes = """
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in X.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    dual_coef_ : ndarray or sparse matrix of shape (1, n_SV)
        Read-only, as `support_vectors_` is; assign a new array to change the model.
    coef_ : ndarray or sparse matrix of shape (1, n_features)
        For the linear kernel.
    intercept_, n_support_ : ndarray of shape (1,)
    objective_ : float
        The dual objective as LIBSVM reports it; at the optimum, minus the primal.
    duality_gap_ : float
        The gap between the primal and the dual, relative to their size. Both this and
        `objective_` may be NaN if `max_time` stopped the fit.
    n_iter_ : int
    fit_status_ : int
        0 if the fit converged, else 1.
    shape_fit_, n_features_in_, feature_names_in_
        The shape of X, its columns, and their names if it had any.
    """

    kernel: KernelChoice
    support_: Array
    support_vectors_: Matrix
    n_support_: Array
    dual_coef_: Matrix
    intercept_: Array
    n_iter_: Any
    fit_status_: int
    shape_fit_: tuple[int, int]

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to X (n_samples, n_features) and y (n_samples,).

        In `sample_weight` (n_samples,), a row of weight k counts as k rows.
        """
        with Training(self, (X, y, sample_weight)) as training:
            fit_machine(self, training, X, y, sample_weight)
        return self

    def _current_state(self) -> dict[str, Any]:
        """The attributes, with all that the user has assigned to them taken in."""
        state = self.__dict__
        if "_model" not in state:
            check_is_fitted(self, "_model")
        if (current := refreshed(state)) is not state:
            state.update(current)
        return state

    def _prepared(self, X: Data) -> tuple[Decision, Matrix, int]:
        """The decision function, the checked samples, and the threads to use."""
        state, n_threads = self._current_state(), thread_count(self.n_jobs)
        X = kernel_input(self, X, state.get("_training_objects"), n_threads)
        return state["_model"].decision, X, n_threads

    def _figure(self, name: str) -> Any:
        if "_figures" not in vars(self):
            raise AttributeError(f"{name} is only available after a fit")
        figures = vars(self)["_figures"].attributes(
            self._current_state(), thread_count(self.n_jobs)
        )
        self.__dict__.update(figures)
        return figures[name]

    @lazy
    def objective_(self) -> Any:
        """The dual objective as LIBSVM reports it; at the optimum, minus the primal."""
        return self._figure("objective_")

    @lazy
    def duality_gap_(self) -> Any:
        """The gap between the primal and the dual, relative to their size."""
        return self._figure("duality_gap_")

    @property
    def coef_(self) -> Matrix:
        """The weights of the features, for the linear kernel. Read-only."""
        if self.kernel != "linear" or vars(self).get("_linear_coef") is None:
            raise AttributeError("coef_ is only available after a fit with a linear kernel")
        weights = self._current_state()["_linear_coef"]
        if sparse.issparse(self.dual_coef_):
            coef = type(self.dual_coef_)(weights, copy=True)
            coef.data.flags.writeable = False
            return coef
        coef = np.asarray(weights).view()
        coef.flags.writeable = False
        return coef

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        if "_model" in vars(self) and "objective_" not in self._current_state():
            self._figure("objective_")
        return {k: v for k, v in super().__getstate__().items() if k not in ("_model", "_figures")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "support_" in state:
            self.__dict__.update(with_model(checked(self.__dict__)))


class KernelClassifier(OneAgainstOne, KernelMachine):
    """Has a machine for each pair of classes."""

    _attributes = """
    classes_, class_weight_ : ndarray of shape (n_classes,)
        Classes whose rows all have weight zero are left out.
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in X, grouped by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    n_support_ : ndarray of shape (n_classes,)
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
        Laid out as in scikit-learn. Read-only, as `support_vectors_` is; assign a new array to
        change the model.
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        For the linear kernel.
    intercept_, n_iter_ : ndarray of shape (n_pairs,)
    objective_ : ndarray of shape (n_pairs,)
        The dual objective as LIBSVM reports it; at the optimum, minus the primal.
    duality_gap_ : ndarray of shape (n_pairs,)
        The gap between the primal and the dual, relative to their size. Both this and
        `objective_` may be NaN if `max_time` stopped the fit.
    margin_ : ndarray of shape (n_pairs,)
        ``1 / |w|``.
    probA_, probB_ : ndarray of shape (n_pairs,)
        With `probability`, the slope and the offset of each pair's sigmoid.
    fit_status_ : int
        0 if the fit converged, else 1.
    shape_fit_, n_features_in_, feature_names_in_
        The shape of X, its columns, and their names if it had any.
    """

    @lazy
    def margin_(self) -> Array:
        """``1 / |w|``, for each pair."""
        return self._figure("margin_")
