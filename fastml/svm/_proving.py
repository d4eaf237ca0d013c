"""Finds a hard margin by the quickest sound route, or says why there is none."""

from functools import cached_property

import numpy as np

from fastml import _core
from fastml._statistics import column_mean_and_variance, columns_divided, dense
from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml.svm._duals import Duals, classification
from fastml.svm._feature_weights import combined_rows, keep_weights
from fastml.svm._hard_solver import HardMarginSolver
from fastml.svm._kernels import LINEAR, Form
from fastml.svm._separation import NotSeparableError, Overlap
from fastml.svm._smo import SmoSolver

#: Stands for no bound at all, where arithmetic on infinity would give NaN.
UNBOUNDED = 1e150
# The active set costs the cube of the support vectors, and Python for each. SMO gets there sooner
# if the problem is well conditioned, unless it is linear and has many more rows than columns.
_FEW_ROWS = 2000
_ROWS_PER_COLUMN = 10
# SMO aims at this share of the tolerance, and at least at this violation, to rival the active set.
_TIGHTENING, _NEAR_EXACT = 0.01, 1e-8
# SMO labours in vain on classes that overlap, so it gets only this many rows at a time.
_ROWS_PER_TRIAL = 4096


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

    @cached_property
    def _smo(self) -> SmoSolver:
        return SmoSolver(self.training, self.exact.form, self.exact.X, cache_size=self.cache_size)

    def solve(self, *versions: Duals) -> None:
        for duals in versions:
            size = max(2, _ROWS_PER_TRIAL // duals.most_rows())
            for first in range(0, len(duals), size):
                self._solve_few(duals.view(first, min(first + size, len(duals))))
                if self.training.timed_out:
                    return

    def _solve_few(self, duals: Duals) -> None:
        for index in self._solve_easy(duals) if self._suits_smo(duals) else range(len(duals)):
            try:
                self.exact.solve(duals.single(index))
            except Overlap as overlap:
                raise self._error(duals.single(index), overlap) from None
            if self.training.timed_out:
                return

    def _suits_smo(self, duals: Duals) -> bool:
        is_tall = duals.most_rows() > max(_FEW_ROWS, _ROWS_PER_COLUMN * self.X.shape[1])
        is_plain = self.intercept_scaling is None and self.exact.max_iter < 0
        return is_plain and not (self.exact.is_linear and is_tall)

    def _solve_easy(self, duals: Duals) -> Array:
        """Returns the numbers of the problems that are left."""
        left = self._smo.attempt(duals, min(_TIGHTENING * duals.tol[0], _NEAR_EXACT))
        margins = -duals.linear * (duals.scores + duals.spread(duals.intercept))
        margins[duals.upper == duals.lower] = np.inf
        with np.errstate(over="ignore"):
            duals.duality_gap[:] = np.abs(1 - np.minimum.reduceat(margins, duals.starts[:-1]) ** 2)
        if self.exact.shift.any():
            weights, offsets = combined_rows(self.exact.X, duals), np.empty(len(duals))
            for index in range(len(duals)):
                own = dense(weights[index : index + 1])[0]
                keep_weights(self.X, duals, index, own)
                offsets[index] = (own * self.exact.shift).sum()
            duals.intercept -= offsets
            duals.scores += duals.spread(offsets)
        return left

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
