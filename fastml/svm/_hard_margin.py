"""The hard-margin support vector classifier."""

from math import inf

from fastml._parameters import NONE, POSITIVE
from fastml.svm._machine import Gamma, KernelChoice, KernelClassifier
from fastml.svm._one_against_one import ScoreShape
from fastml.svm._rules import KERNEL_RULES


class HardMarginSVC(KernelClassifier):
    """The maximum-margin classifier: minimise ``|w|**2 / 2`` subject to ``y * (w @ x + b) >= 1``.

    More than two classes are separated in pairs. `fit` raises `NotSeparableError`, with a proof,
    if a pair cannot be. `margin_` is the distance from the
    boundary to the nearest row. A weight of zero drops a row; others affect only gamma.

    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.svm import HardMarginSVC
    >>> model = HardMarginSVC().fit([[0], [1], [5], [6]], [0, 0, 1, 1])
    >>> model.margin_.round(3), model.support_.tolist()
    (array([2.]), [1, 2])
    """

    _rules = KERNEL_RULES | {
        "intercept_scaling": (NONE | POSITIVE).means(
            "None leaves the intercept free. A number gives the homogeneous form: the intercept is "
            "the weight of one more feature with this value, and counts in the margin."
        )
    }

    C = inf
    break_ties = False

    def __init__(
        self,
        *,
        kernel: KernelChoice = "linear",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        intercept_scaling: float | None = None,
        tol: float = 1e-3,
        cache_size: float = 200,
        max_iter: int = -1,
        decision_function_shape: ScoreShape = "ovr",
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        self._keep_parameters(locals())
