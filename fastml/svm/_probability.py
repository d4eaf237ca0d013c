"""Calibrates each pair's value on inner folds, which start from the full solution."""

from dataclasses import replace

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._solvers import driver
from fastml._solvers.problems import Problems, Solutions, as_folds, joined
from fastml._solvers.starts import restarted
from fastml._statistics import shuffled_ranks
from fastml._typing import Array
from fastml.svm._task import KernelTask, Solved

# Coupling averages out the noise of the pairs, so several classes need fewer folds than two.
_FOLDS_FOR_TWO_CLASSES, _FOLDS_FOR_MORE = 5, 3
# Rows with a wider margin than this neither shape a fold's machine nor, held out, the sigmoid.
_NEAR = 1.3
# Even after max_time this many pairs get a sigmoid, each from about this many rows at most.
_PAIRS_FITTED_LATE, _ROWS_FITTED_LATE = 50, 20_000


def fit_sigmoids(task: KernelTask, solved: Solved, seed: int, budget: Budget) -> Array:
    """Platt's slopes and offsets (2, n_pairs). Once time has run out, many are a plain guess."""
    pairs, problems, solutions = solved
    values = solutions.scores + problems.spread(solutions.intercepts)
    if budget.has_time():
        is_near = (values * problems.targets < _NEAR) | (solutions.coef != 0)
        is_near[problems.starts[:-1]] = is_near[problems.starts[1:] - 1] = True  # both classes
        near = np.flatnonzero(is_near)
        values[near] = _held_out(task, problems.part(near), solutions.part(near), seed, budget)
    signed_weights = problems.targets * (1 if task.weights is None else task.weights[pairs.rows])
    sigmoids = np.tile([[-1.0], [0.0]], len(problems))
    for number, (first, end) in enumerate(zip(problems.starts, problems.starts[1:])):
        is_late = not budget.has_time()
        if is_late and number >= _PAIRS_FITTED_LATE:
            break
        span = slice(first, end, is_late * (end - first) // _ROWS_FITTED_LATE + 1)
        sigmoids[:, number] = _core.fit_sigmoid(values[span].copy(), signed_weights[span].copy())
    return sigmoids


def _held_out(
    task: KernelTask, problems: Problems, full: Solutions, seed: int, budget: Budget
) -> Array:
    """Each row's value in the fold that holds it out, where that fold has a machine."""
    n_folds = _FOLDS_FOR_TWO_CLASSES if len(task.classes) == 2 else _FOLDS_FOR_MORE
    strata = 2 * problems.spread(np.arange(len(problems))) + (problems.targets > 0)
    folds = shuffled_ranks(strata, np.random.default_rng(seed)) % n_folds
    folds[np.bincount(strata)[strata] == 1] = -1  # a fold must not hold out all of a class
    held_out = as_folds(
        [replace(problems, costs=problems.costs * (folds != k)) for k in range(n_folds)]
    )
    solutions = driver.solve(
        task.rows, held_out, restarted(joined([full] * n_folds)), budget, task.options
    )
    values = full_values = full.scores + problems.spread(full.intercepts)
    is_known = (solutions.noise < np.inf) & ~np.isnan(solutions.violation)
    for fold, scores in enumerate(solutions.scores.reshape(n_folds, -1)):
        # A fold's own intercept leans away from the rows that it holds out, which at a small C
        # would swamp their scores. So it takes the one that matches the full machine on average.
        intercepts = problems.sums(full_values - scores) / problems.sizes
        is_held = (folds == fold) & problems.spread(is_known.reshape(n_folds, -1)[fold])
        values = np.where(is_held, scores + problems.spread(intercepts), values)
    return values
