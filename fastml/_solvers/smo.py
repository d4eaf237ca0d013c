"""Block sequential minimal optimisation (SMO) of the dual, for any kernel."""

from dataclasses import dataclass, replace

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._solvers.problems import Loss, Problems, Solutions, Status, measured
from fastml._solvers.rows import Rows, float32_error, typical_norm
from fastml._statistics import dense, largest, smallest
from fastml._typing import Array

# float32 is worth trying while one variable at its bound moves a score's error by less than this.
_FLOAT32_LIMIT = 1e-2
_FLOAT64_ROUNDING = 2.0**-53
# A long solve's updates can leave this many roundings of its largest term in a score.
_DRIFT = 1000
# To copy a value of a support vector into the model, if the memory for it is new to the process.
_COPY_SECONDS = 6e-9


def _shrunk(problems: Problems, start: Solutions, solutions: Solutions) -> Array:
    """The solved problems whose start was so large that its rounding shows in their sum."""
    before, after = (problems.sums(np.abs(each.coef)) for each in (start, solutions))
    return np.flatnonzero((before > _DRIFT * after) & solutions.are(Status.CONVERGED))


@dataclass(frozen=True)
class Smo:
    max_iter: int
    cache_bytes: int
    precision: str = "float64"
    shrinking: bool = True
    #: All the kernel values are computed at once, unless the work is in float32.
    tabulates: bool = False
    #: The share of the tolerance to aim at.
    aim: float = 1.0

    def _rounding_error(self, rows: Rows, problems: Problems) -> float:
        """That of a kernel value in float32 if that is to be used, else 0."""
        if self.precision == "float64":
            return 0.0
        error, largest = float32_error(rows.kernel, rows.points, rows.X), problems.costs.max()
        is_safe = error * largest <= _FLOAT32_LIMIT * problems.units.min()
        is_possible = error < np.inf and 1e-15 < largest < 1e15
        return error if is_possible and (is_safe or self.precision == "float32") else 0.0

    def _may_have_drifted(self, rows: Rows, problems: Problems, solutions: Solutions) -> bool:
        """Whether the rounding of all the updates to the scores could matter to the tolerance."""
        if rows.is_linear:
            return False
        rounding = _FLOAT64_ROUNDING * rows.kernel_bound * largest(np.abs(solutions.coef))
        is_near = _DRIFT * rounding > problems.tol * smallest(problems.units)
        return is_near and solutions.all_are(Status.CONVERGED)

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        solutions = self._solve(rows, problems, start, budget)
        if self._may_have_drifted(rows, problems, solutions) and budget.has_time():
            afresh = solutions._replace(noise=solutions.noise + np.inf)
            solutions = self._solve(rows, problems, afresh, budget)
        elif np.count_nonzero(start.noise) and len(shrunk := _shrunk(problems, start, solutions)):
            afresh = solutions._replace(noise=solutions.noise + np.inf).take(problems, shrunk)
            again = self._solve(rows, problems.take(shrunk), afresh, budget)
            solutions = solutions.replaced(problems, shrunk, again)
        if problems.n_folds > 1 and len(split := np.flatnonzero(solutions.are(Status.SPLIT))):
            apart = self._solve(rows, problems.take(split), solutions.take(problems, split), budget)
            solutions = solutions.replaced(problems, split, apart)
        return solutions

    def _solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        objective, (signs, values, _), (lower, upper) = (
            problems.objective,
            problems.terms,
            problems.bounds,
        )
        beta = problems.feasible_terms(start.coef)
        linear = signs * -objective.fixed_margin
        linear -= values
        error = self._rounding_error(rows, problems)
        # Scores from float32 are no start for float64, which would never verify them.
        is_known = start.noise < np.inf if error else start.noise == 0
        known, scores, noise = start.coef, start.scores.copy(), start.noise
        if np.count_nonzero(is_known) < len(problems):
            known, scores = (np.where(problems.spread(is_known), x, 0) for x in (known, scores))
            noise = np.where(is_known, noise, 0)
        solver = _core.Smo(
            rows.table(budget) if self.tabulates and not error else rows.points,
            problems.starts,
            problems.listed_rows,
            problems.n_folds,
            signs=signs,
            linear=linear,
            lower=lower,
            upper=upper,
            beta=beta,
            known=known,
            scores=scores,
            tols=self.aim * problems.tol * problems.units,
            noise=noise,
            n_iter=start.n_iter,
            rounding_error=error,
            typical_norm=typical_norm(rows.kernel, rows.points) if error else 0,
            kernel_bound=rows.kernel_bound,
            cache_bytes=self.cache_bytes,
            max_iter=self.max_iter,
            shrinking=self.shrinking,
            groups_by_sign=objective.learns_margin,
            cells=rows.cells,
            n_threads=budget.n_threads,
        )

        def copying_seconds() -> float:
            return min(np.count_nonzero(beta), rows.X.shape[0]) * rows.row_size * _COPY_SECONDS

        budget.run(solver, "KKT violation", copying_seconds)
        status, n_iter, violation, noise, first_level, second_level = solver.results()
        intercepts, margins = -first_level, start.margins
        if objective.learns_margin:
            intercepts, margins = (
                -(first_level + second_level) / 2,
                (first_level - second_level) / 2,
            )
        coef = problems.per_row(beta)
        weights = rows.combined(problems.starts, problems.listed_rows, coef)
        figures = intercepts, margins, noise, status, n_iter, violation
        return measured(problems, Solutions(coef, scores, weights, *figures, *start[-3:]))


