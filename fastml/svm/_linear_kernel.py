"""Puts the linear solvers behind the kernel machines, for the linear kernel."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Matrix
from fastml.svm._duals import Duals
from fastml.svm._feature_weights import keep_weights
from fastml.svm._kernels import LINEAR, Frame
from fastml.svm._primal import Objective, PrimalSolver, Problem
from fastml.svm._smo import SmoSolver

# Up to here, Python for each problem costs more than the solving.
_FEW_ROWS = 120
# SMO also suits rows that are long beside their number: the linear solvers work among the columns.
_ROWS_PER_COLUMN, _MIN_COLUMNS, _MAX_LONG_ROWS = 3, 50, 4096
# From this length on a brief trial pays, since classes far apart need few support vectors.
_BRIEF_COLUMNS, _BRIEF_ITERATIONS = 200, 600
# SMO aims at this share of the tolerance, so that the duality gap is mostly within it too.
_TIGHTENING, _MAX_TIGHTENINGS = 0.1, 3
# Posing this many takes about as long as one slice of time.
_PROBLEMS_PER_CALL = 256


class LinearDualSolver:
    """Solves duals of classification (`epsilon` None) or regression, as SmoSolver does."""

    def __init__(
        self, training: Training, X: Matrix, epsilon: float | None, max_iter: int, cache_size: float
    ) -> None:
        self.training, self.X = training, X
        self.objective = Objective(classifies=epsilon is None, epsilon=epsilon or 0.0)
        self.max_iter, self.cache_size = max_iter, cache_size

    @cached_property
    def _primal(self) -> PrimalSolver:
        max_iter = 2**62 if self.max_iter < 0 else self.max_iter
        return PrimalSolver(
            self.training, self.X, self.objective, max_iter=max_iter, stops_on_kkt=True
        )

    @cached_property
    def _smo(self) -> SmoSolver:
        return SmoSolver(self.training, LINEAR, self.X, cache_size=self.cache_size)

    @cached_property
    def _row_size(self) -> float:
        return Frame(LINEAR, self.X).row_size(self.X)

    def solve(self, *versions: Duals) -> None:
        left = (duals.single(index) for duals in versions for index in self._solve_easy(duals))
        while singles := list(islice(left, _PROBLEMS_PER_CALL)):
            problems = list(map(self._problem, singles))
            self._primal.solve(problems)
            for dual, problem in zip(singles, problems):
                _keep(self.X, dual, problem)
            if self.training.timed_out:
                return

    def _smo_limit(self, duals: Duals) -> float:
        """The most iterations that SMO gets for each problem, if it does not give up sooner."""
        n_rows = duals.most_rows()
        if self.max_iter >= 0 or n_rows > _MAX_LONG_ROWS:
            return 0
        if n_rows <= _FEW_ROWS and len(duals) > 1:
            return np.inf
        if self.X.shape[1] < _MIN_COLUMNS or self._row_size < _MIN_COLUMNS:
            return 0
        if n_rows <= _ROWS_PER_COLUMN * self._row_size:
            return np.inf
        return _BRIEF_ITERATIONS * (self.objective.classifies and self._row_size >= _BRIEF_COLUMNS)

    def _solve_easy(self, duals: Duals) -> Iterable[int]:
        """Lets SMO try the problems that suit it, all in one call. Returns those left."""
        if not (limit := self._smo_limit(duals)):
            return range(len(duals))
        left = self._smo.attempt(duals, _TIGHTENING * duals.tol, None, limit)
        for _ in range(_MAX_TIGHTENINGS):
            # The gap is relative to the objective, so a small objective needs more digits.
            is_loose = (duals.duality_gap > duals.tol) & (duals.status == "converged")
            is_loose[left] = False
            if not is_loose.any():
                break
            aims = _TIGHTENING * duals.violation * duals.tol / np.fmax(duals.duality_gap, duals.tol)
            loose = is_loose.nonzero()[0].astype(np.int32)
            left = np.union1d(left, self._smo.attempt(duals, aims, loose, limit))
        return np.union1d(left, np.flatnonzero(duals.duality_gap > duals.tol))

    def _problem(self, dual: Duals) -> Problem:
        n_rows = len(dual.rows)
        costs = (dual.upper - dual.lower)[:n_rows]
        targets = self.objective.epsilon - dual.linear[:n_rows]
        multipliers = np.divide(dual.coef(), costs, out=np.zeros(n_rows), where=costs > 0)
        weights = np.zeros(self.X.shape[1] + 1)
        if multipliers.any():
            support = self.X[dual.rows[multipliers != 0]]
            signs = multipliers[multipliers != 0]
            weights[:-1] = _core.combine_rows(support, dual.coef()[multipliers != 0], 1)
            errors = (
                targets[multipliers != 0]
                - _core.linear_scores(support, weights[None, :-1], np.zeros(1), 1)[:, 0]
            )
            errors -= self.objective.epsilon * np.sign(signs)
            is_free = np.abs(signs) < 1
            weights[-1] = np.median(errors[is_free] if is_free.any() else errors)
        return Problem(
            dual.rows, targets, costs, weights, multipliers, dual.tol[0], np.zeros(n_rows)
        )


def _keep(X: Matrix, dual: Duals, problem: Problem) -> None:
    coef, weights = problem.costs * problem.multipliers, problem.weights[:-1]
    dual.beta[:] = np.resize(coef, len(dual.beta)).clip(dual.lower, dual.upper)
    keep_weights(X, dual, 0, weights)
    dual.intercept[0] = problem.weights[-1]
    dual.squared_norm[0] = np.square(weights).sum()
    dual.known[:], dual.scores[:] = coef, problem.scores - dual.intercept
    dual.status[0], dual.n_iter[0] = problem.status, problem.n_iter
    dual.violation[0], dual.duality_gap[0] = problem.distance, problem.duality_gap
    dual.objective[0] = problem.objective * (problem.duality_gap - 1)
