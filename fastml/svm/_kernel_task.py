"""The task of a kernel machine: a problem for each pair of classes, or a single one."""

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import repeat
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._labels import weigh_classes
from fastml._models.attributes import Attributes, with_model
from fastml._solvers import driver
from fastml._solvers.hard_margin import UNBOUNDED
from fastml._solvers.kernels import KERNELS
from fastml._solvers.problems import Loss, Objective, Problems, Solutions, Status
from fastml._solvers.routes import NO_LIMIT, Options
from fastml._solvers.rows import Columns
from fastml._statistics import (
    column_mean_and_variance,
    dense,
    largest,
    picked_rows,
    stacked,
    stored_per_row,
)
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_targets
from fastml.svm._figures import Figures
from fastml.svm._pairs import Pairing, Pairs
from fastml.svm._scales import costs_of_rows, level_of, score_units
from fastml.svm._separation import not_separable
from fastml.svm._task import Solved, Task

#: The pairs of classes, and with them the time and the memory, grow with the square of this.
MAX_CLASSES = 2000
# Pairs are solved in batches of about this many rows, which bounds their memory. A hard margin's
# are small, since SMO labours in vain on classes that overlap.
_BATCH_ROWS, _HARD_BATCH_ROWS = 1 << 19, 1 << 13
# From this share of stored values on, a linear model's weights are faster dense.
_DENSE_SHARE = 0.15


class Settings(NamedTuple):
    """A kernel machine's parameters. The defaults stand for those that it does not have."""

    kernel: Any = "linear"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    C: float = 1.0
    nu: float | None = None
    epsilon: float = 0.0
    class_weight: Any = None
    intercept_scaling: float | None = None
    max_iter: int = -1
    precision: str = "float64"
    cache_size: float = 200
    shrinking: bool = True

    @classmethod
    def of(cls, machine: object) -> "Settings":
        return cls._make(map(getattr, repeat(machine), cls._fields, cls._field_defaults.values()))


@np.errstate(over="ignore")
def scale_gamma(X: Matrix, weights: Array | None, n_threads: int) -> float:
    """1 / (n_features * the variance of all entries), with rows counted by their weights."""
    means, variances = column_mean_and_variance(Columns(X).narrowed(X), weights, n_threads)
    mean, n_unused = float(np.add.reduce(means)) / X.shape[1], X.shape[1] - len(means)
    total = float(np.add.reduce(variances + np.square(means - mean))) + n_unused * mean * mean
    # A spread of a few roundings is that of a constant.
    return 1 / total if sqrt(total / X.shape[1]) > 1e-15 * abs(mean) + 1e-150 else 1.0


