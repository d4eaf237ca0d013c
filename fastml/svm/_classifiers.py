"""The soft-margin kernel classifiers."""

from typing import Literal

from fastml._typing import ClassWeight, Seed
from fastml.svm._machine import Gamma, KernelChoice, KernelClassifier, Precision
from fastml.svm._one_against_one import ScoreShape


class SVC(KernelClassifier):
    """The soft-margin support vector classifier, with a machine for each pair of classes.

    It minimises ``|w|**2 / 2 + C * sum(slack)`` in the kernel's feature space. With ``C=inf``
    it is `HardMarginSVC`.

    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.svm import SVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> SVC(C=10).fit(X, y).predict([[0.9, 0.8]]).tolist()
    ['same']
    """

    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | Literal["deprecated"] = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: ScoreShape = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        warm_start: bool = False,
        precision: Precision = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())


class NuSVC(KernelClassifier):
    """The support vector classifier with `nu`, a share of the rows, in place of C.

    Its attributes are those of the `SVC` whose C gives the same machine.

    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.svm import NuSVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> NuSVC(nu=0.5).fit(X, y).predict([[0.9, 0.1]]).tolist()
    ['differ']
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | Literal["deprecated"] = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: ScoreShape = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        warm_start: bool = False,
        precision: Precision = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())
