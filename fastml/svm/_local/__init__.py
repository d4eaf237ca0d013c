"""Local support vector machines: an exact machine for each of many overlapping cells."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from fastml._base import Estimator
from fastml._callbacks import with_callbacks
from fastml._models.decision import Decision
from fastml._parameters import CALLABLE, RANDOM_STATE, integer, one_of
from fastml._solvers.kernels import KERNELS
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Data, Matrix, Seed
from fastml._validation import check_samples, check_weights
from fastml.svm._classifiers import SVC
from fastml.svm._local.fitting import fit_local
from fastml.svm._local.machines import Fitter
from fastml.svm._local.tree import Tree
from fastml.svm._local.values import LocalDecision
from fastml.svm._machine import Gamma, KernelChoice, Precision
from fastml.svm._one_against_one import OneAgainstOne, ScoreShape
from fastml.svm._regressors import SVR
from fastml.svm._rules import KERNEL_RULES

_RULES = KERNEL_RULES | {
    "cell_size": (one_of("auto") | integer(1)).means(
        "The most rows that a cell owns; it borrows half as many again from its neighbours. Larger "
        "cells are slower, and nearer to the exact machine. 'auto' chooses on held-out rows, and "
        "gives small or easy data one cell."
    ),
    "kernel": (one_of(*(name for name in KERNELS if name != "precomputed")) | CALLABLE).means(
        f"{KERNEL_RULES['kernel'].meaning} Cells need coordinates, so none may be precomputed."
    ),
    "cache_size": KERNEL_RULES["cache_size"].means(
        "Megabytes, for each cell under way, for kernel values that are costly to compute again."
    ),
    "warm_start": KERNEL_RULES["warm_start"].means(
        "Start each cell from its last solution, if it has as many rows."
    ),
    "random_state": RANDOM_STATE.means(
        "Seeds the cells and the held-out rows. None is a fixed seed."
    ),
}


class LocalMachine(Estimator):
    _rules = _RULES
    _kind: ClassVar[type[SVC | SVR]]
    _attributes = """
    cell_size_ : int
        The size that was used; with one cell, the number of rows.
    n_iter_ : int
        Of all the machines together.
    fit_status_ : int
        0 if every machine converged, else 1.
    n_features_in_, feature_names_in_
        The columns of X, and their names if it had any.
    """

    cell_size: int | Literal["auto"]
    estimators_: list[Any]
    cell_size_: int
    n_iter_: int
    fit_status_: int
    _tree: tuple[Any, ...]

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to X (n_samples, n_features) and y (n_samples,).

        `sample_weight` (n_samples,) multiplies each row's C. It does not move the cells.
        """
        with Training(self, (X, y, sample_weight)) as training:
            X = check_samples(self, X, training.n_threads, reset=True)
            fitter = Fitter(self._kind, training, X, y, check_weights(sample_weight, X.shape[0]))
            self.__dict__.update(fit_local(fitter))
            if len(fitter.classes):
                self.__dict__.update(classes_=fitter.classes, class_weight_=fitter.class_factors)
        return self

    def _prepared(self, X: Data) -> tuple[Decision, Matrix, int]:
        if "_tree" not in vars(self):
            check_is_fitted(self, "_tree")
        n_classes, n_threads = len(vars(self).get("classes_", ())), thread_count(self.n_jobs)
        decision = LocalDecision(Tree(*self._tree), self.estimators_, n_classes)
        return decision, check_samples(self, X, n_threads), n_threads

    def apply(self, X: Data) -> Array:
        """For X (n_samples, n_features), each row's cell (n_samples,): a place in `estimators_`."""
        X = self._prepared(X)[1]
        cells = np.empty(X.shape[0], np.intp)
        for cell, rows in Tree(*self._tree).groups(X):
            cells[rows] = cell
        return cells

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_tree" in state:
            Tree(*self._tree).check(len(self.estimators_))


class LocalSVC(OneAgainstOne, LocalMachine):
    """An `SVC` for each of many overlapping cells, for data too large for a single one.

    The cells come from a tree of k-means splits, and a row is classified by the machine of the
    cell that it falls in. At a given `cell_size` the time grows linearly with the rows. In
    `decision_function`, a class that a cell lacks loses there by 3 to each class that it has.

    {parameters}

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
        Classes whose rows all have weight zero are left out.
    estimators_ : list of SVC or int
        Each cell's machine, whose labels are places in `classes_`. A cell of one class has just
        that place. Cells that `max_time` cut short share a machine for a sample of all the rows.
    probA_, probB_ : ndarray of shape (n_pairs,)
        With `probability`, the slope and the offset of each pair's sigmoid, for all the cells.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.svm import LocalSVC
    >>> X = np.random.default_rng(0).uniform(0, 8, (5000, 2))
    >>> model = LocalSVC(C=10, gamma=2, cell_size=1000).fit(X, X.astype(int).sum(axis=1) % 2)
    >>> model.predict([[0.5, 0.5], [6.5, 3.5]]).tolist()
    [0, 1]
    """

    _kind = SVC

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
        cell_size: int | Literal["auto"] = "auto",
    ) -> None:
        self._keep_parameters(locals())


class LocalSVR(RegressorMixin, LocalMachine):
    """An `SVR` for each of many overlapping cells, for data too large for a single one.

    The cells are those of `LocalSVC`. The prediction may step slightly at their borders.

    {parameters}

    Attributes
    ----------
    estimators_ : list of SVR
        Each cell's machine. Cells that `max_time` cut short share a machine for a sample of all
        the rows.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.svm import LocalSVR
    >>> X = np.linspace(0, 100, 5000)[:, None]
    >>> model = LocalSVR(gamma=1, epsilon=0.01, cell_size=1000).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.57], [99.0]]).round(1)
    array([ 1., -1.])
    """

    _kind = SVR

    C: float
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
        cell_size: int | Literal["auto"] = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Data) -> Array:
        """For X (n_samples, n_features), the predicted values (n_samples,)."""
        decision, X, n_threads = self._prepared(X)
        return decision.values(X, n_threads)[:, 0]
