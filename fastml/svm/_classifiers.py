"""The soft-margin kernel classifiers."""

from typing import Any

import numpy as np

from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml.svm import _duals
from fastml.svm._duals import Dual
from fastml.svm._linear_kernel import LinearDualSolver
from fastml.svm._one_vs_one import OneVsOneMachine
from fastml.svm._pairs import Pair

# Scores cannot be told apart more finely than this share of their largest possible size.
_RESOLUTION = 1e-13


class SVC(OneVsOneMachine):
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
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
        precision: str = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _solver(self, training: Training, X: Matrix, rows: Array) -> Any:
        if self.kernel == "linear" and not self._is_hard():
            return LinearDualSolver(training, X, None, self.max_iter)
        return super()._solver(training, X, rows)


class NuSVC(OneVsOneMachine):
    """The support vector classifier with `nu`, a share of the rows, in place of C.

    Its attributes are those of `SVC`, for the C that gives the same machine.

    {parameters}
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
        precision: str = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _solve_pairs(
        self, solver: Any, pairs: list[Pair], bounds: Array, earlier: Array | None
    ) -> list[Dual]:
        bounds = bounds / bounds.max()  # only the weights' ratios matter
        duals = [
            _duals.nu_classification(pair.rows, pair.signs(), bounds[pair.rows], self.nu, self.tol)
            for pair in pairs
        ]
        if earlier is not None:
            for pair, dual in zip(pairs, duals):
                coef = pair.read(earlier)
                if coef.any():
                    dual.start_each_sign_from(coef * (np.abs(dual.beta).sum() / np.abs(coef).sum()))
        unfinished = duals
        while unfinished:
            earlier_iterations = [dual.n_iter for dual in unfinished]
            solver.solve(unfinished, by_sign=True)
            for dual, n_iter in zip(unfinished, earlier_iterations):
                dual.n_iter += n_iter
            unfinished = [dual for dual in unfinished if self._tighten(dual, solver.kernel_bound)]
        for pair, dual in zip(pairs, duals):
            self._rescale(dual, pair.signs())
        return duals

    def _tighten(self, dual: Dual, kernel_bound: float) -> bool:
        """The scores are divided by the margin in the end, so a narrow one needs more digits."""
        wanted = self.tol * _half_width(dual)
        if dual.status != "converged" or dual.violation <= wanted:
            return False
        wanted = max(wanted, _RESOLUTION * kernel_bound * np.abs(dual.beta).sum())
        dual.tol = max(wanted, dual.violation / 1000) / 2
        return dual.violation > wanted

    def _rescale(self, dual: Dual, signs: Array) -> None:
        """Turns the solution into that of SVC, whose free support vectors score 1 and -1."""
        half_width = _half_width(dual)
        if not half_width > dual.violation and dual.status == "converged":
            raise ValueError(
                f"nu={self.nu} leaves no margin between two of the classes: it is below the share "
                "of their rows that overlap. Raise nu."
            )
        factor = 1 / half_width if half_width > 0 else 1.0
        for name in ("beta", "lower", "upper", "known", "scores", "noise", "intercept"):
            setattr(dual, name, getattr(dual, name) * factor)
        dual.squared_norm *= factor**2
        dual.linear, dual.tol = -signs, self.tol
        gap = dual.duality_gap * dual.objective * factor**2
        dual.objective = dual.objective * factor**2 - np.abs(dual.beta).sum()
        dual.duality_gap = gap / abs(dual.objective)


def _half_width(dual: Dual) -> float:
    return (dual.levels[0] - dual.levels[1]) / 2
