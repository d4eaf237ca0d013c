"""Takes problems along their route until they are solved, and says why if they are not."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._solvers import routes
from fastml._solvers.intercepts import best_intercept, with_suitable_intercepts
from fastml._solvers.kernels import LINEAR, Kernel
from fastml._solvers.problems import (
    Loss,
    Objective,
    Problems,
    Solutions,
    Status,
    accepting_rounding,
)
from fastml._solvers.routes import Options
from fastml._solvers.rows import Rows
from fastml._solvers.starts import warm_start
from fastml._statistics import largest, smallest
from fastml._typing import Array, Matrix

# Classes have no margin if their reduced hulls' squared distance is below this share of the largest
# kernel value. Explicit weights show it to more digits than a kernel's values do.
_FLAT_IN_KERNEL, _FLAT_IN_WEIGHTS = 1e-12, 1e-22
_ROUNDING = 1e-13
_MAX_TIGHTENINGS = 8
# One tightening asks for at most this many more digits' worth.
_MAX_FALL = 1000
# While a nu's margin has yet to show, a tightening gets this many iterations, and this many a row.
_SEARCH_ITERATIONS, _SEARCH_ITERATIONS_PER_ROW = 20_000, 30
# One class's tolerance follows its scores' level down to this share of the problem's unit,
# or of its mean weight if that is less.
_LOWEST_LEVEL = 1e-3
# It also follows this many times the range of the scores, down to that share of their level.
_SPREADS, _FINEST_SPREAD = 10, 1e-8


def lay_out(
    X: Matrix,
    kernel: Kernel,
    objective: Objective,
    options: Options,
    n_threads: int,
    used: Array | None = None,
) -> Rows:
    """The rows in the form that suits the route. `used` lists those that count, if not all do."""
    if kernel != LINEAR:
        in_float32 = options.precision != "float64" and not objective.is_hard
        is_large = options.precision == "float32" or X.shape[0] >= routes.MIN_FLOAT32_ROWS
        return Rows(X, kernel, n_threads, used, may_quantise=in_float32 and is_large)
    # Coefficients that sum to zero do not mind the origin.
    may_shift = objective.intercept_scaling is None and objective.loss is not Loss.ONE_CLASS
    return Rows.linear(
        X, n_threads, may_shift, lambda X: routes.starts_with_descent(X, objective, options)
    )


def _unless_worse(problems: Problems, before: Solutions, after: Solutions) -> Solutions:
    """Weights that stalled stand, if a later stage has neither solved nor bettered them."""
    if problems.objective.shows_dual or not before.any_is(Status.STALLED):
        return after
    is_worse = before.are(Status.STALLED) & after.are_short() & (before.primal < after.primal)
    worse = np.flatnonzero(is_worse)
    return after.replaced(problems, worse, before.take(problems, worse)) if len(worse) else after


def _follow_route(
    rows: Rows, problems: Problems, start: Solutions, budget: Budget, options: Options
) -> Solutions:
    first, *others = routes.route(rows, problems, options)
    solutions = accepting_rounding(problems, first.solve(rows, problems, start, budget))
    for stage in others:
        if solutions.all_are(Status.CONVERGED):
            break
        is_left = ~solutions.are(Status.CONVERGED) & (solutions.n_iter < options.max_iter)
        if budget.timed_out or not is_left.any() or solutions.are(Status.INFEASIBLE).any():
            break
        left = np.flatnonzero(is_left)
        rest, before = problems.take(left), solutions.take(problems, left)
        further = _unless_worse(rest, before, stage.solve(rows, rest, before, budget))
        solutions = accepting_rounding(problems, solutions.replaced(problems, left, further))
    return solutions


def _constant_losses(problems: Problems) -> Array:
    """The objective of each problem's best constant model."""
    if problems.objective.loss is Loss.HINGE:
        return problems.sums(problems.costs) - np.abs(
            problems.sums(problems.costs * problems.targets)
        )
    margin, losses = problems.objective.fixed_margin, []
    for problem in map(problems.take, np.arange(len(problems))[:, None]):
        level = best_intercept(problem, 0 * problem.targets, margin, 0)
        losses.append((problem.costs * problem.slack(level + 0 * problem.targets, margin)).sum())
    return np.array(losses)


