"""One piece of a search: every C, in rising order, for one gamma and one fold."""

import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing  # public, despite its name

from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml.svm._classifiers import SVC
from fastml.svm._duals import Dual
from fastml.svm._machine import KernelMachine
from fastml.svm._regressors import SVR


class _Remembering:
    """A solver that starts each fit's problems from the last fit's solutions, scores and all."""

    def __init__(self, solver: Any) -> None:
        self.solver, self.growth = solver, 1.0
        self.earlier: deque[Dual] = deque()
        self.solved: deque[Dual] = deque()

    def solve(self, duals: list[Dual]) -> None:
        for dual in duals if self.earlier else ():
            dual.start_from_cheaper(self.earlier.popleft(), self.growth)
        self.solver.solve(duals)
        self.solved += duals


class _OnPath(KernelMachine):
    """For fits to the same rows, with the same Training, that differ only in C."""

    def _solver(self, training: Training, X: Matrix, rows: Array) -> Any:
        if "_memory" not in vars(self):
            self._memory = _Remembering(super()._solver(training, X, rows))
        else:
            self._memory.earlier, self._memory.solved = self._memory.solved, deque()
            self._memory.growth = self._cost() / self._fitted_cost
        return self._memory


class PathSVC(_OnPath, SVC):
    pass


class PathSVR(_OnPath, SVR):
    pass


class Plan(NamedTuple):
    """What all the pieces of a search share, the data apart."""

    machine: Any  # unfitted: a PathSVC or a PathSVR
    Cs: list[float]
    preprocessor: Any
    standardize: bool
    scorer: Any
    deadline: float  # on the wall clock, which other machines share
    stop_requests: list[bool]


class Outcome(NamedTuple):
    #: For each C, the score and the seconds of the fit and of the scoring; NaN if time ran out.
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


def walk_path(
    plan: Plan, gamma: float, fold: tuple[Array, Array], X: Data, y: Array, weights: Array | None
) -> Outcome:
    figures = np.full((len(plan.Cs), 3), np.nan)
    machine = clone(plan.machine).set_params(gamma=gamma)
    training = Training(machine)
    training.deadline = time.perf_counter() + plan.deadline - time.time()
    training.stop_requests = plan.stop_requests
    if not training.has_time():
        return Outcome(figures, None)
    train, test = fold
    train_weights, test_weights = (
        (None, {}) if weights is None else (weights[train], {"sample_weight": weights[test]})
    )
    steps, X_train = fit_steps(
        plan.preprocessor, plan.standardize, _safe_indexing(X, train), y[train], train_weights
    )
    X_test = _safe_indexing(X, test)
    for _, step in steps:
        X_test = step.transform(X_test)
    for index in np.argsort(plan.Cs):
        machine.C, started = plan.Cs[index], time.perf_counter()
        machine._fit(training, X_train, y[train], train_weights)
        if not training.has_time():
            break
        fitted = time.perf_counter()
        score = plan.scorer(machine, X_test, y[test], **test_weights)
        figures[index] = score, fitted - started, time.perf_counter() - fitted
    return Outcome(figures, training.complaint)
