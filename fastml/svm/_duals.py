"""The dual problems of the support vector machines, all in one form.

    minimise  beta' K beta / 2 + linear' beta   over  lower <= beta <= upper,

keeping the sum of beta as it is at the start (for the nu machines, the sum of each sign).
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from fastml import _core
from fastml._typing import Array

_OF_EACH_VARIABLE = ("linear", "lower", "upper", "beta")
_OF_EACH_ROW = ("rows", "known", "scores")
_FIGURES = (
    "n_iter",
    "noise",
    "violation",
    "intercept",
    "half_width",
    "objective",
    "duality_gap",
    "squared_norm",
)
_OF_EACH_PROBLEM = ("tol", "status", "classes", "weights", *_FIGURES)


class Duals:
    """Problems laid end to end, so that thousands cost no more Python than one. Solvers write
    their solutions into the arrays.

    Problem i has the rows ``starts[i]:starts[i + 1]``, and a variable for each. A lone problem may
    have two: variable v then belongs to row v % len(rows).
    """

    n_iter: Array
    #: `scores` is K `known` to within this, so the solver need not compute it again.
    noise: Array
    violation: Array
    intercept: Array
    #: Half the difference between the gradients at the free variables of the two signs.
    half_width: Array
    objective: Array
    duality_gap: Array
    #: Of the weights in the kernel's feature space.
    squared_norm: Array

    def __init__(
        self,
        rows: Array,
        linear: Array,
        lower: Array,
        upper: Array,
        tol: float | Array,
        starts: Array | None = None,
    ) -> None:
        self.rows, self.linear, self.lower, self.upper = rows, linear, lower, upper
        self.starts = np.array([0, len(rows)]) if starts is None else starts
        self.beta = np.zeros(len(linear))
        self.known, self.scores = np.zeros(len(rows)), np.zeros(len(rows))
        self.tol, self.status = np.empty(len(self)), np.empty(len(self), object)
        self.tol[:], self.status[:] = tol, "interrupted"
        vars(self).update(zip(_FIGURES, np.zeros((len(_FIGURES), len(self)))))
        #: Each problem's two classes, if they are a classifier's.
        self.classes: Array | None = None
        #: Each solution's weights for the features, or None if its solver has none.
        self.weights = np.empty(len(self), object)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def view(self, first: int, end: int) -> "Duals":
        """Problems `first` to `end`, sharing these arrays."""
        if end - first == len(self):
            return self
        view, span = copy(self), slice(self.starts[first], self.starts[end])
        for name in (*_OF_EACH_VARIABLE, *_OF_EACH_ROW):
            setattr(view, name, getattr(self, name)[span])
        for name in _OF_EACH_PROBLEM:
            if (values := getattr(self, name)) is not None:
                setattr(view, name, values[first:end])
        view.starts = self.starts[first : end + 1] - span.start
        return view

    def single(self, index: int) -> "Duals":
        return self.view(index, index + 1)

    def spans(self) -> Iterator[slice]:
        """Where each problem's rows are."""
        starts = self.starts.tolist()
        return map(slice, starts, starts[1:])

    def sums(self, values: Array) -> Array:
        """Each problem's sum of a value for every variable."""
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)

    def most_rows(self) -> int:
        return len(self.rows) if len(self) == 1 else int(np.diff(self.starts).max())

    def spread(self, figures: Array) -> Array:
        """Each problem's figure at each of its rows, or in a form that broadcasts to that."""
        return figures if len(self) == 1 else figures.repeat(np.diff(self.starts))

    def coef(self) -> Array:
        """Each row's coefficient in the model."""
        n_rows = len(self.rows)
        return self.beta if len(self.beta) == n_rows else self.beta[:n_rows] + self.beta[n_rows:]

    def start_from(self, coef: Array) -> None:
        """Moves the start as near to these coefficients as the constraints allow."""
        wanted, totals = np.resize(coef, len(self.beta)), self.sums(self.beta)
        self.beta = _core.feasible(wanted, self.lower, self.upper, self.starts, totals)

    def start_each_sign_from(self, wanted: Array, totals: Array) -> None:
        """The same for a value of every variable, with this total of each sign in each problem."""
        zeros = np.zeros(len(self.beta))
        self.beta = _core.feasible(wanted, zeros, self.upper, self.starts, totals)
        self.beta += _core.feasible(wanted, self.lower, zeros, self.starts, -totals)

    def start_from_cheaper(self, solved: "Duals", growth: float) -> None:
        """Starts from the solutions of the same problems at a C that is `growth` times smaller."""
        is_used = solved.beta != 0
        is_bounded = is_used & ((solved.beta == solved.lower) | (solved.beta == solved.upper))
        # Coefficients at their bounds grow with C; free ones stay much as they are.
        factors = np.where(self.sums(is_bounded) > 0.8 * self.sums(is_used), growth, 1.0)
        each = self.spread(factors)
        self.start_from(solved.beta * each)
        self.known, self.scores = solved.known * each, solved.scores * each
        self.noise = solved.noise * factors

    def part(self, keep: Array) -> "Duals":
        """Solved classification problems on some of their rows, with all their support vectors."""
        starts = np.concatenate([[0], keep.cumsum()])[self.starts]
        other = Duals(
            self.rows[keep], self.linear[keep], self.lower[keep], self.upper[keep], self.tol, starts
        )
        other.beta, other.known, other.scores = self.beta[keep], self.beta[keep], self.scores[keep]
        other.noise, other.classes = self.noise, self.classes
        return other

    def holding_out(self, is_held: Array) -> "Duals":
        """Solved classification problems in which these rows have no say, but still get scores."""
        lower, upper = self.lower * ~is_held, self.upper * ~is_held
        other = Duals(self.rows, self.linear, lower, upper, self.tol, self.starts)
        other.start_from(self.beta)
        other.known, other.scores = self.known.copy(), self.scores.copy()
        other.noise, other.classes = self.noise.copy(), self.classes
        return other


