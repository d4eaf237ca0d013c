"""The task of a linear machine: a problem for each class against the rest, or a single one."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._labels import weigh_classes
from fastml._solvers import driver
from fastml._solvers.kernels import LINEAR
from fastml._solvers.problems import Loss, Objective, Problems, Solutions
from fastml._solvers.routes import Options
from fastml._solvers.starts import warm_start
from fastml._statistics import dense
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_targets, seed_from
from fastml.svm._figures import margins_of
from fastml.svm._scales import costs_of_rows, level_of
from fastml.svm._task import Solved, Task

# Problems are solved in batches of at most about this many rows, which bounds their memory.
_BATCH_ROWS = 1 << 22
# From this many units on, a sparse row's scores come sooner if each column's weights lie together.
_MANY_UNITS = 6


class Earlier(NamedTuple):
    """A model to start from."""

    coef: Array
    intercepts: Array
    #: For each problem, its rows' dual coefficients over their costs.
    multipliers: list[Array] | None


class OneVsRest(NamedTuple):
    """A problem for each class against the rest, or a single one for two classes."""

    factors: Array  # the classes' weights

    @property
    def n_problems(self) -> int:
        return 1 if len(self.factors) == 2 else len(self.factors)

    def pose(
        self, labels: Array, costs: Array, numbers: Array, n_threads: int = 1
    ) -> tuple[Array, Array]:
        """The signs and the costs of these problems. A label of -1 is for no weight."""
        factors, is_binary = self.factors, self.n_problems == 1
        positives = numbers[:, None] + is_binary
        is_own = np.arange(len(factors) + 1) == positives
        signs = _core.looked_up(np.where(is_own, 1.0, -1.0), labels, n_threads)
        if (factors == 1).all():
            return signs, costs if len(numbers) == 1 else np.tile(costs, len(numbers))
        # As in LIBLINEAR, with more classes a class's weight counts only in its own problem.
        shares = np.where(is_own, factors[positives], factors[0] if is_binary else 1)
        return signs, costs * _core.looked_up(shares, labels, n_threads)


def _refuse(combination: str) -> None:
    raise ValueError(f"Unsupported set of arguments: {combination} cannot be combined.")


def objective_of(machine: Any) -> Objective:
    """Of a LinearSVC or a LinearSVR. It refuses what LIBLINEAR has no solver for."""
    scaling = machine.intercept_scaling if machine.fit_intercept else 0
    plain = Objective(Loss.HINGE, intercept_scaling=scaling, shows_dual=False)
    if getattr(machine, "multi_class", None) == "crammer_singer":
        return plain._replace(loss=Loss.CRAMMER_SINGER)
    is_squared, is_l1 = machine.loss.startswith("squared"), getattr(machine, "penalty", "") == "l1"
    if is_l1 and not is_squared:
        _refuse("penalty='l1' and loss='hinge'")
    if is_l1 and machine.dual != "auto" and machine.dual:
        _refuse("penalty='l1' and dual=True")
    if not (machine.dual or is_squared):
        _refuse(f"loss={machine.loss!r} and dual=False")
    if machine.loss.endswith("hinge"):
        return plain._replace(is_squared=is_squared, is_l1=is_l1)
    return plain._replace(loss=Loss.TUBE, epsilon=machine.epsilon, is_squared=is_squared)


def attributes_of(
    objective: Objective, coef: Array, intercepts: Array, n_iter: Array, primal: Array, gap: Array
) -> dict[str, Any]:
    """For a row of `coef` for each unit, and each problem's objective and relative gap."""
    scaling = objective.intercept_scaling
    attributes = {"intercept_": 0.0 if scaling == 0 else intercepts, "n_iter_": int(n_iter.max())}
    if objective.loss is Loss.TUBE:
        return attributes | {
            "coef_": coef[0],
            "objective_": primal.item(),
            "duality_gap_": gap.item(),
        }
    margins = margins_of(
        np.einsum("ij,ij->i", coef, coef) + (intercepts / (scaling or np.inf)) ** 2
    )
    return attributes | {
        "coef_": coef,
        "objective_": primal,
        "duality_gap_": gap,
        "margin_": margins,
    }


def _earlier_coef(
    earlier: Earlier, numbers: Array, problems: Problems, shape: tuple[int, ...]
) -> Array | None:
    if earlier.multipliers is None or len(earlier.multipliers) <= numbers[-1]:
        return None
    multipliers = np.concatenate([earlier.multipliers[number] for number in numbers])
    if multipliers.shape != shape:
        return None
    if multipliers.ndim == 2:
        # A row whose class has changed has multipliers of the wrong signs.
        own = multipliers[np.arange(len(multipliers)), problems.targets.astype(np.intp)]
        multipliers[own < multipliers.max(1)] = 0
    return (multipliers.T * problems.costs).T.copy()


