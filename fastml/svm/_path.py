"""One piece of a search: every C, in rising order, for one gamma and a few folds."""

import time
from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing  # public, despite its name

from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml.svm._classifiers import SVC
from fastml.svm._costs import rows_with_weight
from fastml.svm._duals import Duals, regression
from fastml.svm._pairs import Pairing
from fastml.svm._regressors import SVR
from fastml.svm._steps import Steps, fit_steps

Fold = tuple[Array, Array]


class PairProblems:
    """The duals of an SVC, in batches, laid out alike for any weights within the first ones."""

    def __init__(self, machine: SVC, y: Array, weights: Array | None) -> None:
        self.y = y
        self.pairing = Pairing(machine._weigh_rows(y, len(y), weights)[0], len(machine.classes_))
        self.rows = self.pairing.rows

    def pose(self, machine: SVC, weights: Array | None) -> Iterator[Duals]:
        bounds = machine._bounds(machine._weigh_rows(self.y, len(self.y), weights)[1], len(self.y))
        for pairs in self.pairing:
            yield machine._pose_pairs(pairs, bounds)

    def keep(self, machine: SVC, X: Matrix, solved: list[Duals]) -> None:
        machine._keep_pairs(X, self.pairing, zip(self.pairing, solved))


class TubeProblems:
    """The same for an SVR."""

    def __init__(self, machine: SVR, y: Array, weights: Array | None) -> None:
        self.y, self.rows = y, rows_with_weight(weights, len(y))

    def pose(self, machine: SVR, weights: Array | None) -> Iterator[Duals]:
        bounds = machine._bounds(weights, len(self.y))[self.rows]
        yield regression(self.rows, self.y[self.rows], bounds, machine.epsilon, machine.tol)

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


class _Trial(NamedTuple):
    """What a fold trains and is scored on."""

    weights: Array | None
    X_test: Data
    y_test: Array
    test_options: dict[str, Array]


def _trial(
    own_weights: Array | None, test: Array, steps: Steps, X: Data, y: Array, weights: Array | None
) -> _Trial:
    X_test = _safe_indexing(X, test)
    for _, step in steps:
        X_test = step.transform(X_test)
    options = {} if weights is None else {"sample_weight": weights[test]}
    return _Trial(own_weights, X_test, y[test], options)


def fold_weights(train: Array, weights: Array | None, n_rows: int) -> Array:
    """The weight that each row has in a fold's training set."""
    return np.bincount(np.arange(n_rows)[train], minlength=n_rows) * (
        1.0 if weights is None else weights
    )


def walk_path(
    plan: Plan, gamma: float, folds: list[Fold], X: Data, y: Array, weights: Array | None
) -> Outcome:
    """Several folds share all the rows, each weighing its own. A lone one may have steps."""
    figures = np.full((len(plan.Cs), len(folds), 3), np.nan)
    machine = clone(plan.machine).set_params(gamma=gamma)
    training = Training(machine)
    training.deadline = time.perf_counter() + plan.deadline - time.time()
    training.stop_requests = plan.stop_requests
    if not training.has_time():
        return Outcome(figures, None)
    if len(folds) > 1:
        trials = [
            _trial(fold_weights(train, weights, len(y)), test, [], X, y, weights)
            for train, test in folds
        ]
    else:
        train, test = folds[0]
        own_weights = None if weights is None else weights[train]
        steps, X_train = fit_steps(
            plan.preprocessor,
            plan.standardize,
            _safe_indexing(X, train),
            y[train],
            own_weights,
            training.n_threads,
        )
        if not training.has_time():
            return Outcome(figures, None)
        trials = [_trial(own_weights, test, steps, X, y, weights)]
        X, y, weights = X_train, y[train], own_weights
    if training.has_time():
        _walk(plan, training, machine, trials, X, y, weights, figures)
    return Outcome(figures, training.complaint)


def _walk(
    plan: Plan,
    training: Training,
    machine: Any,
    trials: list[_Trial],
    X: Data,
    y: Array,
    weights: Array | None,
    figures: Array,
) -> None:
    X = machine._training_samples(training, X)
    machine._choose_kernel(training, X, weights)
    problems: Any = (PairProblems if isinstance(machine, SVC) else TubeProblems)(
        machine, y, weights
    )
    solver, machines = machine._solver(training, X, problems.rows), [copy(machine) for _ in trials]
    # For each batch of problems, a version for each fold.
    solved: dict[int, tuple[Duals, ...]] = {}
    for index in np.argsort(plan.Cs):
        started, growth = time.perf_counter(), plan.Cs[index] / machines[0].C
        for machine in machines:
            machine.C = plan.Cs[index]
        posed = [problems.pose(each, trial.weights) for each, trial in zip(machines, trials)]
        for batch, versions in enumerate(zip(*posed)):
            for duals, cheaper in zip(versions, solved.get(batch, ())):
                duals.start_from_cheaper(cheaper, growth)
            solver.solve(*versions)
            solved[batch] = versions
            if not training.has_time():
                return
        seconds = (time.perf_counter() - started) / len(trials)
        for fold, (machine, trial) in enumerate(zip(machines, trials)):
            started = time.perf_counter()
            problems.keep(machine, X, [versions[fold] for versions in solved.values()])
            score = plan.scorer(machine, trial.X_test, trial.y_test, **trial.test_options)
            figures[index, fold] = score, seconds, time.perf_counter() - started
            if not training.has_time():
                return