def classification(
    rows: Array, signs: Array, bounds: Array, tol: float, starts: Array | None = None
) -> Duals:
    signed = signs * bounds
    return Duals(rows, -signs, np.minimum(signed, 0), np.maximum(signed, 0), tol, starts)


def nu_classification(
    rows: Array, signs: Array, weights: Array, nu: float, tol: float, starts: Array
) -> Duals:
    duals = classification(rows, signs, weights, tol, starts)
    duals.linear = np.zeros(len(rows))
    first, second = duals.sums(duals.upper), -duals.sums(duals.lower)
    largest_nu = (2 * np.minimum(first, second) / (first + second)).min()
    if nu > largest_nu * (1 + 1e-12):
        raise ValueError(
            f"specified nu is infeasible: for the weights of two of the classes, nu={nu} must be "
            f"at most {largest_nu:.4g}."
        )
    duals.start_each_sign_from(duals.beta, nu / 2 * (first + second))
    return duals


def regression(rows: Array, targets: Array, bounds: Array, epsilon: float, tol: float) -> Duals:
    """A variable for each side of the tube."""
    zeros = np.zeros(len(rows))
    return Duals(
        rows,
        np.concatenate([epsilon - targets, -epsilon - targets]),
        np.concatenate([zeros, -bounds]),
        np.concatenate([bounds, zeros]),
        tol,
    )


def nu_regression(rows: Array, targets: Array, bounds: Array, nu: float, tol: float) -> Duals:
    dual = regression(rows, targets, bounds, 0.0, tol)
    dual.start_each_sign_from(dual.beta, nu / 2 * dual.sums(dual.upper))
    return dual


def one_class(rows: Array, weights: Array, nu: float, tol: float) -> Duals:
    zeros = np.zeros(len(rows))
    dual = Duals(rows, zeros, zeros, weights, tol)
    dual.beta = _core.feasible(zeros, zeros, weights, dual.starts, nu * dual.sums(weights))
    return dual