class LinearTask(Task[Array]):
    """A batch is the numbers of some problems."""

    def __init__(
        self, machine: Any, X: Matrix, y: Data, weights: Array | None, n_threads: int
    ) -> None:
        self.X, self.weights, self.tol = X, weights, machine.tol
        self.objective, self.level, self.n_problems = objective_of(machine), 0.0, 1
        #: The problems that are solved have this many times the machine's own objective.
        self.stretch = 1
        if self.objective.loss is Loss.TUBE:
            self.y = check_targets(y, X.shape[0], multi_output=False)
            if self.objective.intercept_scaling is None:
                self.level = level_of(self.y, weights)
        else:
            self._take_classes(y, machine.class_weight)
        seed = 0 if machine.random_state is None else seed_from(machine.random_state)
        self.options = Options(
            machine.max_iter, dual=machine.dual, seed=seed, n_sharing=self.n_problems
        )
        self.rows = driver.lay_out(X, LINEAR, self.objective, self.options, n_threads)
        self.shape = self.n_problems * self.objective.n_units, X.shape[1]

    def _take_classes(self, y: Data, class_weight: Any) -> None:
        self.classes, factors, self.labels = weigh_classes(
            y, self.X.shape[0], self.weights, class_weight
        )
        self.each, self.may_drop_rows = OneVsRest(factors), class_weight is not None
        if self.objective.loss is Loss.HINGE:
            self.n_problems = self.each.n_problems
        elif len(self.classes) > 2:
            self.objective = self.objective._replace(n_units=len(self.classes))
        else:  # the two classes' weights are opposite, and their difference a hinge machine at 2 C
            self.objective, self.stretch = self.objective._replace(loss=Loss.HINGE), 2

    def _targets_and_costs(self, costs: Array, numbers: Array) -> tuple[Array, Array]:
        if self.objective.loss is Loss.TUBE:
            return self.y - self.level, costs
        if self.weights is not None or self.may_drop_rows:
            costs = costs * (self.labels >= 0)
        if self.objective.loss is Loss.CRAMMER_SINGER:
            return np.maximum(self.labels, 0.0), costs * self.each.factors[self.labels]
        return self.each.pose(self.labels, costs, numbers, self.rows.n_threads)

    def pose(self, C: float, weights: Array | None) -> Iterator[tuple[Array, Problems]]:
        n_rows = self.X.shape[0]
        row_costs = costs_of_rows(self.stretch * C, weights, n_rows)
        size = max(self.rows.n_threads, _BATCH_ROWS // n_rows)
        for first in range(0, self.n_problems, size):
            numbers = np.arange(first, min(first + size, self.n_problems))
            targets, costs = (each.ravel() for each in self._targets_and_costs(row_costs, numbers))
            starts, units = n_rows * np.arange(len(numbers) + 1), np.ones(len(numbers))
            yield numbers, Problems(self.objective, starts, None, targets, costs, self.tol, units)

    def units(self, numbers: Array) -> slice:
        """The rows of `coef_` that belong to a batch of problems."""
        return slice(
            numbers[0] * self.objective.n_units, (numbers[-1] + 1) * self.objective.n_units
        )

    def start_from(self, earlier: Earlier, numbers: Array, problems: Problems) -> Solutions | None:
        if earlier.coef.shape != self.shape:
            return None
        units, n_units = self.units(numbers), self.objective.n_units
        coef = np.ascontiguousarray(earlier.coef[units])
        model = self.rows.inwards(coef, earlier.intercepts[units] - self.level)
        shape = problems.costs.shape + (n_units,) * (n_units > 1)
        return warm_start(
            self.rows, problems, _earlier_coef(earlier, numbers, problems, shape), model
        )

    def keep(self, C: float, batches: Iterable[Solved[Array]]) -> dict[str, Any]:
        is_by_column = self.shape[0] >= _MANY_UNITS and not isinstance(self.X, np.ndarray)
        coef = np.zeros(self.shape, order="F" if is_by_column else "C")
        intercepts = np.zeros(self.shape[0])
        n_iter, primal, gap = figures = np.zeros((3, self.n_problems))
        for numbers, _, solutions in batches:
            units = self.units(numbers)
            weights, intercepts[units] = self.rows.outwards(solutions.weights, solutions.intercepts)
            coef[units] = dense(weights)
            figures[:, numbers] = solutions.n_iter, solutions.primal, solutions.gap
        primal, gap = primal / self.stretch, gap / (primal + 1e-300)
        found = attributes_of(self.objective, coef, intercepts + self.level, n_iter, primal, gap)
        return found if self.objective.loss is Loss.TUBE else found | {"classes_": self.classes}
