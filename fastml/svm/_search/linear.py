"""Linear machines that choose their own C by cross-validation."""

from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml._typing import Array, ClassWeight, Seed
from fastml.svm._linear_machines import SVC_RULES, SVR_RULES, LinearSVC, LinearSVR
from fastml.svm._search.base import Search
from fastml.svm._search.kinds import ClassifierSearch, RegressorSearch
from fastml.svm._search.rules import SEARCH_RULES
from fastml.svm._search.steps import without_machine

_OWN_RULES = {name: SEARCH_RULES[name] for name in ("probability", "random_state")}


class LinearSearch(Search):
    _attributes = f"""
    coef_, intercept_
        Those of the refit, for the columns as they are before standardising.{Search._attributes}"""
    kernel, gammas = "linear", None

    def _weights(self) -> tuple[Array, Any]:
        check_is_fitted(self, "best_estimator_")
        steps, machine = without_machine(self.best_estimator_)
        if (scaler := dict(steps).get("scaler")) is None:
            return machine.coef_, machine.intercept_
        coef = machine.coef_ / scaler.scale_
        return coef, machine.intercept_ - coef @ (scaler.mean_ * scaler.with_mean)

    @property
    def coef_(self) -> Array:
        return self._weights()[0]

    @property
    def intercept_(self) -> Any:
        return self._weights()[1]


class LinearSVCCV(ClassifierSearch, LinearSearch):
    """A `LinearSVC` that chooses C by cross-validation. Each fit starts from the last one.

    {parameters}

    Attributes
    ----------
    {attributes}
    classes_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from fastml.svm import LinearSVCCV
    >>> from sklearn.datasets import load_wine
    >>> search = LinearSVCCV(standardize=True).fit(*load_wine(return_X_y=True))
    >>> search.coef_.shape, search.best_score_ > 0.97
    ((3, 13), True)
    """

    _machine_type = LinearSVC
    _rules = SEARCH_RULES | SVC_RULES | _OWN_RULES

    def __init__(
        self,
        *,
        Cs: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        error_score: Any = np.nan,
        standardize: bool = False,
        preprocessor: Any = None,
        penalty: Literal["l2", "l1"] = "l2",
        loss: Literal["squared_hinge", "hinge"] = "squared_hinge",
        multi_class: Literal["ovr", "crammer_singer"] = "ovr",
        class_weight: ClassWeight = None,
        probability: bool = False,
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | Literal["auto"] = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: Seed = 0,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        self._keep_parameters(locals())


class LinearSVRCV(RegressorSearch, LinearSearch):
    """A `LinearSVR` that chooses C by cross-validation. Each fit starts from the last one.

    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.svm import LinearSVRCV
    >>> X = [[x] for x in range(20)]
    >>> LinearSVRCV().fit(X, [2 * x + 1 for x in range(20)]).coef_.round(2)
    array([2.])
    """

    _machine_type = LinearSVR
    _rules = SEARCH_RULES | SVR_RULES | _OWN_RULES
    loss: str

    def __init__(
        self,
        *,
        Cs: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        error_score: Any = np.nan,
        standardize: bool = False,
        preprocessor: Any = None,
        loss: Literal["epsilon_insensitive", "squared_epsilon_insensitive"] = "epsilon_insensitive",
        epsilon: float = 0.0,
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | Literal["auto"] = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: Seed = 0,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        self._keep_parameters(locals())

    def _target_scale(self, y: Array, weights: Array | None) -> float:
        """A squared loss has the penalty's own units, so its C has none."""
        return 1.0 if self.loss.startswith("squared") else super()._target_scale(y, weights)