def _spread(rows: Rows, scores: Array, level: float) -> float:
    """Their range, unless a few long rows make most of it, as they can in a product."""
    whole = largest(scores) - smallest(scores)
    if rows.kernel.is_distance:
        return whole
    distances = np.abs(np.abs(scores) - level)
    distances.partition(usual := 3 * len(scores) // 4)
    return min(whole, _SPREADS * distances[usual])


def _needed_violation(rows: Rows, problems: Problems, solutions: Solutions) -> Array | float:
    """What the solutions themselves show to be needed, where that is less than was asked for."""
    objective, tol, violation = problems.objective, problems.tol, solutions.violation
    if objective.loss is Loss.ONE_CLASS:
        level, costs = abs(solutions.intercepts.item()), problems.costs
        lowest = _LOWEST_LEVEL * min(problems.units.item(), problems.totals.item() / len(costs))
        if level < lowest:
            return tol * lowest
        # A constant in the kernel raises the level, but not the differences that rank the rows.
        scores = solutions.scores[(solutions.coef == 0.0) | (solutions.coef == costs)]
        spread = _spread(rows, scores, level) if len(scores) > 1 else np.inf
        return tol * min(max(_SPREADS * spread, _FINEST_SPREAD * level), level)
    if objective.learns_margin:
        # A classifier's scores are divided by the margin in the end.
        return tol * solutions.margins if objective.loss is Loss.HINGE else np.inf
    primal = solutions.primal
    is_loose = solutions.gap > tol * primal * (1 if rows.is_linear else 0.5)
    if objective.is_hard or not np.count_nonzero(is_loose):
        return np.inf
    if not rows.is_linear:
        # Errors of `tol` in many rows can add up to more than a rare class's whole loss.
        is_loose &= primal > _constant_losses(problems) * (1 + tol / 2)
    with np.errstate(over="ignore"):
        needed = violation * tol * primal / np.fmax(solutions.gap, 1e-300) / 4
    return np.where(is_loose, needed, np.inf)


def _without_flat(rows: Rows, problems: Problems, solutions: Solutions) -> Solutions:
    """Marks the nu classifiers that have no margin. Any feasible |w| bounds the optimum's."""
    share = _FLAT_IN_WEIGHTS if rows.is_linear else _FLAT_IN_KERNEL
    size = problems.sums(np.abs(solutions.coef))
    most = solutions.squared_norm + size * solutions.noise
    if rows.is_linear:
        most = (solutions.weights**2).sum(1)
    is_flat = (most <= share * rows.kernel_bound * size**2) & (~solutions.are(Status.UNFINISHED))
    return solutions._replace(status=np.where(is_flat, int(Status.NO_MARGIN), solutions.status))


def _seek_margin(
    rows: Rows, problems: Problems, start: Solutions, budget: Budget, options: Options
) -> Solutions:
    """Goes on, with bounded effort, with nu classifiers whose margin has yet to show."""
    effort = _SEARCH_ITERATIONS + _SEARCH_ITERATIONS_PER_ROW * problems.sizes.max()
    limit = min(options.max_iter, int(start.n_iter.max() + effort))
    limited = options if rows.is_linear else options._replace(max_iter=limit)
    found = _follow_route(rows, problems, start, budget, limited)
    is_seen, is_spent = found.margins > found.violation, found.n_iter >= limited.max_iter
    status = np.where(is_spent & is_seen, Status.CONVERGED, found.status)  # so that it goes on
    has_failed = (is_spent | (status == Status.STALLED)) & ~is_seen
    status = np.where(has_failed, Status.NO_MARGIN, status)
    return found._replace(status=np.where(found.n_iter >= options.max_iter, found.status, status))


def _tighten(
    rows: Rows, problems: Problems, solutions: Solutions, budget: Budget, options: Options
) -> Solutions:
    """Goes on with the solutions whose scale the tolerance turns out to swamp."""
    if not problems.objective.shows_dual:
        return solutions
    seeks_margin = problems.objective.seeks_margin
    for rounds_left in range(_MAX_TIGHTENINGS, -1, -1):
        solutions = _without_flat(rows, problems, solutions) if seeks_margin else solutions
        needed = _needed_violation(rows, problems, solutions)
        is_loose = solutions.are(Status.CONVERGED) & ~(solutions.violation < needed)
        if not np.count_nonzero(is_loose):
            break
        is_unseen = is_loose & seeks_margin & (solutions.margins <= solutions.violation)
        if not (rounds_left and budget.has_time()):
            end = (
                Status.UNFINISHED
                if budget.timed_out
                else np.where(is_unseen, Status.NO_MARGIN, Status.STALLED)
            )
            return solutions._replace(status=np.where(is_loose, end, solutions.status))
        loose = np.flatnonzero(is_unseen if is_unseen.any() else is_loose)
        aims = np.maximum(needed, solutions.violation / _MAX_FALL)[loose] / 2
        stricter = replace(problems.take(loose), units=aims / problems.tol + 1e-300)
        start = solutions.take(problems, loose).with_status(Status.UNFINISHED)
        go_on = _seek_margin if is_unseen.any() else _follow_route
        solutions = solutions.replaced(
            problems, loose, go_on(rows, stricter, start, budget, options)
        )
    return solutions


def _without_spare_size(
    rows: Rows, problem: Problems, solution: Solutions, budget: Budget, options: Options
) -> Solutions:
    """A nu regression that cannot use all the size that nu gives its coefficients has no tube.

    The rest lies on both sides of the rows, where its rounding can swamp them. Without nu it goes.
    """
    size = (problem.objective.nu or 0) * problem.totals.item()
    is_swamped = _ROUNDING * size * rows.kernel_bound > problem.tol * problem.units[0]
    if not is_swamped or np.abs(solution.coef).sum() > size / 2 or budget.timed_out:
        return solution
    plain = replace(problem, objective=problem.objective._replace(nu=None))
    start = warm_start(rows, plain, solution.coef, None)._replace(n_iter=solution.n_iter)
    found = solve(rows, plain, start, budget, options)
    return found if np.abs(found.coef).sum() <= size else solution.with_status(Status.STALLED)


def _summing_to_zero(problems: Problems, solutions: Solutions) -> Solutions:
    """In a nu regression a row's two sides may nearly cancel, and leave their rounding behind.

    Coefficients that are balanced stay as they are: on a huge row, any move shows in the scores.
    """
    if problems.are_balanced(solutions.coef).all():
        return solutions
    lower, upper = -problems.costs * (solutions.coef < 0), problems.costs * (solutions.coef > 0)
    totals = np.zeros(len(problems))
    return solutions._replace(
        coef=_core.feasible(solutions.coef, lower, upper, problems.starts, totals)
    )


def solve(
    rows: Rows, problems: Problems, start: Solutions, budget: Budget, options: Options
) -> Solutions:
    """The one way in to the solvers."""
    solutions = start
    if not budget.timed_out:
        solutions = _follow_route(rows, problems, start, budget, options)
        solutions = _tighten(rows, problems, solutions, budget, options)
        if problems.objective.learns_margin and problems.objective.loss is Loss.TUBE:
            solutions = _without_spare_size(rows, problems, solutions, budget, options)
            solutions = _summing_to_zero(problems, solutions)
    weights = (
        solutions.weights if isinstance(solutions.weights, np.ndarray) else solutions.weights.data
    )
    if solutions.any_is(Status.DIVERGED) or np.count_nonzero(np.isfinite(weights)) < weights.size:
        raise ValueError("The solver overflowed: C, the weights or the data are too large.")
    return with_suitable_intercepts(rows, problems, solutions, budget)


class Shortfall(NamedTuple):
    """Of the problem that ended furthest from its tolerance. The worst of several is their max."""

    distance: float
    complaint: str | None


NO_SHORTFALL = Shortfall(-np.inf, None)


def shortfall(rows: Rows, problems: Problems, solutions: Solutions, options: Options) -> Shortfall:
    if not (solutions.any_is(Status.MAX_ITER) or solutions.any_is(Status.STALLED)):
        return NO_SHORTFALL
    is_short, units = solutions.are_short(), problems.units
    if problems.objective.seeks_margin:
        units = np.where(solutions.margins > 0, solutions.margins, units)
    distances = np.where(is_short, np.fmin(solutions.violation / units, np.inf), -1)
    if rows.is_linear and problems.objective.nu is None:  # whose gap `tol` bounds too
        gaps = solutions.gap / (solutions.primal + 1e-300)
        distances = np.where(is_short & (distances <= problems.tol), gaps, distances)
    worst = distances.argmax()
    is_kkt = (
        problems.objective.shows_dual and solutions.violation[worst] > problems.tol * units[worst]
    )
    measure = "KKT violation" if is_kkt or not rows.is_linear else "duality gap"
    state = f"with a {measure} of {distances[worst]:.2g} (tol={problems.tol:g})"
    if solutions.n_iter[worst] >= options.max_iter:
        complaint = f"stopped at max_iter={options.max_iter} {state}. Raise max_iter, or scale X."
    elif problems.objective.seeks_margin:
        complaint = f"stalled {state}: the margin is too narrow for float64. Raise nu, or scale X."
    elif problems.objective.is_hard:
        complaint = f"stalled {state}: the margin is too narrow for float64 beside X. Scale X."
    else:
        complaint = (
            f"stalled {state}: the problem is too ill-conditioned for float64, with kernel values "
            f"up to {rows.kernel_bound:.2g} and coefficients up to "
            f"{np.abs(solutions.coef).max():.2g}. Scale the data, lower C, gamma or degree, or "
            "raise tol."
        )
    return Shortfall(distances[worst], complaint)
