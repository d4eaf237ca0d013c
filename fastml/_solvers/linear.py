"""Newton's method and coordinate descent, which work among the columns of linear problems."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from fastml import _core, _threads
from fastml._budget import Budget
from fastml._solvers import crammer_singer
from fastml._solvers.problems import (
    Loss,
    Problems,
    Solutions,
    Status,
    beyond_margin,
    in_batches,
    measured_with_weights,
)
from fastml._solvers.rows import MAX_DENSE_WEIGHTS, Rows
from fastml._statistics import dense
from fastml._typing import Array, Matrix


def _transposed(X: Matrix, has_intercept: bool) -> Matrix:
    ones = [sparse.csr_array(np.ones((1, X.shape[0])))] * has_intercept
    return sparse.vstack([sparse.csr_array(X.T), *ones], "csr", np.float64)


def disagreement(rows: Rows, problem: Problems, solution: Solutions) -> tuple[float, float]:
    """Between the weights w and those, v, that the coefficients give: |w - v|^2 / 2, which
    `measured_with_weights` leaves out, and the largest difference in a score beyond rounding."""
    combined = rows.combined(problem.starts, problem.listed_rows, solution.coef)
    mismatch, lengths = solution.weights[0] - combined[0], rows.lengths[problem.rows]
    rounding = 4 * np.finfo(np.float64).eps * lengths * (np.abs(solution.coef) @ lengths)
    apart = (np.abs(rows.linear_scores(problem.rows, mismatch)) - rounding).max()
    return mismatch @ mismatch / 2, apart


def _balanced(rows: Rows, problems: Problems, solutions: Solutions) -> Solutions:
    """Makes the coefficients of converged solutions sum to 0, by moving those on the margin."""
    is_solved, (lower, upper) = solutions.are(Status.CONVERGED), problems.bounds
    reach = problems.spread(np.where(is_solved, problems.tol * problems.units / 2, -1))
    is_movable = np.abs(beyond_margin(problems, solutions)) <= problems.per_term(
        reach + 0 * solutions.coef
    )
    terms = problems.per_term(solutions.coef).clip(lower, upper)
    lower, upper = np.where(is_movable, lower, terms), np.where(is_movable, upper, terms)
    coef = problems.per_row(
        _core.feasible(terms, lower, upper, problems.starts, np.zeros(len(problems)))
    )
    exact = measured_with_weights(problems, solutions._replace(coef=coef))
    primal, is_solved = solutions.primal, is_solved & problems.are_balanced(coef)
    moved, allowed = problems.sums(np.abs(coef - solutions.coef)), problems.tol * problems.units / 2
    # On a huge row, even a slight move changes the scores that the coefficients give.
    for number in np.flatnonzero(is_solved & (moved * rows.kernel_bound > allowed))[:, None]:
        remainder, apart = disagreement(rows, problems.take(number), exact.take(problems, number))
        exact.objective[number] += remainder
        is_solved[number] = apart <= allowed[number]
    has_moved = moved > 0
    objective = np.where(is_solved & has_moved, exact.objective, solutions.objective)
    status = np.where(solutions.are(Status.CONVERGED), Status.STALLED, solutions.status)
    return exact._replace(
        status=np.where(is_solved, Status.CONVERGED, status),
        objective=objective,
        gap=primal + objective,
    )


@dataclass(frozen=True)
class LinearSolver:
    #: Newton's method, with steps by Cholesky's method or by conjugate gradients; or descent.
    method: Literal["cholesky", "conjugate", "descent"]
    #: The most iterations for each problem: in all, and in this call.
    max_iter: int
    n_iterations: int = 2**62
    seed: int = 0
    #: Says which problems to take, if not all. The others are left as they are.
    takes: Callable[[Problems, Solutions], Array] | None = None

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        if problems.objective.loss is Loss.CRAMMER_SINGER:
            return self._solve_jointly(rows, problems, start, budget)
        is_taken = self.takes(problems, start) if self.takes else np.ones(len(problems), bool)
        chosen = np.flatnonzero(is_taken)
        if not len(chosen):
            return start

        def solve(problems: Problems, start: Solutions) -> Solutions:
            solutions = self._solve(rows, problems, start, budget, problems.tol)
            return (
                solutions
                if is_dense
                else solutions._replace(weights=sparse.csr_array(solutions.weights))
            )

        # The core's weights are dense, so those of wide rows are made a few at a time.
        is_dense = rows.has_dense_weights(len(problems)) or not problems.objective.shows_dual
        size = len(problems) if is_dense else MAX_DENSE_WEIGHTS // rows.X.shape[1]
        size = max(size, budget.n_threads)
        if is_taken.all():
            return in_batches(solve, size, problems, start, budget)
        found = in_batches(solve, size, problems.take(chosen), start.take(problems, chosen), budget)
        return start.replaced(problems, chosen, found)

    def _solve_jointly(
        self, rows: Rows, problem: Problems, start: Solutions, budget: Budget
    ) -> Solutions:
        """The core only estimates this gap, so it goes on until the true one is within `tol`."""
        solution, aim = start, problem.tol
        while True:
            n_iter = solution.n_iter
            solution = self._solve(rows, problem, solution, budget, aim)
            if budget.timed_out or solution.are(Status.DIVERGED):
                return solution
            has_reached_aim = solution.are(Status.CONVERGED) and aim > problem.tol / 1e4
            solution = crammer_singer.certified(rows, problem, solution)
            if solution.are(Status.CONVERGED) or not has_reached_aim or n_iter >= self.n_iterations:
                return solution
            aim /= 10

    def _solve(
        self, rows: Rows, problems: Problems, start: Solutions, budget: Budget, tol: float
    ) -> Solutions:
        objective = problems.objective
        weights = np.column_stack([dense(start.weights), start.intercepts])
        coef = _core.copied(start.coef, budget.n_threads)
        scores = np.zeros(len(start.scores)) if objective.shows_dual else start.scores
        has_intercept = objective.intercept_scaling != 0
        is_by_columns = objective.is_l1 and self.method == "descent"
        solver = _core.Linear(
            rows.X,
            rows.lengths,
            problems.starts,
            problems.rows,
            self.method,
            targets=problems.targets,
            costs=problems.costs,
            weights=weights,
            coef=coef,
            scores=scores if objective.shows_dual else None,
            tol=tol,
            score_units=problems.units * objective.shows_dual,
            max_iters=np.minimum(self.max_iter - start.n_iter, self.n_iterations),
            classifies=objective.loss is not Loss.TUBE,
            squared=objective.is_squared,
            l1=objective.is_l1,
            epsilon=objective.epsilon,
            n_classes=objective.n_units * (objective.loss is Loss.CRAMMER_SINGER),
            fit_intercept=has_intercept,
            intercept_penalty=(objective.intercept_scaling or np.inf) ** -2,
            transposed=_transposed(rows.X, has_intercept) if is_by_columns else None,
            seed=self.seed,
            n_threads=budget.n_threads,
            n_cores=_threads.machine_cores(),
        )
        budget.run(solver, "KKT violation" if objective.shows_dual else "duality gap")
        status, n_iter, distance, primal, relative_gap = solver.results()
        solutions = Solutions(
            coef,
            scores,
            weights[:, :-1],
            weights[:, -1],
            start.margins,
            noise=np.where(status == int(Status.UNFINISHED), np.inf, 0),
            status=status,
            n_iter=start.n_iter + n_iter,
            violation=distance * problems.units,
            objective=primal * (relative_gap - 1),
            gap=primal * relative_gap,
            squared_norm=start.squared_norm,
        )
        if not objective.shows_dual:
            return solutions
        with np.errstate(over="ignore", invalid="ignore"):
            return _balanced(rows, problems, solutions)
