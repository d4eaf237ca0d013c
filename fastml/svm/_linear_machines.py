"""The linear support vector machines."""

from typing import Any, Literal, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastml._callbacks import with_callbacks
from fastml._cluster import is_dask
from fastml._cluster.prediction import lazily, scored
from fastml._linear import LinearClassifier, LinearModel, LinearRegressor, log_probabilities
from fastml._parameters import BOOLEAN, CLASS_WEIGHT, NON_NEGATIVE, one_of
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Data, Seed
from fastml.svm._linear_cluster import fit_on_cluster
from fastml.svm._linear_fitting import fit_linear_machine
from fastml.svm._linear_task import Earlier
from fastml.svm._rules import KERNEL_RULES, LINEAR_RULES

SVC_RULES = LINEAR_RULES | {
    "penalty": one_of("l2", "l1").means("'l1' sets weights to zero, and needs the squared hinge."),
    "loss": one_of("squared_hinge", "hinge").means("Of each row's slack."),
    "multi_class": one_of("ovr", "crammer_singer").means(
        "Each class against the rest, or one joint problem, which has its own loss and penalty."
    ),
    "class_weight": CLASS_WEIGHT,
    "probability": BOOLEAN.means("Calibrate `predict_proba` on inner folds. It changes no label."),
}
SVR_RULES = LINEAR_RULES | {
    "epsilon": NON_NEGATIVE.means(KERNEL_RULES["epsilon"].meaning),
    "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive").means(
        "Of each error beyond `epsilon`."
    ),
}


class LinearMachine(LinearModel):
    C: float
    tol: float
    loss: str
    dual: bool | Literal["auto"]
    fit_intercept: bool
    intercept_scaling: float | None
    max_iter: int
    random_state: Seed
    warm_start: bool
    objective_: Any
    duality_gap_: Any
    n_iter_: int

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to X (n_samples, n_features) and the labels or targets y (n_samples,).

        In `sample_weight` (n_samples,), a row of weight k counts as k rows. A Dask array or frame
        is fitted where its blocks lie.
        """
        with Training(self, (X, y, sample_weight)) as training:
            state, earlier = self.__dict__, None
            if self.warm_start and "coef_" in state:
                coef, intercepts = self._weights()
                earlier = Earlier(coef, intercepts * self.fit_intercept, state.get("_multipliers"))
            for name in ("probA_", "probB_"):
                state.pop(name, None)
            fit = fit_on_cluster if is_dask(X) else fit_linear_machine
            fit(self, training, X, y, sample_weight, earlier)
        return self


class LinearSVC(LinearClassifier, LinearMachine):
    """The linear support vector classifier.

    It minimises ``penalty(w) + C * sum(loss)`` to within a duality gap of `tol`.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Classes whose rows all have weight zero are left out.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0
    objective_, duality_gap_ : ndarray of shape (n_problems,)
        The primal objective, and the gap to the dual relative to it. There is one problem for
        two classes or for 'crammer_singer', else one for each class.
    margin_ : ndarray of shape (1,) or (n_classes,)
        ``1 / |w|``, where w includes a penalised intercept's weight.
    probA_, probB_ : ndarray of shape (1,) or (n_classes,)
        With `probability`, a score s gives its class ``1 / (1 + exp(probA_ * s + probB_))``.
    n_iter_ : int
    n_features_in_, feature_names_in_
        The columns of X, and their names if it had any.

    Examples
    --------
    >>> from fastml.svm import LinearSVC
    >>> model = LinearSVC().fit([[100], [101], [105], [106]], [0, 0, 1, 1])
    >>> model.predict([[102], [104]]).tolist()
    [0, 1]
    """

    _rules = SVC_RULES

    probability = False  # for models that were saved without it
    probA_: Array
    probB_: Array
    penalty: str
    multi_class: str
    class_weight: ClassWeight

    def __init__(
        self,
        penalty: Literal["l2", "l1"] = "l2",
        loss: Literal["squared_hinge", "hinge"] = "squared_hinge",
        *,
        dual: bool | Literal["auto"] = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: Literal["ovr", "crammer_singer"] = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        probability: bool = False,
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def decision_function(self, X: Data) -> Array:
        """Scores (n_samples, n_classes); for two classes (n_samples,), positive for the second.

        They are a lazy Dask array if X is a Dask array or frame.
        """
        return lazily(self, "decision_function", X) if is_dask(X) else super().decision_function(X)

    def predict(self, X: Data) -> Array:
        """The classes (n_samples,) with the highest scores; lazy for a Dask array or frame."""
        is_lazy = type(X) is not np.ndarray and is_dask(X)
        return lazily(self, "predict", X) if is_lazy else LinearClassifier.predict(self, X)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The accuracy of `predict(X)`, for any labels y that `fit` takes."""
        if is_dask(X):
            return scored(accuracy_score, y, self.predict(X), sample_weight)
        return super().score(X, y, sample_weight)

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Data) -> Array:
        """Calibrated probabilities (n_samples, n_classes). The likeliest need not be the label."""
        return np.exp(self.predict_log_proba(X))

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`; lazy for a Dask array or frame."""
        check_is_fitted(self, "probA_", msg="%(name)s has not been fitted with probability=True.")
        if is_dask(X):
            return lazily(self, "predict_log_proba", X)
        return log_probabilities(-(self.probA_ * self._scores(X) + self.probB_))


class LinearSVR(LinearRegressor, LinearMachine):
    """Linear support vector regression.

    It minimises ``|w|**2 / 2 + C * sum(loss)`` to within a duality gap of `tol`.

    {parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,), or 0.0
    objective_, duality_gap_ : float
        The primal objective, and the gap to the dual relative to it.
    n_iter_ : int
    n_features_in_, feature_names_in_
        The columns of X, and their names if it had any.

    Examples
    --------
    >>> from fastml.svm import LinearSVR
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 2, 4, 6, 8]
    >>> LinearSVR().fit(X, y).coef_.round(2)
    array([2.])
    """

    _rules = SVR_RULES

    epsilon: float

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: Literal["epsilon_insensitive", "squared_epsilon_insensitive"] = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | Literal["auto"] = "auto",
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Data) -> Array:
        """X @ coef_ + intercept_, (n_samples,); lazy for a Dask array or frame."""
        return lazily(self, "predict", X) if is_dask(X) else super().predict(X)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The R² of `predict(X)`."""
        if is_dask(X):
            return scored(r2_score, y, self.predict(X), sample_weight)
        return super().score(X, y, sample_weight)
