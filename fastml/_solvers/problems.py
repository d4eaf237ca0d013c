"""The contract of every solver.

A problem is to minimise, over the weights w in a kernel's feature space and the intercept b,

    |w|^2 / 2 + sum(cost * max(0, sign * (value - score) + margin)),   score = w @ x + b,

with a term for each row, or for each side of a regression's tube. `Objective` lists the variants.
The dual has a coefficient for each row, and w is the sum of the rows times their coefficients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._lazy import lazy
from fastml._statistics import largest, stacked
from fastml._typing import Array, Matrix

if TYPE_CHECKING:
    from fastml._solvers.rows import Rows


#: Beyond scores of this size `tol` grows with them, or it would soon be below their rounding.
LARGEST_PLAIN_SCORE = 1e6


class Loss(Enum):
    HINGE = auto()  # the targets are the signs, the values are 0 and the margin is 1
    TUBE = auto()  # the targets are the values, and the margin is -epsilon
    ONE_CLASS = auto()  # the signs are 1, and the values and the margin are 0
    CRAMMER_SINGER = auto()  # the targets are class numbers, and each class has a w and a b


class Objective(NamedTuple):
    loss: Loss
    epsilon: float = 0.0
    #: Subtracts nu * sum(cost) times the margin, which is then learnt, or for one class times -b.
    nu: float | None = None
    is_squared: bool = False  # each term's slack is squared
    is_hard: bool = False  # no slack is allowed
    is_l1: bool = False  # the L1 norm takes the place of |w|^2 / 2
    #: None leaves b free, and 0 holds it at 0. Otherwise b / intercept_scaling is penalised too.
    intercept_scaling: float | None = None
    n_units: int = 1  # rows of weights in one problem
    #: The model shows its dual coefficients, so `tol` bounds their KKT violation. Otherwise it
    #: bounds only the relative duality gap.
    shows_dual: bool = True

    @property
    def learns_margin(self) -> bool:
        return self.nu is not None and self.loss is not Loss.ONE_CLASS

    @property
    def seeks_margin(self) -> bool:
        """It is a classifier's with a nu, whose margin may turn out to be 0."""
        return self.nu is not None and self.loss is Loss.HINGE

    @property
    def fixed_margin(self) -> float:
        return 0.0 if self.nu is not None else -self.epsilon if self.loss is Loss.TUBE else 1.0


class Terms(NamedTuple):
    """Of the loss. A regression has all its rows' upper sides, then all their lower sides."""

    signs: Array
    values: Array
    costs: Array


@dataclass(frozen=True)
class Problems:
    """Problems laid end to end, so that thousands cost no more Python than one."""

    objective: Objective
    #: Problem i has the places ``starts[i]:starts[i + 1]`` in the next three arrays. Regressions
    #: all have the same size.
    starts: Array
    rows: Array | None  # None if each problem has all the rows
    targets: Array
    costs: Array
    tol: float
    #: For each problem, the size of score in which `tol` bounds the KKT violation.
    units: Array
    #: The problems make this many runs that have the same rows, and can share kernel values.
    n_folds: int = 1

    def __len__(self) -> int:
        return len(self.starts) - 1

    @lazy
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @lazy
    def totals(self) -> Array:
        """Each problem's sum of its costs."""
        return self.sums(self.costs)

    @lazy
    def largest_size(self) -> int:
        return int(largest(self.sizes))

    @property
    def listed_rows(self) -> Array:
        if self.rows is not None:
            return self.rows
        return np.tile(np.arange(self.starts[1], dtype=np.int32), len(self))

    def sums(self, values: Array) -> Array:
        """Each problem's sum of a value for every row."""
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)

    def are_balanced(self, coef: Array, total: float = 0.0) -> Array:
        """Whether each problem's coefficients sum to `total`, up to rounding."""
        return np.abs(self.sums(coef) - total) <= 1e-11 * self.sums(np.abs(coef))

    def spread(self, figures: Array) -> Array:
        """Each problem's figure at each of its rows, or in a form that broadcasts to that."""
        return figures if len(self) == 1 else figures.repeat(self.sizes)

    def places(self, chosen: Array) -> Array | slice:
        """Of the rows of the chosen problems, whose numbers ascend."""
        if chosen[-1] - chosen[0] + 1 == len(chosen):
            return slice(self.starts[chosen[0]], self.starts[chosen[-1] + 1])
        return np.isin(np.arange(len(self)), chosen).repeat(self.sizes)

    def take(self, chosen: Array) -> "Problems":
        starts = np.append(0, self.sizes[chosen].cumsum())
        return self._at(self.places(chosen), starts, self.units[chosen])

    def with_units(self, units: Array) -> "Problems":
        """They share all else, and what has been worked out from it."""
        problems = object.__new__(Problems)
        vars(problems).update(vars(self), units=units)
        return problems

    def part(self, places: Array) -> "Problems":
        """The same problems at some of their places, which ascend."""
        return self._at(places, places.searchsorted(self.starts), self.units)

    def _at(self, places: Array | slice, starts: Array, units: Array) -> "Problems":
        rows = None if self.rows is None else self.rows[places]
        targets, costs = self.targets[places], self.costs[places]
        return Problems(self.objective, starts, rows, targets, costs, self.tol, units)

    def per_term(self, values: Array) -> Array:
        """A value for each row, at each of the row's terms."""
        if self.objective.loss is not Loss.TUBE:
            return values
        return values.reshape(len(self), -1).repeat(2, 0).ravel()

    def per_row(self, values: Array) -> Array:
        """Each row's sum of a value for every term."""
        if self.objective.loss is not Loss.TUBE:
            return values
        sides = values.reshape(len(self), 2, -1)
        return (sides[:, 0] + sides[:, 1]).ravel()

    @lazy
    def terms(self) -> Terms:
        if self.objective.loss is not Loss.TUBE:
            return Terms(self.targets, np.zeros(len(self.targets)), self.costs)
        signs = np.array([1.0, -1.0] * len(self)).repeat(self.starts[1])
        return Terms(signs, self.per_term(self.targets), self.per_term(self.costs))

    @lazy
    def bounds(self) -> tuple[Array, Array]:
        """Below and above each term's dual variable."""
        signed = self.terms.signs * self.terms.costs
        return np.minimum(signed, 0.0), np.maximum(signed, 0.0, out=signed)

    def feasible_terms(self, coef: Array) -> Array:
        """A dual variable for each term, as near to the coefficients as the constraints allow."""
        wanted, (lower, upper), nu = self.per_term(coef), self.bounds, self.objective.nu
        totals = np.zeros(len(self)) if nu is None else nu * self.totals
        if not self.objective.learns_margin:
            return _core.feasible(wanted, lower, upper, self.starts, totals)
        zeros, halves = np.zeros(len(wanted)), 0.5 * totals
        positive = _core.feasible(wanted, zeros, upper, self.starts, halves)
        return positive + _core.feasible(wanted, lower, zeros, self.starts, -halves)

    def slack(self, scores: Array, margins: Array | float) -> Array:
        """Each row's, for scores that include the intercept."""
        if self.objective.loss is Loss.TUBE:
            return np.maximum(np.abs(self.targets - scores) + margins, 0)
        return np.maximum(margins - self.targets * scores, 0)


