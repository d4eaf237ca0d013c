"""Fits a machine at one C after another, each starting from the last one's solution."""

from collections.abc import Iterator
from copy import copy
from typing import Any

from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml.svm._classifiers import SVC
from fastml.svm._costs import rows_with_weight
from fastml.svm._duals import Duals, regression
from fastml.svm._pairs import Pairing
from fastml.svm._regressors import SVR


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
        self.X = machine._training_samples(training, X)
        machine._choose_kernel(training, self.X, weights)
        kind: Any = PairProblems if isinstance(machine, SVC) else TubeProblems
        self.problems = kind(machine, y, weights)
        self.solver = machine._solver(training, self.X, self.problems.rows)
        #: The last C that was solved, and for each batch of its problems the duals of each fold.
        self.C = 1.0
        self.solved: list[tuple[Duals, ...]] = []

    def fit(self, C: float) -> list[Any]:
        """A new machine for each fold, or none if time runs out. C must rise from call to call."""
        self.machine.C = C
        machines = [copy(self.machine) for _ in self.fold_weights]
        cheaper, growth, solved = self.solved, C / self.C, []
        self.solved = []  # after a failure, the next C starts afresh
        for batch in zip(*map(self.problems.pose, machines, self.fold_weights)):
            for duals, start in zip(batch, cheaper.pop(0) if cheaper else ()):
                duals.start_from_cheaper(start, growth)
            self.solver.solve(*batch)
            solved.append(batch)
            if not self.training.has_time():
                return []
        self.C, self.solved = C, solved
        for machine, own in zip(machines, zip(*solved)):
            self.problems.keep(machine, self.X, list(own))
        return machines
