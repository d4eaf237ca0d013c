"""Solves linear problems along the central path, when the faster methods have not."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtpqrt

from fastml._budget import Budget
from fastml._solvers.central_path import Point, central_path, cholesky, purified
from fastml._solvers.crammer_singer import JointPieces, certified, joint_coef
from fastml._solvers.linear import LinearSolver, disagreement
from fastml._solvers.problems import (
    LARGEST_PLAIN_SCORE,
    Loss,
    Problems,
    Solutions,
    Status,
    accepting_rounding,
    beyond_margin,
    in_batches,
    measured_with_weights,
)
from fastml._solvers.rows import BLOCK_COST, Rows
from fastml._statistics import dense, stacked
from fastml._threads import single_threaded_blas
from fastml._typing import Array, Matrix

_EPSILON = np.finfo(np.float64).eps
# A point is checked once its own measure is within this share of the tolerance. The last digits
# are cheap, and they tell the active pieces from the others.
_AIM = 1e-2
# After this many checks that fail to halve the violation, more steps would only add rounding.
_MAX_FAILURES = 8
# Pieces have no force once they hold this share of the multipliers' sum.
_NEGLIGIBLE = 1e-9
# A pivot that is this share of its diagonal entry is mostly rounding.
_LOST_PIVOT = 1e-12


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

    def _blocks(self, stiffness: Array, curvature: Array, budget: Budget) -> Iterator[Matrix]:
        """Rows whose Gram matrix is the loss's Hessian. A row's pieces act as springs in series."""
        roots = (1 / stiffness[0] + 1 / (stiffness[1] + curvature))[:, None] ** -0.5
        size = len(self.ridge)
        step = int(min(BLOCK_COST / size**2, 2**20 / size)) + 1
        for first in range(0, len(roots), step):
            if budget.has_time():
                yield self.A[first : first + step] * roots[first : first + step]

    def factor(self, stiffness: Array, curvature: Array, budget: Budget) -> Array:
        hessian = np.diag(self.ridge)
        for block in self._blocks(stiffness, curvature, budget):
            hessian += dense(block.T @ block)
        factor = cholesky(hessian)
        is_lost = (factor.diagonal() ** 2 < _LOST_PIVOT * hessian.diagonal()).any()
        is_dear = sparse.issparse(self.A) and len(self.costs) * hessian.size > BLOCK_COST
        if is_dear or not is_lost:
            return factor
        # A few stiff rows have swamped the others. Their QR factorisation keeps twice the digits.
        factor = np.diag(np.sqrt(self.ridge + _EPSILON**2 * hessian.diagonal() + 1e-300))
        for block in self._blocks(stiffness, curvature, budget):
            factor = dtpqrt(0, min(32, len(factor)), factor, dense(block))[0]
        return factor


def _with_columns(X: Matrix, *columns: Array) -> Matrix:
    if isinstance(X, np.ndarray):
        return np.column_stack([X, *columns])
    return sparse.hstack([sparse.csr_array(X), np.column_stack(columns)], "csr", np.float64)


def _features(rows: Rows, problem: Problems, places: Array) -> tuple[Matrix, Array]:
    """These rows with a last column for the intercept, and each column's share in the penalty."""
    scaling = problem.objective.intercept_scaling
    X = rows.X[places if problem.rows is None else problem.rows[places]]
    features = _with_columns(X, np.full(len(places), _intercept_scale(problem)))
    return features, np.append(np.ones(X.shape[1]), scaling is not None)


def _hinges(rows: Rows, problem: Problems) -> Hinges:
    """The unknowns are the weights, the intercept's weight, and perhaps the margin."""
    objective, counts = problem.objective, problem.terms.costs > 0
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


def _intercept_scale(problem: Problems) -> float:
    scaling = problem.objective.intercept_scaling
    return 1.0 if scaling is None else scaling


def _score_tolerance(point: Point, problem: Problems) -> float:
    unit, level = problem.units[0], abs(point.z[-1])
    if problem.objective.loss is Loss.ONE_CLASS:
        unit = max(np.clip(level, unit / 1000, unit), level / LARGEST_PLAIN_SCORE)
    elif problem.objective.seeks_margin:
        unit = np.clip(level, unit / 1e6, unit)
    return problem.tol * unit


def _without_idle_pieces(point: Point, problem: Problems) -> Point:
    """Counts as inactive the pieces that are far from their maximum, once they have no force.

    Where w is near 0, most of a class lies on the margin, with slacks and multipliers that fall
    alike. Rounding may end the path before it has told those apart.
    """
    is_far = point.slack > _AIM * _score_tolerance(point, problem)
    if point.multipliers.sum(where=is_far) > _NEGLIGIBLE * point.multipliers[0].sum():
        return point
    return point._replace(is_active=point.is_active & ~is_far)


def _is_near(point: Point, problem: Problems) -> bool:
    """By the path's own measure, which says when a point is worth checking."""
    pieces, objective = point.system.pieces, problem.objective
    if objective.shows_dual:
        slack = point.slack.max(initial=0, where=point.is_active | ~point.is_active.any(0))
        return slack <= _AIM * _score_tolerance(point, problem)
    maxima = (pieces.changes(point.z) + pieces.offsets).max(0)
    loss = pieces.costs @ np.where(pieces.is_squared, maxima**2, maxima)
    primal = loss + point.z @ (pieces.ridge * point.z / 2 + pieces.linear)
    return np.vdot(point.slack, point.multipliers) <= _AIM * problem.tol * primal


