"""Gives a solution that was cut short the intercept that suits its coefficients."""

import numpy as np
from scipy.optimize import brentq

from fastml._budget import Budget
from fastml._solvers.problems import Loss, Problems, Solutions, Status
from fastml._solvers.rows import Rows
from fastml._statistics import dense
from fastml._typing import Array

# Once time has run out: the multiply-adds left for all the problems' scores, the rows that are
# scored in each group of a problem, and the problems that are seen to.
_LATE_COST, _LATE_ROWS, _LATE_PROBLEMS = 1e9, (16, 1000), 64


def _stratified_sample(strata: Array, size: int) -> tuple[Array, Array]:
    """Up to `size` evenly spaced places of each stratum, and how many each one stands for."""
    counts = np.bincount(strata)
    strides = -(-counts // size)
    places = np.concatenate(
        [np.flatnonzero(strata == s)[:: strides[s]] for s in counts.nonzero()[0]]
    )
    places.sort()
    return places, (counts / np.maximum(np.bincount(strata[places], minlength=len(counts)), 1))[
        strata[places]
    ]


def best_intercept(problem: Problems, scores: Array, margin: float, total: float) -> float:
    """The one at which the coefficients that the scores call for add up to `total`."""
    signs, values, costs = problem.terms
    kinks = values - problem.per_term(scores) + signs * margin
    if problem.objective.is_squared:

        def excess(intercept: float) -> float:
            return (costs * signs * np.maximum(signs * (kinks - intercept), 0)).sum()

        low, high = kinks.min(), kinks.max()
        return (
            brentq(excess, low, high, xtol=1e-9 * (high - low), disp=False) if low < high else low
        )
    # As the intercept passes a kink, the sum of the coefficients falls by that term's cost.
    order = kinks.argsort()
    falls, wanted = costs[order].cumsum(), costs[signs > 0].sum() - total
    ends = falls.searchsorted(wanted + 1e-12 * falls[-1] * np.array([-1, 1]))
    return kinks[order[ends.clip(max=len(order) - 1)]].mean()


def _suitable_intercept(rows: Rows, problem: Problems, solution: Solutions, cost: float) -> float:
    coef, loss = solution.coef, problem.objective.loss
    margin = solution.margins[0]
    margin = min(margin, 0) if loss is Loss.TUBE else max(margin, 0)
    if not rows.is_linear and solution.noise < np.inf:
        return best_intercept(problem, solution.scores, margin, coef.sum())
    support = np.flatnonzero(coef)
    strata = 1 * (problem.targets > 0)
    row_cost = rows.X.shape[1] if rows.is_linear else rows.score_cost(len(support))
    if not rows.is_linear:
        # Rows that meet their conditions add nothing to the balance, so late in a fit the free
        # ones, a stratum of their own, settle it exactly.
        strata += 2 * (coef != 0) + 2 * (np.abs(coef) == problem.costs)
    size = len(coef) if cost == np.inf else int(np.clip(cost / row_cost / 6, *_LATE_ROWS))
    places, shares = _stratified_sample(strata, size)
    numbers, starts = problem.listed_rows[places], np.array([0, len(places)])
    targets, costs = problem.targets[places], problem.costs[places] * shares
    sample = Problems(
        problem.objective, starts, numbers, targets, costs, problem.tol, problem.units
    )
    if not rows.is_linear:
        scores = rows.scores(numbers, problem.listed_rows[support], coef[support])
        return best_intercept(sample, scores, margin, (coef[places] * shares).sum())
    total = (problem.objective.nu or 0) * costs.sum() * (loss is Loss.ONE_CLASS)
    return best_intercept(
        sample, rows.linear_scores(numbers, dense(solution.weights)[0]), margin, total
    )


def with_suitable_intercepts(
    rows: Rows, problems: Problems, solutions: Solutions, budget: Budget
) -> Solutions:
    if solutions.all_are(Status.CONVERGED):
        return solutions
    objective = problems.objective
    is_short = np.isin(solutions.status, [Status.UNFINISHED, Status.MAX_ITER, Status.STALLED])
    if objective.intercept_scaling is not None or objective.n_units > 1 or not is_short.any():
        return solutions
    intercepts, chosen = solutions.intercepts.copy(), np.flatnonzero(is_short)
    if budget.timed_out:
        is_begun = ~np.isnan(solutions.violation)
        if objective.loss is Loss.HINGE:  # with no weights, the heavier class is the best answer
            heavier = np.sign(problems.sums(problems.targets * problems.costs))
            intercepts[~is_begun] = heavier[~is_begun]
        chosen = chosen[np.argsort(~is_begun[chosen], kind="stable")][:_LATE_PROBLEMS]
    cost = _LATE_COST / len(chosen) if budget.timed_out else np.inf
    for number in chosen[:, None]:
        problem, solution = problems.take(number), solutions.take(problems, number)
        intercepts[number] = _suitable_intercept(rows, problem, solution, cost)
    return solutions._replace(intercepts=intercepts)
