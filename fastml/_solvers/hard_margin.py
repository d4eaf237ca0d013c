"""Finds a hard margin, or a point that lies in both classes' convex hulls."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import nnls

from fastml import _core
from fastml._budget import Budget
from fastml._solvers.active_set import ActiveSet, Overlap
from fastml._solvers.kernels import LINEAR
from fastml._solvers.problems import Problems, Solutions, Solver, Status, in_batches, measured
from fastml._solvers.rows import Rows
from fastml._solvers.starts import cold_start
from fastml._statistics import column_mean_and_variance, columns_divided, dense
from fastml._threads import single_threaded_blas
from fastml._typing import Array

#: A hard margin's cost. It stands for no bound at all, where infinity would give NaN.
UNBOUNDED = 1e150
_REFINEMENTS = 4
# A penalty that proves too small grows by this factor, at most this many times.
_COST_GROWTH, _COST_STEPS = 1e4, 7
# The search for a point in both hulls cannot be interrupted, so it takes at most this many values.
_MAX_PROOF_VALUES = 300_000
# The active set has cycled, through rounding, if it takes this many steps for each row.
_STEPS_PER_ROW = 50


def _refined_weights(rows: Rows, support: Array, active: ActiveSet, constant: float) -> Array:
    """Correcting the weights themselves wins back the digits that the kernel's values lose."""
    vectors, signs = rows.X[support], active.signs[active.support]
    weights = _core.combine_rows(vectors, active.coef, 1)
    for _ in range(_REFINEMENTS):
        intercept = np.array([active.intercept + constant * active.coef.sum()])
        scores = _core.linear_scores(vectors, weights[None], intercept, 1)
        change, intercept_change = active.solve(signs - scores[:, 0], -active.coef.sum())
        weights += _core.combine_rows(vectors, change, 1)
        active.coef += change
        active.intercept += intercept_change
    return weights


def _is_convincing(rows: Rows, support: Array, coef: Array) -> bool:
    """Whether two hulls' points agree in every column, to the digits of that column's spread."""
    means, variances = column_mean_and_variance(rows.X[support], np.abs(coef), 1)
    difference = _core.combine_rows(rows.X[support], coef, 1)
    return bool((np.abs(difference) <= 1e-9 * np.sqrt(variances) + 1e-14 * np.abs(means)).all())


def _proves_overlap(rows: Rows, problem: Problems, proof: Array) -> bool:
    """For signed weights of the problem's rows, whose sizes sum to 2."""
    used = np.flatnonzero(proof)
    is_balanced = problem.objective.intercept_scaling == 0 or abs(proof.sum()) <= 1e-9
    return is_balanced and _is_convincing(rows, problem.listed_rows[used], proof[used])


def _common_point(rows: Rows, problem: Problems, support: Array) -> Array | None:
    """Signed weights that give a point in both hulls, if there is one. Of many rows, it tries only
    the `support`.

    Least squares on the rows themselves keeps the digits that their kernel values lose.
    """
    if len(problem.targets) * rows.X.shape[1] <= _MAX_PROOF_VALUES:
        support = np.flatnonzero(problem.costs)
    if not 0 < len(support) * rows.X.shape[1] <= _MAX_PROOF_VALUES:
        return None
    numbers, signs = problem.listed_rows[support], problem.targets[support]
    has_intercept = problem.objective.intercept_scaling != 0
    X = dense(rows.X[numbers]).astype(np.float64)
    X = np.column_stack([X - X.mean(0), np.ones(len(X))]) if has_intercept else X
    sizes = np.abs(X).max(0)
    # The weights sum to 2, and their signed sum of each column is 0.
    system = np.vstack([(signs[:, None] * X / np.where(sizes, sizes, 1)).T, np.ones(len(X))])
    try:
        weights = nnls(system, np.append(np.zeros(X.shape[1]), 2))[0]
    except RuntimeError:  # it has cycled
        return None
    proof = np.zeros(len(problem.targets))
    proof[support] = signs * 2 * weights / weights.sum()
    return proof if _proves_overlap(rows, problem, proof) else None


