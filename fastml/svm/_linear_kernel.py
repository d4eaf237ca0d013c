"""Puts the linear solvers behind the kernel machines, for the linear kernel."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import sparse

from fastml import _core
from fastml._linear import linear_scores
from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml._validation import plain_array
from fastml.svm._duals import Duals
from fastml.svm._kernels import LINEAR
from fastml.svm._primal import Objective, PrimalSolver, Problem
from fastml.svm._smo import SmoSolver

# Up to here, Python for each problem costs more than the solving.
_FEW_ROWS = 120
# SMO aims at this share of the tolerance, so that the duality gap is mostly within it too.
_TIGHTENING = 0.1
# Posing this many takes about as long as one slice of time.
_PROBLEMS_PER_CALL = 256


def feature_weights(X: Matrix, duals: Duals) -> Array:
    """The weights (n_problems, n_features) that the coefficients stand for."""
    return combined_rows(X, duals) if duals.weights is None else duals.weights


def combined_rows(X: Matrix, duals: Duals) -> Array:
    if len(duals) == 1:
        used = np.flatnonzero(coef := duals.coef())
        return _core.combine_rows(X[duals.rows[used]], coef[used], 1)[None]
    return dense(
        sparse.csr_array((duals.beta, duals.rows, duals.starts), (len(duals), X.shape[0])) @ X
    )


class LinearDualSolver:
    """Solves duals of classification (`epsilon` None) or regression, as SmoSolver does."""

    def __init__(self, training: Training, X: Matrix, epsilon: float | None, max_iter: int) -> None:
        self.training, self.X = training, X
        self.objective = Objective(classifies=epsilon is None, epsilon=epsilon or 0.0)
        self.max_iter = max_iter

    @cached_property
    def _primal(self) -> PrimalSolver:
        max_iter = 2**62 if self.max_iter < 0 else self.max_iter
        return PrimalSolver(
            self.training, self.X, self.objective, max_iter=max_iter, stops_on_kkt=True
        )

    @cached_property
    def _smo(self) -> SmoSolver:
        return SmoSolver(self.training, LINEAR, self.X)

    def solve(self, *versions: Duals) -> None:
        left = (duals.single(index) for duals in versions for index in self._solve_small(duals))
        while singles := list(islice(left, _PROBLEMS_PER_CALL)):
            problems = list(map(self._problem, singles))
            self._primal.solve(problems)
            for dual, problem in zip(singles, problems):
                _keep(dual, problem)
            if self.training.timed_out:
                return

    def _solve_small(self, duals: Duals) -> Iterable[int]:
        """Gives small problems to SMO, which takes them all in one call. Returns those left."""
        if duals.most_rows() > _FEW_ROWS or self.max_iter >= 0 or len(duals) == 1:
            duals.weights = np.zeros((len(duals), self.X.shape[1]))
            return range(len(duals))
        left = self._smo.attempt(duals, _TIGHTENING * duals.tol[0])
        duals.weights = combined_rows(self.X, duals)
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


def _keep(dual: Duals, problem: Problem) -> None:
    coef, weights = problem.costs * problem.multipliers, problem.weights[:-1]
    dual.beta[:] = np.resize(coef, len(dual.beta)).clip(dual.lower, dual.upper)
    np.asarray(dual.weights)[0], dual.intercept[0] = weights, problem.weights[-1]
    dual.squared_norm[0] = np.square(weights).sum()
    dual.known[:], dual.scores[:] = coef, problem.scores - dual.intercept
    dual.status[0], dual.n_iter[0] = problem.status, problem.n_iter
    dual.violation[0], dual.duality_gap[0] = problem.distance, problem.duality_gap
    dual.objective[0] = problem.objective * (problem.duality_gap - 1)


class LinearExpansion:
    """Evaluates a machine from its weights, as Expansion does from its support vectors."""

    def __init__(self, coef: Array, intercepts: Array, n_classes: int) -> None:
        self.coef = plain_array(coef, np.float64)
        self.intercepts = plain_array(intercepts, np.float64)
        self.n_classes = n_classes

    def values(
        self, X: Matrix, n_threads: int, then: Callable[[Array], Array] = lambda values: values
    ) -> Array:
        return linear_scores(X, self.coef, self.intercepts, n_threads, then)

    def labels(self, X: Matrix, n_threads: int) -> Array:
        return self.values(X, n_threads, lambda values: _core.vote(values, self.n_classes)[1])
