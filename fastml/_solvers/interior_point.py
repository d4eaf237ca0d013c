"""Solves linear problems along the central path, when the faster methods have not."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastml._budget import Budget
from fastml._solvers import crammer_singer
from fastml._solvers.central_path import Pieces, Point, central_path, purified
from fastml._solvers.linear import LinearSolver
from fastml._solvers.problems import (
    LARGEST_PLAIN_SCORE,
    Loss,
    Problems,
    Solutions,
    Status,
    accepting_rounding,
    in_batches,
    measured,
)
from fastml._solvers.rows import BLOCK_COST, Rows
from fastml._statistics import dense, stacked
from fastml._threads import single_threaded_blas
from fastml._typing import Array, Matrix

_EPSILON = np.finfo(np.float64).eps
# A point is checked once its own measure is within this share of the tolerance. The last digits
# are cheap, and they tell the active pieces from the others.
_AIM = 1e-2
# After this many checks have failed, more steps would only add rounding.
_MAX_CHECKS = 8


class Hinges:
    """Each row's pieces are ``A @ z + offset`` and 0."""

    def __init__(
        self,
        A: Matrix,
        offsets: Array,
        costs: Array,
        is_squared: Array,
        ridge: Array,
        linear: Array,
    ) -> None:
        self.A, self.transposed, self.costs, self.is_squared = A, A.T, costs, is_squared
        self.ridge, self.linear = ridge, linear
        self.offsets = np.array([offsets, 0 * offsets])

    def changes(self, z: Array) -> Array:
        changes = np.zeros(self.offsets.shape)
        changes[0] = self.A @ z
        return changes

    def forces(self, multipliers: Array) -> Array:
        return self.transposed @ multipliers[0]

    def hessian(self, stiffness: Array, curvature: Array, budget: Budget) -> Array:
        # The two pieces act as springs in series.
        roots = (1 / stiffness[0] + 1 / (stiffness[1] + curvature))[:, None] ** -0.5
        matrix = np.zeros((len(self.ridge), len(self.ridge)))
        step = int(min(BLOCK_COST / matrix.size, 2**20 / len(matrix))) + 1
        for first in range(0, len(roots), step):
            if budget.has_time():
                block = self.A[first : first + step] * roots[first : first + step]
                matrix += dense(block.T @ block)
        return matrix


def _with_columns(X: Matrix, *columns: Array) -> Matrix:
    if isinstance(X, np.ndarray):
        return np.column_stack([X, *columns])
    return sparse.hstack([sparse.csr_array(X), np.column_stack(columns)], "csr", np.float64)


def _features(rows: Rows, problem: Problems, places: Array) -> tuple[Matrix, Array]:
    """These rows with a last column for the intercept, and each column's share in the penalty."""
    scaling = problem.objective.intercept_scaling
    X = rows.X[places if problem.rows is None else problem.rows[places]]
    features = _with_columns(X, np.full(len(places), 1.0 if scaling is None else scaling))
    return features, np.append(np.ones(X.shape[1]), scaling is not None)


def _hinges(rows: Rows, problem: Problems, counts: Array) -> Hinges:
    """The unknowns are the weights, the intercept's weight, and perhaps the margin."""
    objective = problem.objective
    signs, values, costs = (each[counts] for each in problem.terms)
    features, ridge = _features(rows, problem, np.flatnonzero(counts) % len(problem.costs))
    A, offsets = features * -signs[:, None], signs * values + objective.fixed_margin
    A = A if isinstance(A, np.ndarray) else A.tocsr()
    is_squared, linear = np.full(len(costs), objective.is_squared), 0 * ridge
    if objective.learns_margin:
        A, ridge = _with_columns(A, np.ones(len(costs))), np.append(ridge, 0)
        linear = np.append(linear, -(objective.nu or 0) * problem.costs.sum())
    elif objective.nu is not None:
        linear[-1] = objective.nu * problem.costs.sum()
    if objective.is_l1:
        # |w| = 2 max(0, w) - w
        units = np.eye(len(ridge))[ridge > 0]
        A, zeros = stacked([A, units]), np.zeros(len(units))
        offsets, costs = np.append(offsets, zeros), np.append(costs, zeros + 2)
        is_squared, ridge, linear = np.append(is_squared, zeros > 0), 0 * ridge, -ridge
    return Hinges(A, offsets, costs, is_squared, ridge, linear)


def _has_small_gap(point: Point, tol: float) -> bool:
    pieces = point.system.pieces
    maxima = (pieces.changes(point.z) + pieces.offsets).max(0)
    loss = pieces.costs @ np.where(pieces.is_squared, maxima**2, maxima)
    primal = loss + point.z @ (pieces.ridge * point.z / 2 + pieces.linear)
    return bool(np.vdot(point.slack, point.multipliers) <= _AIM * tol * primal)