@dataclass(frozen=True)
class ActiveSetSolver:
    max_iter: int

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        def solve_one(problem: Problems, start: Solutions) -> Solutions:
            try:
                return self._separate(rows, problem, start, budget)
            except Overlap as overlap:
                coef = np.zeros(len(problem.targets))
                coef[overlap.rows] = overlap.weights * problem.targets[overlap.rows]
                # Linear classes may only seem to overlap, beside the largest values.
                if rows.is_linear and not _is_convincing(
                    rows, problem.listed_rows[overlap.rows], coef[overlap.rows]
                ):
                    return start.with_status(Status.STALLED)
                return start._replace(coef=coef).with_status(Status.INFEASIBLE)

        with single_threaded_blas():
            return in_batches(solve_one, 1, problems, start, budget)

    def _separate(
        self, rows: Rows, problem: Problems, start: Solutions, budget: Budget
    ) -> Solutions:
        signs, counts, numbers = problem.targets, problem.costs > 0, problem.listed_rows
        scaling, tol = problem.objective.intercept_scaling, problem.tol / 100
        active, constant = ActiveSet(signs, scaling is None), (scaling or 0.0) ** 2
        max_steps = min(self.max_iter, 1000 + _STEPS_PER_ROW * len(signs))

        def kernel_matrix(first: Array, second: Array) -> Array:
            return (
                rows.points.kernel_matrix(numbers[first], numbers[second], budget.n_threads)
                + constant
            )

        scores, weights, intercept = np.zeros(len(signs)), dense(rows.zero_weights(1))[0], 0.0
        newcomers = np.union1d(np.flatnonzero(start.coef), active.newcomers(1.0 * counts, 0))
        while len(newcomers) and budget.has_time():
            n_steps = active.n_steps
            active.bring_in(newcomers, kernel_matrix)
            active.settle(budget, tol, max_steps)
            if rows.is_linear:
                weights = _refined_weights(rows, numbers[active.support], active, constant)
            intercept = active.intercept + constant * active.coef.sum()
            if budget.timed_out:
                break
            if rows.is_linear:
                scores = rows.linear_scores(numbers, weights)
            else:
                scores = rows.scores(numbers, numbers[active.support], active.coef)
            newcomers = active.newcomers((1 - signs * (scores + intercept)) * counts, tol)
            budget.report(active.n_steps - n_steps, violators=len(newcomers))
            if active.n_steps == n_steps or active.n_steps >= max_steps:
                break
        coef = np.zeros(len(signs))
        coef[active.support] = active.coef
        margins = signs * (scores + intercept)
        violation = np.abs(1 - margins[active.support]).max(initial=abs(1 - margins[counts].min()))
        status = Status.MAX_ITER if active.n_steps >= self.max_iter else Status.STALLED
        status = Status.CONVERGED if violation <= problem.tol else status
        solution = start._replace(
            coef=coef,
            scores=scores,
            weights=weights[None],
            intercepts=np.array([intercept]),
            noise=np.array([np.inf if budget.timed_out else 0]),
            n_iter=np.array([active.n_steps]),
            violation=np.array([violation]),
        )
        # On the margin, |w|^2 is the coefficients' size, a sum with no cancellation.
        size = np.abs(coef).sum(keepdims=True)
        solution = measured(problem, solution)._replace(squared_norm=size, objective=-size / 2)
        return solution.with_status(Status.UNFINISHED if budget.timed_out else status)


def separate_scaled(rows: Rows, problem: Problems, budget: Budget) -> tuple[Solutions, Array]:
    """A rough hard margin among columns that are divided by their sizes, and those sizes.

    Scaling the columns does not change whether there is a margin, but makes it easier to see.
    """
    has_intercept = problem.objective.intercept_scaling != 0
    means, variances = column_mean_and_variance(rows.X, None, budget.n_threads)
    sizes = np.sqrt(variances + (0 if has_intercept else means**2))
    sizes = np.where(sizes > 0, sizes, 1)
    scaled = Rows(columns_divided(rows.X, sizes), LINEAR, budget.n_threads)
    objective = problem.objective._replace(intercept_scaling=None if has_intercept else 0)
    rough = replace(problem, objective=objective, tol=0.5)
    return ActiveSetSolver(2**62).solve(scaled, rough, cold_start(scaled, rough), budget), sizes


@dataclass(frozen=True)
class ExactPenalty:
    """For a linear margin that is too narrow for the kernel's values to show.

    At a cost that no coefficient reaches, the soft margin is the hard one. If there is none, the
    coefficients' two means approach each other as the cost grows.
    """

    soft_solver: Solver

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        return in_batches(partial(self._solve_one, rows, budget=budget), 1, problems, start, budget)

    def _solve_one(
        self, rows: Rows, problem: Problems, start: Solutions, budget: Budget
    ) -> Solutions:
        rough, sizes = separate_scaled(rows, problem, budget)
        if rough.status in (Status.INFEASIBLE, Status.UNFINISHED):
            return start._replace(coef=rough.coef, status=rough.status)
        # The coefficients' sizes sum to |w|^2, so any separating w gives a cost that is enough.
        intercept_weight = rough.intercepts / (problem.objective.intercept_scaling or np.inf)
        cost = 4 * np.square(np.append(rough.weights / sizes, intercept_weight)).sum()
        cost = cost or _COST_GROWTH / sizes.min() ** 2
        start, objective = (
            start._replace(violation=np.array([np.nan])),
            problem.objective._replace(is_hard=False),
        )
        for _ in range(_COST_STEPS):
            soft = replace(problem, objective=objective, costs=cost * (problem.costs > 0))
            solution = self.soft_solver.solve(rows, soft, start, budget)
            solution = solution._replace(gap=measured(problem, solution).gap)
            if np.abs(solution.coef).max() < cost or budget.timed_out:
                return solution
            proof = 2 * solution.coef / np.abs(solution.coef).sum()
            if not _proves_overlap(rows, problem, proof):
                with single_threaded_blas():
                    proof = _common_point(rows, problem, np.flatnonzero(proof))
            if proof is not None:
                return solution._replace(coef=proof).with_status(Status.INFEASIBLE)
            cost *= _COST_GROWTH
        return solution.with_status(Status.STALLED)
