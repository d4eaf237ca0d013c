"""Solves hard-margin duals over one set of rows."""

from functools import cached_property

import numpy as np

from fastml import _core
from fastml._statistics import column_medians, sample_rows, shifted
from fastml._threads import single_threaded_blas
from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml.svm._duals import Duals
from fastml.svm._expansion import Expansion
from fastml.svm._feature_weights import LinearExpansion, keep_weights
from fastml.svm._kernels import LINEAR, Form, Frame
from fastml.svm._separation import ActiveSet, Overlap

_REFINEMENTS = 4
# The active set has cycled, through rounding, if it takes this many steps for each row.
_STEPS_PER_ROW = 50


class HardMarginSolver:
    """`intercept_scaling` is None for a free intercept, and 0 for none."""

    def __init__(
        self,
        training: Training,
        form: Form,
        X: Matrix,
        intercept_scaling: float | None,
        max_iter: int,
    ) -> None:
        self.training, self.form, self.max_iter = training, form, max_iter
        self.has_free_intercept = intercept_scaling is None
        self.constant = (intercept_scaling or 0.0) ** 2
        self.is_linear = form == LINEAR
        self.shift = np.zeros(X.shape[1])
        if self.is_linear and self.has_free_intercept:
            # An offset beyond the columns' spread would use up the digits of the kernel's values.
            sample = sample_rows(X)
            medians = column_medians(sample)
            spread = _core.squared_row_norms(shifted(sample, medians), 1).mean()
            if _core.squared_row_norms(medians[None], 1)[0] > spread:
                self.shift, X = medians, shifted(X, medians)
        self.X = X

    @cached_property
    def points(self) -> _core.Points:
        return Frame(self.form, self.X).points(self.X, self.training.n_threads, may_quantise=False)

    def solve(self, dual: Duals) -> None:
        """Solves one problem, or raises Overlap with rows of X."""
        with single_threaded_blas():
            try:
                self._solve(dual)
            except Overlap as overlap:
                raise Overlap(dual.rows[overlap.rows], overlap.weights) from None

    def _solve(self, dual: Duals) -> None:
        signs, counts = -dual.linear, dual.upper > dual.lower
        active = ActiveSet(signs, self.has_free_intercept)
        max_steps = self.max_iter if self.max_iter >= 0 else 1000 + _STEPS_PER_ROW * len(signs)

        def kernel_matrix(first: Array, second: Array) -> Array:
            rows, columns = dual.rows[first], dual.rows[second]
            return self.points.kernel_matrix(rows, columns, self.training.n_threads) + self.constant

        outputs, weights = np.zeros(len(signs)), np.zeros(self.X.shape[1])
        newcomers = np.union1d(np.flatnonzero(dual.beta), active.newcomers(1.0 * counts, 0))
        while len(newcomers) and self.training.has_time():
            n_steps = active.n_steps
            active.bring_in(newcomers, kernel_matrix)
            active.settle(self.training, dual.tol[0] / 100, max_steps)
            if self.is_linear:
                weights = self._refined_weights(dual.rows, active)
            if self.training.timed_out:
                break
            outputs = self._outputs(dual.rows, active, weights)
            newcomers = active.newcomers((1 - signs * outputs) * counts, dual.tol[0] / 100)
            self.training.report(active.n_steps - n_steps, violators=len(newcomers))
            if active.n_steps == n_steps or active.n_steps >= max_steps:
                break
        self._keep(dual, active, outputs, weights, counts)

    def _intercept(self, active: ActiveSet) -> Array:
        return np.array([active.intercept + self.constant * active.coef.sum()])

    def _refined_weights(self, rows: Array, active: ActiveSet) -> Array:
        """Correcting the weights themselves wins back the digits that the kernel's values lose."""
        vectors, signs = self.X[rows[active.support]], active.signs[active.support]
        weights = _core.combine_rows(vectors, active.coef, 1)
        for _ in range(_REFINEMENTS):
            scores = _core.linear_scores(vectors, weights[None], self._intercept(active), 1)
            change, intercept_change = active.solve(signs - scores[:, 0], -active.coef.sum())
            weights += _core.combine_rows(vectors, change, 1)
            active.coef += change
            active.intercept += intercept_change
        return weights

    def _outputs(self, rows: Array, active: ActiveSet, weights: Array) -> Array:
        model: LinearExpansion | Expansion
        if self.is_linear:
            model = LinearExpansion(weights[None], self._intercept(active), 2)
        else:
            support = rows[active.support]
            vectors, places = np.empty((0, self.X.shape[1])), support
            if self.form.metric != "lookup":
                vectors, places = self.X[support], np.arange(len(support))
            sizes, coef = np.array([len(support)]), active.coef[None]
            model = Expansion(self.form, vectors, places, sizes, coef, self._intercept(active))
        # Copying rows out costs more than scoring them, unless they are few.
        if 4 * len(rows) < self.X.shape[0]:
            return model.values(self.X[rows], self.training.n_threads)[:, 0]
        return model.values(self.X, self.training.n_threads)[rows, 0]

    def _keep(
        self, dual: Duals, active: ActiveSet, outputs: Array, weights: Array, counts: Array
    ) -> None:
        dual.beta[:] = 0
        dual.beta[active.support] = active.coef
        dual.intercept[:] = self._intercept(active) - (weights * self.shift).sum()
        if self.is_linear:
            keep_weights(self.X, dual, 0, weights)
        dual.known[:], dual.scores[:] = dual.beta, outputs - dual.intercept
        dual.n_iter[0], dual.squared_norm[0] = active.n_steps, np.abs(active.coef).sum()
        smallest_margin = (active.signs * outputs)[counts].min()
        dual.violation[0] = abs(1 - smallest_margin)
        dual.objective[:] = -dual.squared_norm / 2
        dual.duality_gap[0] = abs(1 - smallest_margin**2) if smallest_margin > 0 else 1.0
        dual.status[0] = "converged" if dual.violation <= dual.tol else "stalled"
        if dual.status[0] != "converged":
            cause = "the margin is too narrow for float64 beside the data's size. Scale X."
            if 0 <= self.max_iter <= active.n_steps:
                cause = f"raise max_iter={self.max_iter}."
            self.training.complain(
                f"stopped with a KKT violation of {dual.violation[0]:.2g}, "
                f"above tol={dual.tol[0]:g}: {cause}"
            )
