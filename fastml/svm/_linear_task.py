"""The steps of fitting a linear machine: pose its problems, solve them, and keep the solutions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._solvers import driver
from fastml._solvers.kernels import LINEAR
from fastml._solvers.problems import Objective, Problems
from fastml._solvers.routes import Options
from fastml._solvers.starts import cold_start, warm_start
from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, Matrix

# Problems are solved in batches of at most about this many rows, which bounds their memory.
_BATCH_ROWS = 1 << 22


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


def fit_linear(
    training: Training,
    X: Matrix,
    objective: Objective,
    options: Options,
    tol: float,
    n_problems: int,
    pose: Callable[[Array], tuple[Array, Array]],
    earlier: Earlier | None,
    keeps_multipliers: bool,
) -> dict[str, Any]:
    """The fitted attributes. `pose` gives the targets and the costs (n_numbers, n_rows) of the
    problems with the given numbers."""
    rows, n_rows = driver.lay_out(X, LINEAR, objective, options, training.n_threads), X.shape[0]
    n_units, size = objective.n_units, max(training.n_threads, _BATCH_ROWS // n_rows)
    if earlier is not None and earlier.coef.shape != (n_problems * n_units, X.shape[1]):
        earlier = None
    coef, intercepts = np.zeros((n_problems * n_units, X.shape[1])), np.zeros(n_problems * n_units)
    (n_iter, dual, gap), multipliers = np.zeros((3, n_problems)), []
    worst = driver.NO_SHORTFALL
    for first in range(0, n_problems, size):
        numbers = np.arange(first, min(first + size, n_problems))
        units = slice(first * n_units, (first + size) * n_units)
        targets, costs = (each.ravel() for each in pose(numbers))
        starts = n_rows * np.arange(len(numbers) + 1)
        problems = Problems(objective, starts, None, targets, costs, tol, np.ones(len(numbers)))
        start = cold_start(rows, problems)
        if earlier is not None:
            model = rows.inwards(earlier.coef[units], earlier.intercepts[units])
            start = warm_start(
                rows, problems, _earlier_coef(earlier, numbers, problems, start.coef.shape), model
            )
        solutions = driver.solve(rows, problems, start, training, options)
        weights, intercepts[units] = rows.outwards(solutions.weights, solutions.intercepts)
        coef[units] = dense(weights)
        n_iter[numbers], dual[numbers], gap[numbers] = (
            solutions.n_iter,
            solutions.objective,
            solutions.gap,
        )
        worst = max(
            worst,
            driver.shortfall(rows, problems, solutions, options),
            key=lambda each: each.distance,
        )
        if keeps_multipliers:
            multipliers += np.split((solutions.coef.T / np.where(costs, costs, 1)).T, len(numbers))
    training.complain(worst.complaint)
    return {
        "coef_": coef,
        "intercept_": 0.0 if objective.intercept_scaling == 0 else intercepts,
        "n_iter_": int(n_iter.max()),
        "objective_": gap - dual,
        "duality_gap_": gap / (gap - dual + 1e-300),
        "_multipliers": multipliers or None,
    }