def _with_kkt_violation(rows: Rows, problem: Problems, solution: Solutions) -> Solutions:
    """Measures a solution of the kind that shows its dual, from its weights and coefficients."""
    weights, (signs, values, costs) = solution.weights[0], problem.terms
    scores = rows.linear_scores(problem.rows, weights)
    beyond = signs * (values - problem.per_term(scores + solution.intercepts)) + solution.margins
    sizes = (signs * problem.per_term(solution.coef)).clip(0)
    violation = max(
        beyond.max(initial=0, where=sizes < costs), -beyond.min(initial=0, where=sizes > 0)
    )
    mismatch = weights - rows.combined(problem.starts, problem.listed_rows, solution.coef)[0]
    lengths = rows.lengths[problem.rows]
    rounding = 4 * _EPSILON * lengths * (np.abs(solution.coef) @ lengths)
    apart = (np.abs(rows.linear_scores(problem.rows, mismatch)) - rounding).max()
    solution = measured(problem, solution._replace(scores=scores, noise=0 * solution.margins))
    # The scores are those of the weights, so the dual's own norm differs by the mismatch.
    squared_norm = np.array([weights @ weights])
    correction = (mismatch @ mismatch + solution.squared_norm - squared_norm) / 2
    solution = solution._replace(
        violation=2 * np.array([max(violation, apart)]),
        objective=solution.objective + correction,
        gap=solution.gap + mismatch @ mismatch / 2,
        squared_norm=squared_norm,
    )
    is_near = accepting_rounding(problem, solution).status == Status.CONVERGED
    is_solved = is_near | (solution.violation <= problem.tol * problem.units)
    total = (
        problem.costs.sum() * (problem.objective.nu or 0) * (not problem.objective.learns_margin)
    )
    if problem.objective.intercept_scaling is None:
        if abs(solution.coef.sum() - total) > 1e-11 * np.abs(solution.coef).sum():
            return solution._replace(violation=np.array([np.inf]), squared_norm=np.array([np.inf]))
    if problem.objective.nu is None:
        is_solved &= solution.gap <= problem.tol * (solution.gap - solution.objective)
    return solution.with_status(Status.CONVERGED if is_solved else Status.STALLED)


@dataclass(frozen=True)
class InteriorPoint:
    max_iter: int

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        """Problems that it cannot solve keep their start, unless it has found a better point."""

        def solve_one(problem: Problems, start: Solutions) -> Solutions:
            best = start
            for _, found in zip(range(_MAX_CHECKS), self._candidates(rows, problem, start, budget)):
                if found.status == Status.CONVERGED:
                    return found
                best = best if best.violation <= found.violation else found
            return best if budget.timed_out else best.with_status(Status.STALLED)

        with single_threaded_blas(), np.errstate(all="ignore"):
            return in_batches(solve_one, 1, problems, start, budget)

    def _points(
        self, pieces: Pieces, start: Solutions, budget: Budget
    ) -> Iterator[tuple[Point, Solutions]]:
        for n_iter, point in zip(
            range(start.n_iter[0] + 1, self.max_iter + 1), central_path(pieces, budget)
        ):
            yield point, start._replace(n_iter=np.array([n_iter])).with_status(Status.STALLED)

    def _candidates(
        self, rows: Rows, problem: Problems, start: Solutions, budget: Budget
    ) -> Iterator[Solutions]:
        if problem.objective.loss is Loss.CRAMMER_SINGER:
            yield from self._joint_candidates(rows, problem, start, budget)
            return
        objective, counts, n_columns = problem.objective, problem.terms.costs > 0, rows.X.shape[1]
        scaling = 1.0 if objective.intercept_scaling is None else objective.intercept_scaling
        pieces = _hinges(rows, problem, counts)
        for point, solution in self._points(pieces, start, budget):
            if objective.shows_dual:
                slack = point.slack.max(initial=0, where=point.is_active | ~point.is_active.any(0))
                level = abs(point.z[n_columns]) * (objective.loss is Loss.ONE_CLASS)
                if slack > _AIM * problem.tol * max(problem.units[0], level / LARGEST_PLAIN_SCORE):
                    continue
                point = purified(point)
            elif not _has_small_gap(point, problem.tol):
                continue
            z, sizes = point.z.copy(), np.zeros(len(counts))
            if objective.is_l1:
                is_zero = np.logical_and(*point.is_active[:, counts.sum() :])
                z[: len(is_zero)][is_zero] = 0
            sizes[counts] = point.multipliers[0, : counts.sum()]
            if objective.shows_dual:
                sizes[counts] = np.where(point.multipliers[1] > 0, sizes[counts], pieces.costs)
                sizes = sizes.clip(0, problem.terms.costs)
            solution = solution._replace(
                coef=problem.per_row(problem.terms.signs * sizes),
                weights=z[None, :n_columns],
                intercepts=z[[n_columns]] * scaling,
                margins=z[-1:] if objective.learns_margin else start.margins,
            )
            if objective.shows_dual:
                yield _with_kkt_violation(rows, problem, solution)
            else:  # with no steps to take, Newton's method only measures the gap
                yield LinearSolver("cholesky", 0).solve(rows, problem, solution, budget)

    def _joint_candidates(
        self, rows: Rows, problem: Problems, start: Solutions, budget: Budget
    ) -> Iterator[Solutions]:
        places, objective = np.flatnonzero(problem.costs), problem.objective
        labels, costs = problem.targets[places].astype(np.intp), problem.costs[places]
        features, ridge = _features(rows, problem, places)
        pieces = crammer_singer.JointPieces(features, ridge, labels, costs, objective.n_units)
        scaling = 1.0 if objective.intercept_scaling is None else objective.intercept_scaling
        for point, solution in self._points(pieces, start, budget):
            if _has_small_gap(point, problem.tol):
                # Adding the same to every class's weights changes no loss.
                z, coef = point.z.reshape(objective.n_units, -1), 0 * start.coef
                z, coef[places] = z - z.mean(0), pieces.coef(point.multipliers).T
                solution = solution._replace(
                    coef=coef, weights=z[:, :-1], intercepts=z[:, -1] * scaling
                )
                squared_norm = np.square(solution.weights).sum(1)
                yield crammer_singer.certified(
                    rows, problem, solution._replace(squared_norm=squared_norm)
                )
