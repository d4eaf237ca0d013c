"""One piece of a search: every C, in rising order, for one gamma and a few folds."""

import time
from copy import copy
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing  # public, despite its name

from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml.svm._classifiers import SVC
from fastml.svm._duals import Duals, classification, regression
from fastml.svm._machine import rows_with_weight
from fastml.svm._pairs import Pairing
from fastml.svm._regressors import SVR

Fold = tuple[Array, Array]


class PairProblems:
    """The duals of an SVC, in batches, laid out alike for any weights within the first ones."""

    def __init__(self, machine: SVC, y: Array, weights: Array | None) -> None:
        self.y = y
        self.pairing = Pairing(machine._weigh_rows(y, len(y), weights)[0], len(machine.classes_))
        self.rows, self.batches = self.pairing.rows, list(self.pairing)

    def pose(self, machine: SVC, weights: Array | None) -> list[Duals]:
        bounds = machine._bounds(machine._weigh_rows(self.y, len(self.y), weights)[1], len(self.y))
        return [
            classification(pairs.rows, pairs.signs, bounds[pairs.rows], machine.tol, pairs.starts)
            for pairs in self.batches
        ]

    def keep(self, machine: SVC, X: Matrix, solved: list[Duals]) -> None:
        machine._keep_pairs(X, self.pairing, zip(self.batches, solved))


class TubeProblems:
    """The same for an SVR."""

    def __init__(self, machine: SVR, y: Array, weights: Array | None) -> None:
        self.y, self.rows = y, rows_with_weight(weights, len(y))

    def pose(self, machine: SVR, weights: Array | None) -> list[Duals]:
        bounds = machine._bounds(weights, len(self.y))[self.rows]
        return [regression(self.rows, self.y[self.rows], bounds, machine.epsilon, machine.tol)]

    def keep(self, machine: SVR, X: Matrix, solved: list[Duals]) -> None:
        machine._keep_single(X, solved[0])


class Plan(NamedTuple):
    """What all the pieces of a search share, the data apart."""

    machine: Any  # unfitted: an SVC or an SVR
    Cs: list[float]
    preprocessor: Any
    standardize: bool
    scorer: Any
    deadline: float  # on the wall clock, which other machines share
    stop_requests: list[bool]


class Outcome(NamedTuple):
    #: For each C and fold: the score, and the seconds to fit and to score. NaN if time ran out.
    figures: Array
    complaint: str | None


def fit_steps(
    preprocessor: Any, standardize: bool, X: Data, y: Data, weights: Array | None
) -> tuple[list[tuple[str, Any]], Data]:
    """The fitted steps of a pipeline that come before the machine, and X after them."""
    steps = []
    if preprocessor is not None:
        steps.append(("preprocessor", clone(preprocessor)))
        X = steps[-1][1].fit_transform(X, y)
    if standardize:
        steps.append(("scaler", StandardScaler(with_mean=not sparse.issparse(X))))
        try:
            with np.errstate(over="raise"):
                X = steps[-1][1].fit(X, sample_weight=weights).transform(X)
        except FloatingPointError:
            raise ValueError(
                "X or the weights are too large to standardise in their floating type."
            ) from None
    return steps, X


class _Trial(NamedTuple):
    """What a fold trains and is scored on."""

    weights: Array | None
    X_test: Data
    y_test: Array
    test_options: dict[str, Array]


def _trials(
    plan: Plan, folds: list[Fold], X: Data, y: Array, weights: Array | None
) -> tuple[Data, Array, Array | None, list[_Trial]]:
    """The rows that the folds train on, with their targets and weights, and each fold's trial.

    Several folds share all the rows, and each gives weight to its own. A lone one has its steps.
    """
    rows = folds[0][0] if len(folds) == 1 else np.arange(len(y))
    steps: list[tuple[str, Any]] = []
    X_train, train_weights = X, None if weights is None else weights[rows]
    if len(folds) == 1:
        steps, X_train = fit_steps(
            plan.preprocessor, plan.standardize, _safe_indexing(X, rows), y[rows], train_weights
        )
    trials = []
    for train, test in folds:
        own_weights, X_test = train_weights, _safe_indexing(X, test)
        if len(folds) > 1:
            own_weights = fold_weights(train, weights, len(y))
        for _, step in steps:
            X_test = step.transform(X_test)
        options = {} if weights is None else {"sample_weight": weights[test]}
        trials.append(_Trial(own_weights, X_test, y[test], options))
    return X_train, y[rows], train_weights, trials


def fold_weights(train: Array, weights: Array | None, n_rows: int) -> Array:
    """The weight that each row has in a fold's training set."""
    return np.bincount(np.arange(n_rows)[train], minlength=n_rows) * (
        1.0 if weights is None else weights
    )


def walk_path(
    plan: Plan, gamma: float, folds: list[Fold], X: Data, y: Array, weights: Array | None
) -> Outcome:
    figures = np.full((len(plan.Cs), len(folds), 3), np.nan)
    machine = clone(plan.machine).set_params(gamma=gamma)
    training = Training(machine)
    training.deadline = time.perf_counter() + plan.deadline - time.time()
    training.stop_requests = plan.stop_requests
    if not training.has_time():
        return Outcome(figures, None)
    X, y, weights, trials = _trials(plan, folds, X, y, weights)
    X = machine._training_samples(training, X)
    machine._choose_kernel(training, X, weights)
    problems: Any = (PairProblems if isinstance(machine, SVC) else TubeProblems)(
        machine, y, weights
    )
    solver, machines = machine._solver(training, X, problems.rows), [copy(machine) for _ in folds]
    cheaper: list[list[Duals]] = []
    for index in np.argsort(plan.Cs):
        started, growth = time.perf_counter(), plan.Cs[index] / machines[0].C
        for machine in machines:
            machine.C = plan.Cs[index]
        posed = [problems.pose(each, trial.weights) for each, trial in zip(machines, trials)]
        for duals, solved in zip(chain(*posed), chain(*cheaper)):
            duals.start_from_cheaper(solved, growth)
        for versions in zip(*posed):
            solver.solve(*versions)
        if not training.has_time():
            break
        cheaper, seconds = posed, (time.perf_counter() - started) / len(folds)
        for fold, (machine, trial) in enumerate(zip(machines, trials)):
            started = time.perf_counter()
            problems.keep(machine, X, posed[fold])
            score = plan.scorer(machine, trial.X_test, trial.y_test, **trial.test_options)
            figures[index, fold] = score, seconds, time.perf_counter() - started
    return Outcome(figures, training.complaint)
