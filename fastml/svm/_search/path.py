"""Fits a machine at one C after another, each starting from the last one's solution."""

from copy import copy
from typing import Any

import numpy as np

from fastml._models.decision import KernelDecision
from fastml._solvers.problems import Problems, Solutions, as_folds
from fastml._solvers.starts import start_from_cheaper
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_samples
from fastml.svm._kernel_fitting import fit_machine, loss_of
from fastml.svm._kernel_task import KernelTask, Settings
from fastml.svm._linear_fitting import fit_linear_machine
from fastml.svm._linear_task import LinearTask
from fastml.svm._machine import KernelMachine
from fastml.svm._task import Solved, Task


def fit_once(
    machine: Any,
    training: Training,
    X: Data,
    y: Data,
    weights: Array | None,
    wants_unfinished: bool = True,
) -> None:
    """The machine's own `fit`, within the search's time."""
    if isinstance(machine, KernelMachine):
        fit_machine(machine, training, X, y, weights, wants_unfinished)
    else:
        fit_linear_machine(machine, training, X, y, weights)


class Path:
    """The fits of an unfitted `machine` for several folds, each of which weighs the same rows."""

    def __init__(
        self,
        training: Training,
        machine: Any,
        X: Data,
        y: Array,
        weights: Array | None,
        fold_weights: list[Array | None],
    ) -> None:
        self.training, self.machine, self.fold_weights = training, machine, fold_weights
        X = check_samples(machine, X, training.n_threads, reset=True)
        self.task: Task = (
            KernelTask(Settings.of(machine), loss_of(machine), X, y, weights, training.n_threads)
            if isinstance(machine, KernelMachine)
            else LinearTask(machine, X, y, weights, training.n_threads)
        )
        #: The last C that was solved, and each batch of its problems, with all their folds.
        self.C = 1.0
        self.cheaper: list[tuple[Problems, Solutions]] = []

    def fit(self, C: float) -> list[Any]:
        """A new machine for each fold, or none if time runs out. C must rise from call to call."""
        cheaper, self.cheaper = self.cheaper, []  # after a failure, the next C starts afresh
        batches: list[Solved] = []
        for posed in zip(*(self.task.pose(C, weights) for weights in self.fold_weights)):
            start = start_from_cheaper(*cheaper.pop(0), C / self.C) if cheaper else None
            problems = as_folds([problems for _, problems in posed])
            batches.append(self.task.solve(posed[0][0], problems, start, self.training))
            self.training.complain(self.task.shortfall(batches[-1]).complaint)
            if not self.training.has_time():
                return []
        self.C, self.cheaper = C, [(problems, solutions) for _, problems, solutions in batches]
        machines = [copy(self.machine) for _ in self.fold_weights]
        for fold, machine in enumerate(machines):
            machine.__dict__.update(
                self.task.keep(C, (_fold_of(each, fold) for each in batches)), C=C
            )
            model = vars(machine).get("_model")
            if model is not None and isinstance(model.decision, KernelDecision):
                model.decision.expect_one_use()
        return machines


def _fold_of(solved: Solved, fold: int) -> Solved:
    batch, problems, solutions = solved
    if problems.n_folds == 1:
        return solved
    count = len(problems) // problems.n_folds
    chosen = np.arange(fold * count, (fold + 1) * count)
    return Solved(batch, problems.take(chosen), solutions.take(problems, chosen))
