"""Calibrates a classifier's scores on inner folds, which start from the full solution."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._linear import linear_scores
from fastml._solvers import driver
from fastml._solvers.problems import Problems, Solutions, as_folds, joined
from fastml._solvers.starts import restarted
from fastml._statistics import dense, shuffled_ranks
from fastml._typing import Array
from fastml.svm._kernel_task import KernelTask
from fastml.svm._linear_task import LinearTask
from fastml.svm._task import Solved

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
    return _sigmoids(values, signed_weights, problems.starts, budget)


def fit_linear_sigmoids(task: LinearTask, solved: Solved, budget: Budget) -> Array:
    """The same (2, n_units) for the scores of a linear classifier, each against the rest."""

    def scores_of(solutions: Solutions) -> Array:
        weights = np.ascontiguousarray(dense(solutions.weights))
        return linear_scores(task.rows.X, weights, solutions.intercepts.copy(), budget.n_threads)

    numbers, problems, full = solved
    values = full_values = scores_of(full)
    n_folds, folds = _folds(task.labels + 1, len(task.classes), task.options.seed)
    for fold in range(n_folds):
        others = replace(problems, costs=problems.costs * np.tile(folds != fold, len(problems)))
        solutions = task.solve(numbers, others, restarted(full), budget).solutions
        if budget.timed_out:
            break
        scores = scores_of(solutions)
        scores += (full_values - scores).mean(0)  # the full machine's level, as in `_held_out`
        values = np.where((folds == fold)[:, None], scores, values)
    classes = np.arange(task.shape[0])[task.units(numbers), None] + (task.shape[0] == 1)
    weights = (task.labels >= 0) * (1.0 if task.weights is None else task.weights)
    signed_weights = np.where(task.labels == classes, weights, -weights)
    starts = len(values) * np.arange(len(classes) + 1)
    return _sigmoids(values.T.ravel(), signed_weights.ravel(), starts, budget)


def _sigmoids(values: Array, signed_weights: Array, starts: Array, budget: Budget) -> Array:
    sigmoids = np.tile([[-1.0], [0.0]], len(starts) - 1)
    for number, (first, end) in enumerate(pairwise(starts)):
        is_late = not budget.has_time()
        if is_late and number >= _PAIRS_FITTED_LATE:
            break
        span = slice(first, end, is_late * (end - first) // _ROWS_FITTED_LATE + 1)
        sigmoids[:, number] = _core.fit_sigmoid(values[span].copy(), signed_weights[span].copy())
    return sigmoids


def _folds(strata: Array, n_classes: int, seed: int) -> tuple[int, Array]:
    """Their number, and the one that holds each row out."""
    n_folds = _FOLDS_FOR_TWO_CLASSES if n_classes == 2 else _FOLDS_FOR_MORE
    folds = shuffled_ranks(strata, np.random.default_rng(seed)) % n_folds
    folds[np.bincount(strata)[strata] == 1] = -1  # a fold must not hold out all of a class
    return n_folds, folds


def _held_out(
    task: KernelTask, problems: Problems, full: Solutions, seed: int, budget: Budget
) -> Array:
    """Each row's value in the fold that holds it out, where that fold has a machine."""
    strata = 2 * problems.spread(np.arange(len(problems))) + (problems.targets > 0)
    n_folds, folds = _folds(strata, len(task.classes), seed)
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