class KernelTask(Task[Pairs]):
    """If the kernel is a callable, X is the matrix of its values."""

    def __init__(
        self,
        settings: Settings,
        loss: Loss,
        X: Matrix,
        y: Data,
        weights: Array | None,
        n_threads: int,
    ) -> None:
        self.settings, self.X, self.y, self.weights = settings, X, y, weights
        is_hard = loss is Loss.HINGE and np.inf == settings.C
        self.objective = Objective(
            loss,
            settings.epsilon,
            settings.nu,
            is_hard=is_hard,
            intercept_scaling=settings.intercept_scaling,
        )
        self.classes, self.level = np.zeros(1), 0.0
        labels = np.zeros(X.shape[0], np.intp) if weights is None else (weights > 0) - 1
        if loss is Loss.HINGE:
            self.classes, self.class_factors, labels = self._classes(weights)
        if loss is Loss.TUBE:
            self.y = check_targets(y, X.shape[0], multi_output=False)
            self.level = level_of(self.y, weights)
        self.labels = labels
        #: A pair's first class is positive, but in the attributes of two classes the second.
        self.sign = -1.0 if len(self.classes) == 2 else 1.0
        self.pairing = Pairing(
            labels, len(self.classes), _HARD_BATCH_ROWS if is_hard else _BATCH_ROWS
        )
        name = "precomputed" if callable(settings.kernel) else settings.kernel
        self.kernel = (
            name,
            self._gamma(name, n_threads),
            float(settings.coef0),
            int(settings.degree),
        )
        self.options = Options(
            NO_LIMIT if settings.max_iter < 0 else settings.max_iter,
            settings.precision,
            int(min(settings.cache_size * 2**20, 2**60)),
            settings.shrinking,
        )
        kernel = KERNELS[name](*self.kernel[1:])
        self.rows = driver.lay_out(
            X, kernel, self.objective, self.options, n_threads, self.pairing.rows
        )

    def on_rows(self, rows: Array) -> "KernelTask":
        """The same task on some of the rows, with gamma and the class weights of them all."""
        task, is_pairwise = copy(self), self.kernel[0] == "precomputed"
        task.X = self.X[np.ix_(rows, rows)] if is_pairwise else self.X[rows]
        task.labels = self.labels[rows]
        task.weights = None if self.weights is None else self.weights[rows]
        task.y = self.y[rows] if self.objective.loss is Loss.TUBE else None
        task.pairing = Pairing(task.labels, len(self.classes), self.pairing.batch_rows)
        task.rows = driver.lay_out(
            task.X, self.rows.kernel, self.objective, self.options, self.rows.n_threads
        )
        return task

    def _classes(self, weights: Array | None) -> tuple[Array, Array, Array]:
        found = weigh_classes(self.y, self.X.shape[0], weights, self.settings.class_weight)
        if len(found[0]) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(found[0]):,} classes, but a machine for each pair of them allows at "
                f"most {MAX_CLASSES:,}. If y is a quantity, use SVR; otherwise use LinearSVC."
            )
        return found

    def _gamma(self, name: str, n_threads: int) -> float:
        if name in ("linear", "precomputed"):
            return 0.0
        if self.settings.gamma == "scale":
            return scale_gamma(self.X, self.weights, n_threads)
        return 1 / self.X.shape[1] if self.settings.gamma == "auto" else float(self.settings.gamma)

    def _costs(self, C: float, weights: Array | None) -> Array:
        if self.objective.loss is Loss.HINGE and self.settings.class_weight is not None:
            factors = self.class_factors if weights is self.weights else self._classes(weights)[1]
            weights = factors[self.labels] * (1 if weights is None else weights)
        if self.objective.is_hard:
            return np.full(len(self.labels), UNBOUNDED)
        costs = costs_of_rows(C, weights, len(self.labels))
        # Of a classifier with a nu, only their ratios matter.
        return costs / largest(costs) if self.objective.seeks_margin else costs

    def pose(self, C: float, weights: Array | None) -> Iterator[tuple[Pairs, Problems]]:
        costs, objective, tol = self._costs(C, weights), self.objective, self.settings.tol
        for pairs in self.pairing:
            targets = (
                self.y.take(pairs.rows) - self.level if objective.loss is Loss.TUBE else pairs.signs
            )
            problems = Problems(
                objective,
                pairs.starts,
                pairs.rows,
                targets,
                costs.take(pairs.rows),
                tol,
                np.empty(0),
            )
            yield pairs, problems.with_units(score_units(problems, self.rows.kernel_bound))

    def solve(
        self, pairs: Pairs, problems: Problems, start: Solutions | None, budget: Budget
    ) -> Solved[Pairs]:
        """Raises the proof that a hard margin does not exist."""
        solved = super().solve(pairs, problems, start, budget)
        solutions = solved.solutions
        if solutions.any_is(Status.INFEASIBLE):
            number = np.flatnonzero(solutions.are(Status.INFEASIBLE))[:1]
            rows, weights = (
                problems.take(number).listed_rows,
                np.abs(solutions.take(problems, number).coef),
            )
            raise not_separable(
                len(self.labels), rows, weights, self.classes[pairs.classes[number[0]]]
            )
        return solved

    def _linear_coef(self, parts: list[Matrix]) -> Matrix:
        """Pairs that time did not reach get zeros."""
        n_missing = len(self.pairing) - sum(part.shape[0] for part in parts)
        if n_missing:
            zeros = self.rows.outwards(self.rows.zero_weights(n_missing), np.zeros(n_missing))[0]
            parts = [*parts, zeros]
        weights = parts[0] if len(parts) == 1 else stacked(parts)
        is_dense = (
            isinstance(self.X, np.ndarray)
            or stored_per_row(weights) > _DENSE_SHARE * self.X.shape[1]
        )
        return np.ascontiguousarray(dense(weights)) if is_dense else weights

    def keep(self, C: float, batches: Iterable[Solved[Pairs]]) -> Attributes:
        """Pairs that are not among the batches have no support vectors."""
        X, pairing, n_pairs = self.X, self.pairing, len(self.pairing)
        coef = np.zeros((max(len(self.classes) - 1, 1), X.shape[0]))
        is_used, figures, weights = np.zeros(X.shape[0], bool), Figures(n_pairs), []
        intercepts, n_iter, n_converged = np.zeros(n_pairs), np.zeros(n_pairs, np.int64), 0
        for pairs, problems, solutions in batches:
            at = pairs.numbers
            _core.place_coefficients(
                solutions.coef, pairs.lines, pairs.rows, self.sign, coef, is_used
            )
            intercepts[at], n_iter[at] = solutions.intercepts, solutions.n_iter
            if self.rows.is_linear:
                own, intercepts[at] = self.rows.outwards(solutions.weights, solutions.intercepts)
                weights.append(self.sign * own)
            n_converged += len(problems) * solutions.all_are(Status.CONVERGED)
            figures.add(at, problems, solutions)
        is_used = is_used.take(pairing.rows)
        support = pairing.rows[is_used]
        coef = coef.take(support, 1)
        attributes = {
            "support_": support,
            "n_support_": np.add.reduceat(is_used, pairing.starts, dtype=np.int32),
            "support_vectors_": np.empty((0, 0))
            if self.kernel[0] == "precomputed"
            else picked_rows(X, support),
            "dual_coef_": coef if isinstance(X, np.ndarray) else type(X)(coef),
            "intercept_": self.sign * intercepts + self.level,
            "n_iter_": n_iter if len(self.classes) > 1 else n_iter.item(),
            "fit_status_": int(n_converged < n_pairs),
            "shape_fit_": X.shape,
            "_gamma": self.kernel[1],
            "_fitted_kernel": self.kernel,
            "_figures": figures,
            "_fitted_cost": float(C),
            "_linear_coef": self._linear_coef(weights) if self.rows.is_linear else None,
        }
        if len(self.classes) > 1:
            attributes |= {"classes_": self.classes, "class_weight_": self.class_factors}
            attributes |= {"probA_": np.empty(0), "probB_": np.empty(0)}
        return with_model(attributes)