def as_folds(folds: Sequence[Problems]) -> Problems:
    """Runs of problems that differ only in their costs, as one."""
    first, count = folds[0], len(folds)
    if count == 1:
        return first
    return Problems(
        first.objective,
        np.concatenate([[0], *[first.sizes] * count]).cumsum(),
        None if first.rows is None else np.concatenate([first.rows] * count),
        np.concatenate([first.targets] * count),
        np.concatenate([fold.costs for fold in folds]),
        first.tol,
        np.concatenate([fold.units for fold in folds]),
        count,
    )


class Status(IntEnum):
    """All but the last are the core's fm_status."""

    UNFINISHED = 0
    CONVERGED = 1
    MAX_ITER = 2
    STALLED = 3
    DIVERGED = 4
    INFEASIBLE = 5  # the coefficients give a point that lies in both classes' convex hulls
    SPLIT = 6  # folds would finish sooner each on its own
    NO_MARGIN = 8


class Solutions(NamedTuple):
    """Laid out as their problems are. They also serve as the start of a further solve."""

    # For each row of each problem.
    coef: Array
    scores: Array  # without the intercept; kept only where the objective `shows_dual`
    # For each problem.
    weights: Matrix  # for the linear kernel; otherwise it has no columns
    intercepts: Array
    margins: Array
    noise: Array  # bounds the error of the scores; infinite where they are not known
    status: Array
    n_iter: Array
    violation: Array  # what is compared with `tol`, times the problem's unit
    objective: Array  # of the dual, negated as in LIBSVM
    gap: Array  # the primal objective less the dual's
    squared_norm: Array  # of w

    def take(self, problems: Problems, chosen: Array) -> "Solutions":
        if len(chosen) == len(problems):
            return self
        places = problems.places(chosen)
        return Solutions(self.coef[places], self.scores[places], *(x[chosen] for x in self[2:]))

    def replaced(self, problems: Problems, chosen: Array, others: "Solutions") -> "Solutions":
        """With `others` in the place of the chosen ones."""
        if len(chosen) == len(problems):
            return others
        order, places = np.arange(len(problems)), problems.places(chosen)
        order[chosen] = len(problems) + np.arange(len(chosen))
        coef, scores = self.coef.copy(), self.scores.copy()
        coef[places], scores[places] = others.coef, others.scores
        figures = (stacked([old, new])[order] for old, new in zip(self[2:], others[2:]))
        return Solutions(coef, scores, *figures)

    @property
    def primal(self) -> Array:
        return self.gap - self.objective

    def are(self, status: Status) -> Array:
        return self.status == int(status)  # NumPy is slow to convert an enum

    def are_short(self) -> Array:
        """Which ended above their tolerance, with time to spare."""
        return self.are(Status.MAX_ITER) | self.are(Status.STALLED)

    def any_is(self, status: Status) -> bool:
        return status in self.status.tolist()  # NumPy's `any` takes as long as 50 items do here

    def all_are(self, status: Status) -> bool:
        return self.status.tolist().count(status) == len(self.status)

    def part(self, places: Array) -> "Solutions":
        return self._replace(coef=self.coef[places], scores=self.scores[places])

    def scaled(self, problems: Problems, factors: Array) -> "Solutions":
        """With each problem's coefficients, and the model that they make, times its factor."""
        each, weights = problems.spread(factors), self.weights * factors[:, None]
        return self._replace(
            coef=self.coef * each,
            scores=self.scores * each,
            weights=weights if isinstance(weights, np.ndarray) else weights.tocsr(),
            intercepts=self.intercepts * factors,
            noise=self.noise * factors,
            squared_norm=self.squared_norm * factors**2,
        )

    def with_status(self, status: Status) -> "Solutions":
        return self._replace(status=np.full(len(self.status), status))


