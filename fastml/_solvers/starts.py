"""The points from which a solve begins."""

from functools import partial

import numpy as np

from fastml._solvers.problems import Problems, Solutions, Status
from fastml._solvers.rows import Rows
from fastml._statistics import dense
from fastml._typing import Array, Matrix


def cold_start(rows: Rows, problems: Problems) -> Solutions:
    count, n_rows, n_units = len(problems), len(problems.targets), problems.objective.n_units
    zeros, unknown = np.zeros(count), np.full(count, np.nan)
    # Unless the model shows them they take no memory, whose first use would cost time.
    blank = np.zeros if problems.objective.shows_dual else partial(np.broadcast_to, 0.0)
    return Solutions(
        coef=blank(n_rows if n_units == 1 else (n_rows, n_units)),
        scores=blank(n_rows),
        weights=rows.zero_weights(count * n_units),
        intercepts=np.zeros(count * n_units),
        margins=zeros + problems.objective.fixed_margin,
        noise=zeros,
        status=np.zeros(count, np.int64),
        n_iter=np.zeros(count, np.int64),
        violation=unknown,
        objective=unknown,
        gap=unknown,
        squared_norm=zeros,
    )


def warm_start(
    rows: Rows, problems: Problems, coef: Array | None, model: tuple[Matrix, Array] | None
) -> Solutions:
    """From an earlier fit, perhaps to other data: its coefficients, its linear model, or both."""
    cold = cold_start(rows, problems)
    start = cold._replace(noise=cold.noise + np.inf, coef=cold.coef if coef is None else coef)
    if problems.objective.seeks_margin:
        sizes = problems.sums(np.abs(start.coef))
        factors = (
            (problems.objective.nu or 0) * problems.sums(problems.costs) / np.where(sizes, sizes, 1)
        )
        start = start._replace(coef=start.coef * problems.spread(factors))
    if model is None or problems.objective.nu is not None:
        return start
    start = start._replace(weights=model[0], intercepts=model[1])
    if problems.objective.is_hard or problems.objective.n_units > 1:
        return start
    for number in np.arange(len(problems))[:, None]:
        if _is_worse_than_zero(rows, problems.take(number), start.take(problems, number)):
            start = start.replaced(problems, number, cold.take(problems, number))
    return start


def _is_worse_than_zero(rows: Rows, problem: Problems, start: Solutions) -> bool:
    weights, objective = dense(start.weights)[0], problem.objective
    with np.errstate(over="ignore", invalid="ignore"):
        scores = rows.linear_scores(problem.rows, weights) + start.intercepts
        ours, zero = (
            (problem.costs * problem.slack(each, start.margins) ** (1 + objective.is_squared)).sum()
            for each in (scores, 0 * problem.targets)
        )
        penalty = np.abs(weights).sum() if objective.is_l1 else np.square(weights).sum() / 2
    return not ours + penalty <= zero * 1.01


def restarted(solutions: Solutions) -> Solutions:
    """As the start of other problems on the same rows."""
    return solutions._replace(n_iter=0 * solutions.n_iter).with_status(Status.UNFINISHED)


def start_from_cheaper(cheaper: Problems, solved: Solutions, growth: float) -> Solutions:
    """For the same problems at costs that are `growth` times as large."""
    if cheaper.objective.n_units > 1 or cheaper.objective.is_squared:  # no bound at C
        return restarted(solved)
    is_used = solved.coef != 0
    is_bounded = is_used & (np.abs(solved.coef) == cheaper.costs)
    # Coefficients at their bounds grow with C; free ones stay much as they are.
    factors = np.where(cheaper.sums(is_bounded) > 0.8 * cheaper.sums(is_used), growth, 1.0)
    if (factors == 1).all():
        return restarted(solved)
    each = cheaper.spread(factors)
    scores = solved.scores * each if cheaper.objective.shows_dual else solved.scores
    return restarted(solved)._replace(
        coef=solved.coef * each, scores=scores, noise=solved.noise * factors
    )
