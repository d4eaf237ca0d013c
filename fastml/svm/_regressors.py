"""The kernel regressors."""

from sklearn.base import RegressorMixin

from fastml._typing import Array, Data
from fastml.svm._machine import Gamma, KernelChoice, KernelMachine, Precision


class KernelRegressor(RegressorMixin, KernelMachine):
    C: float

    def predict(self, X: Data) -> Array:
        """For X (n_samples, n_features), the predicted values (n_samples,)."""
        decision, X, n_threads = self._prepared(X)
        return decision.values(X, n_threads)[:, 0]


class SVR(KernelRegressor):
    """Support vector regression.

    It minimises ``|w|**2 / 2 + C * sum(max(0, |error| - epsilon))`` in the kernel's feature space.

    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.svm import SVR
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 2, 4, 6, 8]
    >>> SVR(C=100, epsilon=0.01).fit(X, y).predict([[2]]).round(1)
    array([4.])
    """

    epsilon: float

    def __init__(
        self,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        precision: Precision = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


class NuSVR(KernelRegressor):
    """Support vector regression with `nu`, a share of the rows, in place of epsilon.

    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.svm import NuSVR
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 2, 4, 6, 8]
    >>> NuSVR(kernel="linear", C=10).fit(X, y).predict([[5]]).round(1)
    array([10.])
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        precision: Precision = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())