def _without_slack(problems: Problems, solutions: Solutions, doubt: Array) -> Solutions:
    """Stretches machines that separate their classes until no row is short of the margin.

    At a large C, that slight slack would be most of the duality gap.
    """
    outputs = solutions.scores + problems.spread(solutions.intercepts)
    margins = np.where(problems.costs > 0, problems.targets * outputs, np.inf)
    least = np.minimum.reduceat(margins, problems.starts[:-1]) - doubt - 1e-14
    factors = 1 / least.clip(0.5, 1)
    is_beyond = np.abs(solutions.coef) * problems.spread(factors) > problems.costs
    can_stretch = solutions.are(Status.CONVERGED) & (problems.sums(is_beyond) == 0)
    factors = np.where(can_stretch, factors, 1)
    stretched = measured(problems, solutions.scaled(problems, factors))
    gap = np.where(can_stretch, stretched.gap, solutions.gap)
    return stretched._replace(violation=solutions.violation + factors - 1, gap=gap)


def _drift(rows: Rows, problems: Problems, solutions: Solutions, rounding: Array) -> Array:
    """How far SMO's scores are from those of the weights, where that could show in the gap."""
    stakes = _DRIFT * rounding * problems.sums(problems.costs * (solutions.coef != 0))
    drifts = np.zeros(len(problems))
    for number in np.flatnonzero(stakes > problems.tol * np.abs(solutions.objective))[:, None]:
        solution = solutions.take(problems, number)
        scores = rows.linear_scores(problems.take(number).rows, dense(solution.weights)[0])
        drifts[number] = np.abs(scores - solution.scores).max()
    return drifts


@dataclass(frozen=True)
class SmoTrial:
    """Solves the problems that SMO finds easy, and leaves the others as they were."""

    smo: Smo
    n_iterations: float

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        smo = replace(self.smo, max_iter=int(start.n_iter.max() + self.n_iterations))
        solutions = smo.solve(rows, problems, start, budget)
        objective, sizes = problems.objective, np.abs(solutions.coef)
        rounding = _FLOAT64_ROUNDING * rows.kernel_bound * problems.sums(sizes)
        is_hard = ~(
            solutions.are(Status.CONVERGED) & (rounding < problems.tol * problems.units / 1000)
        )
        # The model's own scores, from its weights, may differ from SMO's by this much.
        doubt = 16 * rounding
        if rows.is_linear and not objective.is_hard:
            doubt += _drift(rows, problems, solutions, np.where(is_hard, 0, rounding))
        solutions = solutions._replace(violation=solutions.violation + doubt)
        if not objective.is_hard:
            gap = solutions.gap + doubt * problems.sums(problems.costs * (sizes > 0))
            solutions = solutions._replace(gap=gap)
        if objective.loss is Loss.HINGE and objective.nu is None and not objective.is_hard:
            solutions = _without_slack(problems, solutions, doubt)
        if budget.timed_out or not len(hard := np.flatnonzero(is_hard)):
            return solutions
        return solutions.replaced(problems, hard, start.take(problems, hard))
