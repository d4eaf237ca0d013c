"""The soft-margin kernel classifiers."""

from typing import Any

import numpy as np

from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml.svm import _duals
from fastml.svm._duals import Duals
from fastml.svm._linear_kernel import LinearDualSolver
from fastml.svm._one_vs_one import OneVsOneMachine
from fastml.svm._pairs import Pairs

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
            return LinearDualSolver(training, X, None, self.max_iter, self.cache_size)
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
        self, solver: Any, pairs: Pairs, bounds: Array, earlier: Array | None
    ) -> Duals:
        weights = bounds[pairs.rows] / bounds.max()  # only their ratios matter
        duals = _duals.nu_classification(
            pairs.rows, pairs.signs, weights, self.nu, self.tol, pairs.starts
        )
        if earlier is not None:
            coef, totals = earlier[pairs.lines, pairs.rows], duals.sums(np.abs(duals.beta))
            sizes = duals.sums(np.abs(coef))
            coef *= duals.spread(totals / np.where(sizes > 0, sizes, 1))
            duals.start_each_sign_from(coef, totals / 2)
        solver.solve(duals, by_sign=True)
        resolution = _RESOLUTION * solver.kernel_bound * duals.sums(np.abs(duals.beta))
        while len(unfinished := self._tighten(duals, resolution)):
            solver.solve(duals, by_sign=True, chosen=unfinished)
        is_flat = duals.half_width <= np.maximum(duals.violation, resolution)
        if "converged" in duals.status[is_flat].tolist():
            raise ValueError(
                f"nu={self.nu} leaves no margin between two of the classes: it is below the share "
                "of their rows that overlap. Raise nu."
            )
        is_blurred = (duals.status == "converged") & (
            np.maximum(duals.violation, resolution / 1000) > self.tol * duals.half_width
        )
        if is_blurred.any():
            duals.status[is_blurred] = "stalled"
            solver.training.complain(
                f"found a margin too narrow for float64 to resolve to tol={self.tol:g}. Raise nu."
            )
        self._rescale(duals, pairs.signs)
        return duals

    def _tighten(self, duals: Duals, resolution: Array) -> Array:
        """The scores are divided by the margin in the end, so a narrow one needs more digits.

        Returns the problems that do.
        """
        wanted = np.maximum(self.tol * duals.half_width, resolution)
        chosen = ((duals.status == "converged") & (duals.violation > wanted)).nonzero()[0]
        duals.tol[chosen] = np.maximum(wanted, duals.violation / 1000)[chosen] / 2
        return chosen.astype(np.int32)

    def _rescale(self, duals: Duals, signs: Array) -> None:
        """Turns the solutions into those of SVC, whose free support vectors score 1 and -1."""
        factors = 1 / np.where(duals.half_width > 0, duals.half_width, 1)
        each = duals.spread(factors)
        for values in (duals.beta, duals.lower, duals.upper, duals.known, duals.scores):
            values *= each
        duals.noise *= factors
        duals.intercept *= factors
        duals.squared_norm *= factors**2
        duals.linear, duals.tol[:] = -signs, self.tol
        quadratic = duals.objective * factors**2
        duals.objective = quadratic - duals.sums(np.abs(duals.beta))
        duals.duality_gap *= quadratic / np.abs(duals.objective)