def joined(parts: Sequence[Solutions]) -> Solutions:
    return parts[0] if len(parts) == 1 else Solutions(*map(stacked, zip(*parts)))


class Solver(Protocol):
    def solve(
        self, rows: "Rows", problems: Problems, start: Solutions, budget: Budget
    ) -> Solutions:
        """Goes on from `start`, whose coefficients need not be feasible. Changes no argument."""


def in_batches(
    solve: Callable[[Problems, Solutions], Solutions],
    size: int,
    problems: Problems,
    start: Solutions,
    budget: Budget,
) -> Solutions:
    """Solves `size` problems at a time, until time runs out or one proves infeasible."""
    if len(problems) <= size:
        return solve(problems, start)
    numbers, parts = np.arange(len(problems)), []
    for first in range(0, len(problems), size):
        chosen = numbers[first : first + size]
        parts.append(solve(problems.take(chosen), start.take(problems, chosen)))
        if budget.timed_out or parts[-1].any_is(Status.INFEASIBLE):
            break
    return start.replaced(problems, numbers[: chosen[-1] + 1], joined(parts))


def accepting_rounding(problems: Problems, solutions: Solutions) -> Solutions:
    """Accepts a stalled solution whose own scale makes its violation small enough."""
    if problems.objective.nu is None or not solutions.any_is(Status.STALLED):
        return solutions
    if problems.objective.seeks_margin:  # the scores are divided by it in the end
        allowed = problems.tol * solutions.margins
    elif problems.objective.loss is Loss.ONE_CLASS:
        allowed = problems.tol * np.abs(solutions.intercepts) / LARGEST_PLAIN_SCORE
    else:
        return solutions
    is_near = solutions.are(Status.STALLED) & (solutions.violation <= allowed)
    return solutions._replace(status=np.where(is_near, Status.CONVERGED, solutions.status))


def beyond_margin(problems: Problems, solutions: Solutions) -> Array:
    """Each term's slack, or if negative how far it is from having any."""
    outputs = problems.per_term(solutions.scores + problems.spread(solutions.intercepts))
    margins = problems.spread(solutions.margins) + 0.0 * solutions.scores
    return problems.terms.signs * (problems.terms.values - outputs) + problems.per_term(margins)


def measured_with_weights(problems: Problems, solutions: Solutions) -> Solutions:
    """As `measured`, where the scores are those of weights that the coefficients nearly give.

    For v near w, |v|^2 / 2 is v @ w - |w|^2 / 2 to first order.
    """
    solutions, squared_norm = measured(problems, solutions), (solutions.weights**2).sum(1)
    objective = solutions.objective + 0.5 * (solutions.squared_norm - squared_norm)
    return Solutions(*solutions[:-3], objective, solutions.gap, squared_norm)


@np.errstate(over="ignore", invalid="ignore")
def _hard_gap(problems: Problems, solutions: Solutions, dual: Array) -> Array:
    """Divided by its least margin, the model meets every constraint."""
    outputs = solutions.scores + problems.spread(solutions.intercepts)
    margins = np.where(problems.costs > 0.0, problems.targets * outputs, 1.0)
    least = np.minimum.reduceat(margins, problems.starts[:-1]).clip(0.0, 2.0)
    return np.abs(dual * (1.0 - least * least))


def measured(problems: Problems, solutions: Solutions) -> Solutions:
    """With the objective, the gap and the squared norm that feasible coefficients' scores give.

    But for a hard margin's gap, each is a sum over the rows.
    """
    objective, intercepts = problems.objective, np.ascontiguousarray(solutions.intercepts)
    per_row = problems.targets, problems.costs, solutions.coef, solutions.scores
    is_tube = objective.loss is Loss.TUBE
    dual, gap, squared_norm = _core.dual_sums(
        problems.starts, *per_row, intercepts, solutions.margins, objective.fixed_margin, is_tube
    )
    if objective.is_hard:
        gap = _hard_gap(problems, solutions, dual)
    return Solutions(*solutions[:-3], dual, gap, squared_norm)
