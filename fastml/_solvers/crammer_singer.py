"""Crammer and Singer's joint problem: its true duality gap, and its pieces for the central path.

A row's loss is max_k(score_k + [k != own]) - score_own. Its coefficient for another class is minus
that piece's multiplier, and its coefficients sum to 0.
"""

import numpy as np

from fastml._budget import Budget
from fastml._solvers.central_path import cholesky
from fastml._solvers.problems import Problems, Solutions, Status
from fastml._solvers.rows import BLOCK_COST, Rows
from fastml._statistics import dense
from fastml._typing import Array, Matrix


def _balanced(multipliers: Array, costs: Array, excess: Array) -> Array:
    """Multipliers (n_rows, n_classes) whose columns' sums are greater by `excess`.

    Each moves in proportion to itself, and each row keeps its sum.
    """
    shares = multipliers / costs[:, None]
    coupling = multipliers.T @ shares
    np.fill_diagonal(coupling, 0)
    levels = np.linalg.lstsq(np.diag(coupling.sum(1)) - coupling, excess, 1e-14)[0]
    return multipliers * (1 + levels - (shares @ levels)[:, None])


def _dual_bound(rows: Rows, problem: Problems, coef: Array, excess: Array | None = None) -> float:
    """The dual objective of a feasible form of the coefficients, with `excess` off their sums."""
    scaling, costs = problem.objective.intercept_scaling, problem.costs
    own, coef = (np.arange(len(costs)), problem.targets.astype(np.intp)), coef.copy()
    if excess is not None:
        multipliers = -coef
        multipliers[own] += costs
        coef = -_balanced(multipliers.clip(0), np.where(costs > 0, costs, 1), excess).clip(0)
    coef[own] = 0
    coef[own] = -coef.sum(1)
    totals = coef.sum(0)
    dual = coef[own].sum() - np.square(rows.X.T @ coef).sum() / 2
    dual -= np.square((scaling or 0) * totals).sum() / 2
    is_unbalanced = scaling is None and np.abs(totals).sum() > 1e-11 * coef[own].sum()
    is_feasible = not (is_unbalanced or (coef[own] > costs * (1 + 1e-12)).any())
    return dual if is_feasible and dual > 0 else 0.0


def _excess_along_mean(rows: Rows, scaling: float, solution: Solutions) -> Array:
    """The error in each class's sum of coefficients, as the score of the mean row shows it.

    On rows far from the origin, that error swamps all else in the weights that they give.
    """
    mean = np.ravel(rows.X.mean(0))
    given = (rows.X @ mean + scaling**2) @ solution.coef
    wanted = solution.weights @ mean + solution.intercepts
    return (given - wanted) / (mean @ mean + scaling**2 or 1)


def certified(rows: Rows, problem: Problems, solution: Solutions) -> Solutions:
    """The solution with the gap between its weights and a feasible form of its coefficients."""
    scaling, costs, coef = problem.objective.intercept_scaling, problem.costs, solution.coef
    own = np.arange(len(costs)), problem.targets.astype(np.intp)
    weights, intercepts = dense(solution.weights), solution.intercepts
    scores = rows.X @ weights.T + (intercepts + 1)
    scores[own] -= 1
    primal = costs @ (scores.max(1) - scores[own]) + np.square(weights).sum() / 2
    primal += np.square(intercepts / (scaling or np.inf)).sum() / 2
    dual = _dual_bound(rows, problem, coef, coef.sum(0) if scaling is None else None)
    if scaling is not None and primal - dual > problem.tol * primal:
        excess = _excess_along_mean(rows, scaling, solution)
        dual = max(dual, _dual_bound(rows, problem, coef, excess))
    gap = np.array([max(primal - dual, 0)])
    status = np.where(solution.are(Status.CONVERGED), Status.STALLED, solution.status)
    return solution._replace(
        status=np.where(gap <= problem.tol * primal, Status.CONVERGED, status),
        violation=gap / primal,
        objective=gap - primal,
        gap=gap,
    )


def joint_coef(multipliers: Array, is_other: Array) -> Array:
    """The dual coefficients (n_classes, n_rows). `is_other` is 0 at a row's own class, else 1."""
    others = multipliers * is_other
    return (1 - is_other) * others.sum(0) - others


class JointPieces:
    """The unknowns are each class's weights of these features, in turn."""

    def __init__(self, features: Matrix, ridge: Array, labels: Array, costs: Array, n_classes: int):
        self.features, self.costs, self.n_classes = features, costs, n_classes
        self.ridge, self.linear = np.tile(ridge, n_classes), np.zeros(n_classes * len(ridge))
        self.own = labels, np.arange(len(labels))
        self.offsets = 1.0 * (np.arange(n_classes)[:, None] != labels)
        self.is_squared = np.zeros(len(labels), bool)

    def changes(self, z: Array) -> Array:
        scores = np.ascontiguousarray((self.features @ z.reshape(self.n_classes, -1).T).T)
        return scores - scores[self.own]

    def forces(self, multipliers: Array) -> Array:
        return -(joint_coef(multipliers, self.offsets) @ self.features).ravel()

    def factor(self, stiffness: Array, curvature: Array, budget: Budget) -> Array:
        k, width = self.n_classes, self.features.shape[1]
        roots, matrix = (stiffness / np.sqrt(stiffness.sum(0))).T, np.zeros((k * width, k * width))
        step = int(min(BLOCK_COST / matrix.size, 2**20 / len(matrix))) + 1
        for first in range(0, len(roots), step):
            if budget.has_time():
                span = slice(first, first + step)
                block = roots[span, :, None] * dense(self.features[span])[:, None]
                block = block.reshape(-1, k * width)
                matrix -= block.T @ block
        # Each diagonal block is minus the sum of the others in its row, which does not cancel.
        blocks, classes = matrix.reshape(k, width, k, width), np.arange(k)
        blocks[classes, :, classes] = 0
        blocks[classes, :, classes] = -blocks.sum(2)
        return cholesky(matrix + np.diag(self.ridge))
