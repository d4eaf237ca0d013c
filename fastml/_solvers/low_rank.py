"""Solves a kernel problem as a linear one, where the kernel's matrix has a low rank.

On few columns a smooth kernel is nearly singular. At a large C the dual is then almost a linear
programme, on which SMO crawls, and an interior-point method does not (Fine and Scheinberg, 2001).
"""

from dataclasses import dataclass, replace

import numpy as np

from fastml._budget import Budget
from fastml._solvers.interior_point import InteriorPoint
from fastml._solvers.kernels import LINEAR
from fastml._solvers.problems import Problems, Solutions, Status, in_batches
from fastml._solvers.rows import Rows
from fastml._solvers.smo import Smo
from fastml._solvers.starts import cold_start
from fastml._threads import single_threaded_blas
from fastml._typing import Array

# The factor has at most this many columns, and this many values.
_MAX_RANK, _MAX_VALUES = 400, 1 << 25
# What is left of a row's own kernel value is rounding below this share of it.
_NEGLIGIBLE = 1e-13


def kernel_factor(rows: Rows, numbers: Array, budget: Budget) -> Array | None:
    """F with F @ F.T equal to these rows' kernel matrix, by Cholesky's method with pivots.

    None if the rank is too high, the matrix is not positive semi-definite, or time runs out.
    """
    blocks = np.array_split(numbers, len(numbers) // 64 + 1)
    diagonal = np.concatenate([rows.points.kernel_matrix(b, b, 1).diagonal() for b in blocks])
    most = min(_MAX_RANK, _MAX_VALUES // len(numbers))
    factor, residual = np.empty((most, len(numbers))), diagonal.copy()
    rounding = _NEGLIGIBLE * diagonal
    least = -100 * rounding.max()
    for rank in range(most):
        if residual.min() < least or not budget.has_time():
            return None
        pivot = np.where(residual > rounding, residual, -np.inf).argmax()
        if not residual[pivot] > rounding[pivot]:
            return np.ascontiguousarray(factor[:rank].T) if rank else None
        column = rows.points.kernel_matrix(numbers, numbers[[pivot]], budget.n_threads)[:, 0]
        factor[rank] = (column - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(residual[pivot])
        residual -= factor[rank] ** 2
    return None


@dataclass(frozen=True)
class LowRank:
    """SMO then checks the coefficients on the kernel itself, and finishes them."""

    smo: Smo
    n_iterations: int

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        def solve_one(problem: Problems, start: Solutions) -> Solutions:
            with single_threaded_blas():
                factor = kernel_factor(rows, problem.listed_rows, budget)
            if factor is None:
                return start
            features = Rows(factor, LINEAR, budget.n_threads)
            linear = replace(problem, rows=np.arange(len(factor), dtype=np.int32))
            cold = cold_start(features, linear)
            coef = InteriorPoint(self.smo.max_iter).solve(features, linear, cold, budget).coef
            if budget.timed_out or not np.isfinite(coef).all():
                return start
            smo = replace(
                self.smo, max_iter=start.n_iter[0] + self.n_iterations, precision="float64"
            )
            found = smo.solve(
                rows, problem, start._replace(coef=coef, noise=start.noise + np.inf), budget
            )
            is_better = found.objective < start.objective and not budget.timed_out
            return found if is_better or found.are(Status.CONVERGED) else start

        return in_batches(solve_one, 1, problems, start, budget)
