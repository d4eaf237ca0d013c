"""Kernel machines that choose their own C and gamma by cross-validation.

They are defined here because saved models name them by this module.
"""

from typing import Any, Literal

import numpy as np

from fastml._solvers.problems import LARGEST_PLAIN_SCORE
from fastml._typing import ClassWeight, Seed
from fastml.svm._classifiers import SVC
from fastml.svm._machine import KernelName, Precision
from fastml.svm._one_against_one import ScoreShape
from fastml.svm._regressors import SVR
from fastml.svm._search.base import Search
from fastml.svm._search.kinds import ClassifierSearch, RegressorSearch

__all__ = ["SVCCV", "SVRCV", "Search"]


class SVCCV(ClassifierSearch):
    """An `SVC` that standardises its input and chooses C and gamma by cross-validation.

    Inside ``joblib.parallel_config(backend="dask")`` the search spreads over the cluster.

    {parameters}

    Attributes
    ----------
    {attributes}
    classes_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from fastml.svm import SVCCV
    >>> from sklearn.datasets import load_wine
    >>> search = SVCCV().fit(*load_wine(return_X_y=True))
    >>> sorted(search.best_params_), search.best_score_ > 0.97
    (['C', 'gamma'], True)
    """

    _machine_type = SVC

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        error_score: Any = np.nan,
        standardize: bool = True,
        preprocessor: Any = None,
        kernel: KernelName = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        class_weight: ClassWeight = None,
        probability: bool = False,
        decision_function_shape: ScoreShape = "ovr",
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        precision: Precision = "auto",
        random_state: Seed = 0,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        self._keep_parameters(locals())


class SVRCV(RegressorSearch):
    """An `SVR` that standardises its input and chooses C and gamma by cross-validation.

    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.svm import SVRCV
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 60)[:, None]
    >>> SVRCV().fit(X, np.sin(X[:, 0])).best_score_ > 0.95
    True
    """

    _machine_type = SVR
    epsilon: float | Literal["auto"]

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        error_score: Any = np.nan,
        standardize: bool = True,
        preprocessor: Any = None,
        kernel: KernelName = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        epsilon: float | Literal["auto"] = "auto",
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        precision: Precision = "auto",
        random_state: Seed = 0,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        self._keep_parameters(locals())

    def _machine(self, target_scale: float, Cs: list[float]) -> Any:
        # SVR itself scales `tol` down for small targets. For large ones it grows here, though no
        # further than C has: a small C makes a model that varies by less than y does.
        tol = self.tol * max(1.0, min(target_scale, 10 * min(Cs), LARGEST_PLAIN_SCORE))
        epsilon = 0.1 * target_scale if self.epsilon == "auto" else self.epsilon
        return super()._machine(target_scale, Cs).set_params(epsilon=epsilon, tol=tol)
