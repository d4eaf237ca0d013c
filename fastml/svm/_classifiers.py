"""The soft-margin kernel classifiers."""

from typing import Literal

from fastml._typing import ClassWeight, Seed
from fastml.svm._machine import Gamma, KernelChoice, KernelClassifier, Precision, ScoreShape


class SVC(KernelClassifier):
    """The soft-margin support vector classifier, with a machine for each pair of classes.

    It minimises ``|w|**2 / 2 + C * sum(slack)`` in the kernel's feature space. With ``C=inf``
    it is `HardMarginSVC`.

    {parameters}

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
        Classes whose rows all have weight zero are left out.
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in X, grouped by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    n_support_ : ndarray of shape (n_classes,)
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
        Laid out as in scikit-learn.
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
    shape_fit_ : tuple of int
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

    Its attributes are those of `SVC`, for the C that gives the same machine.

    {parameters}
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
