"""The dual problems of the support vector machines, all in one form.

    minimise  beta' K beta / 2 + linear' beta   over  lower <= beta <= upper,

keeping the sum of beta as it is at the start (for the nu machines, the sum of each sign).
"""

from dataclasses import dataclass, field

import numpy as np

from fastml import _core
from fastml._typing import Array


@dataclass(slots=True)
class Dual:
    """A problem, and after solving its solution. Variable v belongs to row v % len(rows)."""

    rows: Array
    linear: Array
    lower: Array
    upper: Array
    beta: Array
    tol: float
    #: `scores` is K `known`, within `noise`: what the solver need not compute again.
    known: Array = field(init=False)
    scores: Array = field(init=False)
    noise: float = 0.0
    #: The two classes, if it is a classifier's.
    classes: tuple[int, int] = (0, 1)

    status: str = "interrupted"
    n_iter: int = 0
    violation: float = np.inf
    #: The gradient that the free variables of each sign share.
    levels: tuple[float, float] = (0.0, 0.0)
    intercept: float = 0.0
    objective: float = np.nan
    duality_gap: float = np.nan
    #: Of the weights in the kernel's feature space; and the weights, if the solver has them.
    squared_norm: float = np.nan
    weights: Array | None = None

    def __post_init__(self) -> None:
        self.known, self.scores = np.zeros(len(self.rows)), np.zeros(len(self.rows))

    def coef(self) -> Array:
        """Each row's coefficient in the model."""
        n_rows = len(self.rows)
        return self.beta if len(self.beta) == n_rows else self.beta[:n_rows] + self.beta[n_rows:]

    def start_from(self, coef: Array) -> None:
        """Moves the start as near to these coefficients as the constraints allow."""
        self.beta = _core.feasible(
            np.resize(coef, len(self.beta)), self.lower, self.upper, self.beta.sum()
        )

    def start_from_cheaper(self, solved: "Dual", growth: float) -> None:
        """Starts from the solution of the same problem at a C that is `growth` times smaller."""
        n_bounded = np.count_nonzero(
            ((solved.beta == solved.lower) | (solved.beta == solved.upper)) & (solved.beta != 0)
        )
        # Coefficients at their bounds grow with C; free ones stay much as they are.
        factor = growth if n_bounded > 0.8 * np.count_nonzero(solved.beta) else 1.0
        self.beta = _core.feasible(solved.beta * factor, self.lower, self.upper, 0)
        self.known = solved.known * factor
        self.scores = solved.scores * factor
        self.noise = solved.noise * factor

    def start_each_sign_from(self, coef: Array) -> None:
        wanted = np.resize(coef, len(self.beta))
        for side in (self.upper > 0, self.upper <= 0):
            self.beta[side] = _core.feasible(
                wanted[side], self.lower[side], self.upper[side], self.beta[side].sum()
            )

    def part(self, keep: Array) -> "Dual":
        """A solved classification problem on some of its rows, with all its support vectors."""
        other = Dual(
            self.rows[keep],
            self.linear[keep],
            self.lower[keep],
            self.upper[keep],
            self.beta[keep],
            self.tol,
        )
        other.known, other.scores, other.noise = other.beta, self.scores[keep], self.noise
        return other

    def holding_out(self, is_held: Array) -> "Dual":
        """A solved classification problem in which these rows have no say, but still get scores."""
        lower, upper = self.lower * ~is_held, self.upper * ~is_held
        other = Dual(
            self.rows,
            self.linear,
            lower,
            upper,
            _core.feasible(self.beta, lower, upper, 0),
            self.tol,
        )
        other.known, other.scores, other.noise = self.known, self.scores.copy(), self.noise
        return other


def _spread(amount: float, room: Array) -> Array:
    """Fills the rooms in turn until the amount is used up."""
    return np.minimum(np.maximum(amount - (room.cumsum() - room), 0), room)


def classification(rows: Array, signs: Array, bounds: Array, tol: float) -> Dual:
    signed = signs * bounds
    return Dual(
        rows, -signs, np.minimum(signed, 0), np.maximum(signed, 0), np.zeros(len(rows)), tol
    )


def nu_classification(rows: Array, signs: Array, weights: Array, nu: float, tol: float) -> Dual:
    dual = classification(rows, signs, weights, tol)
    dual.linear = np.zeros(len(rows))
    totals = dual.upper.sum(), -dual.lower.sum()
    each_side = nu * sum(totals) / 2
    if each_side > min(totals) * (1 + 1e-12):
        raise ValueError(
            f"specified nu is infeasible: for the weights of two of the classes, nu={nu} must be "
            f"at most {2 * min(totals) / sum(totals):.4g}."
        )
    dual.beta = _spread(each_side, dual.upper) - _spread(each_side, -dual.lower)
    return dual


def regression(rows: Array, targets: Array, bounds: Array, epsilon: float, tol: float) -> Dual:
    """A variable for each side of the tube."""
    zeros = np.zeros(len(rows))
    return Dual(
        rows,
        np.concatenate([epsilon - targets, -epsilon - targets]),
        np.concatenate([zeros, -bounds]),
        np.concatenate([bounds, zeros]),
        np.zeros(2 * len(rows)),
        tol,
    )


def nu_regression(rows: Array, targets: Array, bounds: Array, nu: float, tol: float) -> Dual:
    dual = regression(rows, targets, bounds, 0.0, tol)
    start = _spread(nu * bounds.sum() / 2, bounds)
    dual.beta = np.concatenate([start, -start])
    return dual


def one_class(rows: Array, weights: Array, nu: float, tol: float) -> Dual:
    zeros = np.zeros(len(rows))
    return Dual(rows, zeros, zeros, weights, _spread(nu * weights.sum(), weights), tol)
