"""Solves the problems of linear machines over one matrix, by the method that suits its shape."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml import _core
from fastml._statistics import column_medians, dense, sample_rows, shifted_sparse, stored_per_row
from fastml._training import Training
from fastml._typing import Array, Matrix

# Newton's method factorises a matrix of this many columns in a tenth of a second.
_MAX_FACTORISED_COLUMNS = 2500
# Below this, factorising is cheap however few the rows.
_FEW_COLUMNS = 200
# Coordinate descent hands over to Newton's method after a trial, unless that leaves a promising
# gap; and in any case after some more passes.
_TRIAL_PASSES, _PROMISING_GAP, _DESCENT_PASSES = 20, 0.3, 150
# The share of stored values below which sparse rows are faster, given enough of them.
_SPARSE_DENSITY = 0.25
_MIN_SPARSE_VALUES, _MIN_SMALL_SPARSE_COLUMNS = 1 << 16, 64
# An offset of this many times a column's spread costs digits that are worth a copy of X.
_LARGE_OFFSET = 30
# The same for the squared length of the mean row, as a share of the rows' variance.
_MODEST_OFFSET = 0.2


class Objective(NamedTuple):
    classifies: bool
    squared: bool = False
    epsilon: float = 0.0
    l1: bool = False
    fit_intercept: bool = True
    #: 1 / intercept_scaling ** 2, or 0 for a free intercept.
    intercept_penalty: float = 0.0
    #: The classes of a Crammer-Singer machine, else 0.
    n_joint_classes: int = 0

    @property
    def has_free_intercept(self) -> bool:
        return self.fit_intercept and self.intercept_penalty == 0


@dataclass(slots=True)
class Problem:
    """A problem, and after solving its solution."""

    rows: Array | None
    targets: Array
    costs: Array
    weights: Array  # the intercept last
    multipliers: Array  # each row's dual coefficient over its cost
    tol: float
    scores: Array | None = None

    status: str = "new"
    n_iter: int = 0
    distance: float = np.inf
    objective: float = np.nan
    duality_gap: float = np.nan


def _is_small(X: Matrix) -> bool:
    return X.shape[0] * X.shape[1] < _MIN_SPARSE_VALUES or X.shape[1] < 16


def _by_density(X: Matrix) -> Matrix:
    """A layout that ignores the one that X came in, so that both give the same bits."""
    X = dense(X)
    is_wide = X.shape[1] > max(_MIN_SMALL_SPARSE_COLUMNS, len(X) / 2)
    if is_wide and np.count_nonzero(X) < _SPARSE_DENSITY * X.size:
        return shifted_sparse(X, np.zeros(X.shape[1]))
    return X


def _is_far(sample: Array, medians: Array) -> bool:
    return bool((np.abs(medians) > _LARGE_OFFSET * np.abs(sample - medians).mean(0)).any())


def _laid_out(X: Matrix, may_shift: bool, may_densify: bool) -> tuple[Matrix, Array | None]:
    """X less a shift, dense or sparse as is faster. A free intercept makes up for any shift."""
    n_columns = X.shape[1]
    if may_densify and stored_per_row(X) > 2 * _SPARSE_DENSITY * n_columns:
        X = dense(X)
    sample = sample_rows(X)
    medians = column_medians(sample) if may_shift else np.zeros(n_columns)
    if sparse.issparse(X):
        moved = np.flatnonzero(medians)
        is_far = len(moved) and _is_far(sample[:, moved].toarray(), medians[moved])
        return (shifted_sparse(X, medians), medians) if is_far else (X, None)
    if not _is_small(X) and np.mean(sample != medians) < _SPARSE_DENSITY:
        return shifted_sparse(X, medians), medians
    # Coordinate descent, unlike Cholesky's method, feels even a modest offset.
    if may_shift and not may_densify:
        means = sample.mean(0, np.float64)
        if np.square(means).sum() > _MODEST_OFFSET * sample.var(0, np.float64).sum():
            return X - means, means
    return (X - medians, medians) if _is_far(sample, medians) else (X, None)


class PrimalSolver:
    def __init__(
        self,
        training: Training,
        X: Matrix,
        objective: Objective,
        *,
        max_iter: int,
        dual: bool | str = "auto",
        stops_on_kkt: bool = False,
        seed: int = 0,
    ) -> None:
        self.training, self.objective, self.max_iter = training, objective, max_iter
        self.stops_on_kkt, self.seed = stops_on_kkt, seed
        X = _by_density(X) if _is_small(X) else X
        n_rows, n_columns = X.shape
        can_factorise = n_columns <= _MAX_FACTORISED_COLUMNS
        # A step of Newton's method against some tens of passes of descent.
        is_cheap = n_columns <= _FEW_COLUMNS and (isinstance(X, np.ndarray) or not _is_small(X))
        is_narrow = is_cheap or (can_factorise and n_columns**3 < 300 * n_rows * stored_per_row(X))
        is_smooth_and_tall = objective.squared and not objective.l1 and n_rows >= 2 * n_columns
        newton = "cholesky" if can_factorise else "conjugate"
        if objective.n_joint_classes or (objective.l1 and not can_factorise):
            self.methods = ["descent"]
        elif dual == "auto" or objective.l1:
            self.methods = [newton] if is_narrow or is_smooth_and_tall else ["descent", newton]
        else:
            self.methods = ["descent", newton] if dual else [newton]
        with np.errstate(over="ignore"):
            self.X, self.shift = _laid_out(
                X, objective.has_free_intercept, self.methods[0] == "cholesky"
            )

    def solve(self, problems: list[Problem]) -> None:
        self._shift_intercepts(problems, 1)
        levels = list(map(self._centre_targets, problems))
        if len(self.methods) == 2:
            self._run(problems, "descent", _TRIAL_PASSES)
            self._run(
                [each for each in problems if each.duality_gap < _PROMISING_GAP],
                "descent",
                _DESCENT_PASSES,
            )
        self._run(problems, self.methods[-1], self.max_iter)
        self._shift_intercepts(problems, -1)
        for problem, level in zip(problems, levels):
            problem.weights[..., -1] += level
            if problem.scores is not None:
                problem.scores += level
            self._report(problem)

    def _centre_targets(self, problem: Problem) -> float:
        """The solvers take the size of the targets as the scale of the errors."""
        if self.objective.classifies or not self.objective.has_free_intercept:
            return 0.0
        level = float(np.median(problem.targets[:: len(problem.targets) // 1000 + 1]))
        problem.targets = problem.targets - level
        if problem.weights.any():
            problem.weights[-1] -= level
        return level

    def _shift_intercepts(self, problems: list[Problem], sign: int) -> None:
        for problem in problems if self.shift is not None else ():
            problem.weights[..., -1] += sign * (problem.weights[..., :-1] * self.shift).sum(-1)

    def _run(self, problems: list[Problem], method: str, max_iter: int) -> None:
        """Goes on with the problems that are unfinished, up to this many iterations in all."""
        problems = [problem for problem in problems if problem.status in ("new", "max_iter")]
        if not problems:
            return
        max_iter = max(
            0, min(max_iter, self.max_iter) - max(problem.n_iter for problem in problems)
        )
        transposed = None
        if self.objective.l1 and method == "descent":
            ones = [sparse.csr_array(np.ones((1, self.X.shape[0])))] * self.objective.fit_intercept
            transposed = sparse.vstack([sparse.csr_array(self.X.T), *ones], "csr", np.float64)
        solver = _core.Linear(
            self.X,
            problems,
            self.objective,
            method,
            stops_on_kkt=self.stops_on_kkt,
            max_iter=max_iter,
            seed=self.seed,
            n_threads=self.training.n_threads,
            transposed=transposed,
        )
        self.training.run(solver, self._measure())
        for problem, result in zip(problems, solver.results()):
            problem.status, n_iter, problem.distance, problem.objective, problem.duality_gap = (
                result
            )
            problem.n_iter += n_iter

    def _measure(self) -> str:
        return "KKT violation" if self.stops_on_kkt else "duality gap"

    def _report(self, problem: Problem) -> None:
        if problem.status == "diverged" or not _core.all_finite(problem.weights, 1):
            raise ValueError("The solver overflowed: C, the weights or the data are too large.")
        if problem.status not in ("max_iter", "stalled"):
            return
        shortfall = f"with a {self._measure()} of {problem.distance:.2g}, above tol={problem.tol:g}"
        if problem.status == "max_iter":
            self.training.complain(
                f"stopped at max_iter={self.max_iter} {shortfall}. Raise max_iter, or scale X."
            )
        else:
            self.training.complain(
                f"stalled {shortfall}: float64 cannot resolve this problem any further. "
                "Scale the data, lower C, or raise tol."
            )