def _with_kkt_violation(rows: Rows, problem: Problems, solution: Solutions) -> Solutions:
    """Measures a solution of the kind that shows its dual, from its weights and coefficients."""
    weights, coef, objective = solution.weights[0], solution.coef, problem.objective
    solution = solution._replace(
        scores=rows.linear_scores(problem.rows, weights), noise=np.zeros(1)
    )
    signs, _, costs = problem.terms
    beyond, sizes = beyond_margin(problem, solution), signs * problem.per_term(coef)
    too_far = beyond.max(initial=0, where=sizes < costs), -beyond.min(initial=0, where=sizes > 0)
    remainder, apart = disagreement(rows, problem, solution)
    total = (objective.nu or 0) * problem.costs.sum() * (objective.loss is Loss.ONE_CLASS)
    is_balanced = problem.are_balanced(coef, total).all()
    violation = (
        2 * max(*too_far, apart)
        if is_balanced or objective.intercept_scaling is not None
        else np.inf
    )
    solution = measured_with_weights(problem, solution._replace(violation=np.array([violation])))
    solution = solution._replace(
        objective=solution.objective + remainder, gap=solution.gap + remainder
    )
    is_solved = violation <= problem.tol * problem.units
    if objective.nu is None:
        is_solved &= solution.gap <= problem.tol * solution.primal
    return accepting_rounding(
        problem, solution.with_status(Status.CONVERGED if is_solved else Status.STALLED)
    )


def _from_hinges(
    rows: Rows, problem: Problems, start: Solutions, point: Point, budget: Budget
) -> Solutions:
    objective, (signs, _, costs), n_columns = problem.objective, problem.terms, rows.X.shape[1]
    point = purified(point) if objective.shows_dual else point
    z, sizes, counts = point.z.copy(), np.zeros(len(costs)), costs > 0
    if objective.shows_dual:
        own, rest = point.multipliers
        sizes[counts] = np.where(rest > 0, own, np.inf).clip(0, costs[counts])
    else:
        sizes[counts] = point.multipliers[0, : counts.sum()]
    if objective.is_l1:  # a weight is 0 where both pieces of its absolute value hold
        is_zero = np.logical_and(*point.is_active[:, counts.sum() :])
        z[: len(is_zero)][is_zero] = 0
    solution = start._replace(
        coef=problem.per_row(signs * sizes),
        weights=z[None, :n_columns],
        intercepts=z[[n_columns]] * _intercept_scale(problem),
        margins=z[-1:] if objective.learns_margin else start.margins,
    )
    if objective.shows_dual:
        return _with_kkt_violation(rows, problem, solution)
    # With no steps to take, Newton's method only measures the gap.
    return LinearSolver("cholesky", 0).solve(rows, problem, solution, budget)


def _joint_pieces(rows: Rows, problem: Problems) -> JointPieces:
    places = np.flatnonzero(problem.costs)
    labels, costs = problem.targets[places].astype(np.intp), problem.costs[places]
    return JointPieces(*_features(rows, problem, places), labels, costs, problem.objective.n_units)


def _from_joint(
    rows: Rows, problem: Problems, start: Solutions, point: Point, budget: Budget
) -> Solutions:
    z, coef = point.z.reshape(problem.objective.n_units, -1), 0 * start.coef
    z = z - z.mean(0)  # adding the same to every class's weights changes no loss
    coef[problem.costs > 0] = joint_coef(point.multipliers, point.system.pieces.offsets).T
    solution = start._replace(
        coef=coef, weights=z[:, :-1], intercepts=z[:, -1] * _intercept_scale(problem)
    )
    return certified(rows, problem, solution)


def _better(problem: Problems, first: Solutions, second: Solutions) -> Solutions:
    """Where only the weights show, their objective decides: a poor dual hides it in the gap."""
    if problem.objective.shows_dual:
        return first if first.violation <= second.violation else second
    return first if first.primal <= second.primal else second


@dataclass(frozen=True)
class InteriorPoint:
    max_iter: int

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        """Problems that it cannot solve keep their start, unless it has found a better point."""

        def solve_one(problem: Problems, start: Solutions) -> Solutions:
            best, n_failures = start, 0
            for found in self._candidates(rows, problem, start, budget):
                if found.are(Status.CONVERGED):
                    return found
                n_failures += not (found.violation < best.violation / 2).all()
                best = _better(problem, best, found)
                if n_failures == _MAX_FAILURES:
                    break
            return best.with_status(Status.UNFINISHED if budget.timed_out else Status.STALLED)

        with single_threaded_blas(), np.errstate(all="ignore"):
            return in_batches(solve_one, 1, problems, start, budget)

    def _candidates(
        self, rows: Rows, problem: Problems, start: Solutions, budget: Budget
    ) -> Iterator[Solutions]:
        """Measured solutions: from the points that seem near, and from the last."""
        is_joint = problem.objective.loss is Loss.CRAMMER_SINGER
        pieces = _joint_pieces(rows, problem) if is_joint else _hinges(rows, problem)
        solution_from = _from_joint if is_joint else _from_hinges
        start, unchecked = start.with_status(Status.STALLED), None
        for point in islice(central_path(pieces, budget), self.max_iter - start.n_iter[0]):
            point = _without_idle_pieces(point, problem) if problem.objective.shows_dual else point
            start, unchecked = start._replace(n_iter=start.n_iter + 1), point
            if _is_near(point, problem):
                unchecked = None
                yield solution_from(rows, problem, start, point, budget)
        if unchecked is not None and (not budget.timed_out or np.isnan(start.violation)):
            yield solution_from(rows, problem, start, unchecked, budget)
