"""Finds a hard margin by the quickest sound route, or says why there is none."""

from itertools import chain

import numpy as np

from fastml import _core
from fastml._statistics import column_mean_and_variance, columns_divided
from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml.svm._duals import Duals, classification
from fastml.svm._hard_solver import HardMarginSolver
from fastml.svm._kernels import LINEAR, Form
from fastml.svm._separation import NotSeparableError, Overlap
from fastml.svm._smo import SmoSolver

#: Stands for no bound at all, where arithmetic on infinity would give NaN.
UNBOUNDED = 1e150
# The active set costs the cube of the support vectors, of which a kernel may have thousands. SMO
# gets there sooner if the problem is well conditioned, and is given this many iterations a row.
_MANY_ROWS = 1500
_SMO_ITERATIONS = 30


def is_separable_when_scaled(
    training: Training, X: Matrix, dual: Duals, intercept_scaling: float | None
) -> bool:
    """Scaling the columns does not change whether there is a margin, but makes it easier to see."""
    means, variances = column_mean_and_variance(X, None, training.n_threads)
    sizes = np.sqrt(variances + (means**2 if intercept_scaling == 0 else 0))
    scaled = columns_divided(X, np.where(sizes > 0, sizes, 1))
    solver = HardMarginSolver(training, LINEAR, scaled, 0 if intercept_scaling == 0 else None, -1)
    try:
        solver.solve(classification(dual.rows, -dual.linear, dual.upper - dual.lower, 0.5))
    except Overlap:
        return False
    return True


def is_convincing(X: Matrix, overlap: Overlap, signs: Array) -> bool:
    """Whether the two points agree in every column, to the digits of that column's own spread."""
    rows = X[overlap.rows]
    means, variances = column_mean_and_variance(rows, overlap.weights, 1)
    difference = _core.combine_rows(rows, overlap.weights * signs, 1)
    return bool((np.abs(difference) <= 1e-9 * np.sqrt(variances) + 1e-14 * np.abs(means)).all())


class ProvingSolver:
    """Solves a machine's hard-margin duals, or raises the proof that one has no solution."""

    def __init__(
        self,
        training: Training,
        X: Matrix,
        classes: Array,
        form: Form = LINEAR,
        *,
        intercept_scaling: float | None = None,
        max_iter: int = -1,
        cache_size: float = 200,
    ) -> None:
        self.training, self.X, self.classes = training, X, classes
        self.intercept_scaling, self.cache_size = intercept_scaling, cache_size
        self.exact = HardMarginSolver(training, form, X, intercept_scaling, max_iter)

    def solve(self, *versions: Duals) -> None:
        for duals in versions if self.exact.is_linear else ():
            duals.weights = np.zeros((len(duals), self.X.shape[1]))
        for dual in chain(*versions):
            if self._solved_by_smo(dual):
                continue
            try:
                self.exact.solve(dual)
            except Overlap as overlap:
                raise self._error(dual, overlap) from None

    def _solved_by_smo(self, dual: Duals) -> bool:
        is_suitable = (
            not self.exact.is_linear and self.intercept_scaling is None and self.exact.max_iter < 0
        )
        if not is_suitable or len(dual.rows) < _MANY_ROWS:
            return False
        start = dual.beta.copy()
        solver = SmoSolver(
            self.training,
            self.exact.form,
            self.X,
            dual.rows,
            precision="float64",
            shrinking=True,
            cache_size=self.cache_size,
            max_iter=_SMO_ITERATIONS * len(dual.rows),
        )
        solver.attempt(dual)
        smallest_margin = (-dual.linear * (dual.scores + dual.intercept))[
            dual.upper > dual.lower
        ].min()
        dual.duality_gap[0] = abs(1 - smallest_margin**2)
        if dual.status[0] in ("converged", "interrupted"):
            return True
        dual.beta[:] = start
        return False

    def _error(self, dual: Duals, overlap: Overlap) -> ValueError:
        weights, signs = np.zeros((2, self.X.shape[0]))
        weights[overlap.rows], signs[dual.rows] = overlap.weights, -dual.linear
        classes = self.classes if dual.classes is None else self.classes[dual.classes[0]]
        names = " and ".join(map(repr, classes.tolist()))
        if (
            self.exact.is_linear
            and not is_convincing(self.X, overlap, signs[overlap.rows])
            and is_separable_when_scaled(self.training, self.X, dual, self.intercept_scaling)
        ):
            return ValueError(
                f"The classes {names} are separable, but by a margin too narrow for float64 beside "
                "the size of the largest columns. Standardise X first."
            )
        return NotSeparableError(
            f"The classes {names} are not separable: their convex hulls meet, at the point that "
            "this error's `weights` give. Use SVC with a finite C, or another kernel.",
            weights,
            classes,
        )
