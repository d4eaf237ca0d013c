"""The dual problems of the support vector machines, all in one form.

    minimise  beta' K beta / 2 + linear' beta   over  lower <= beta <= upper,

keeping the sum of beta as it is at the start (for the nu machines, the sum of each sign).
"""

from dataclasses import dataclass, field, replace

import numpy as np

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

    status: str = "interrupted"
    n_iter: int = 0
    violation: float = np.inf
    #: The gradient that the free variables of each sign share.
    levels: tuple[float, float] = (0.0, 0.0)
    intercept: float = 0.0
    objective: float = np.nan
    duality_gap: float = np.nan

    def __post_init__(self) -> None:
        self.known, self.scores = np.zeros(len(self.rows)), np.zeros(len(self.rows))

    def coef(self) -> Array:
        """Each row's coefficient in the model."""
        n_rows = len(self.rows)
        return self.beta if len(self.beta) == n_rows else self.beta[:n_rows] + self.beta[n_rows:]

    def squared_norm(self) -> float:
        """Of the weights in the kernel's feature space."""
        return float((self.known * self.scores).sum())

    def start_from(self, coef: Array) -> None:
        """Moves the start as near to these coefficients as the constraints allow."""
        self.beta = feasible(
            np.resize(coef, len(self.beta)), self.lower, self.upper, self.beta.sum()
        )

    def start_each_sign_from(self, coef: Array) -> None:
        wanted = np.resize(coef, len(self.beta))
        for side in (self.upper > 0, self.upper <= 0):
            self.beta[side] = feasible(
                wanted[side], self.lower[side], self.upper[side], self.beta[side].sum()
            )

    def neighbour(self, bound_factors: Array | float, growth: float = 1.0) -> "Dual":
        """The problem with its bounds multiplied, started from this solution times `growth`.

        A factor of zero holds a row out: it then has no say in the solution, but gets a score.
        """
        factors = np.resize(bound_factors, len(self.beta))
        other = replace(self, lower=self.lower * factors, upper=self.upper * factors)
        other.known, other.scores, other.noise = (
            self.known * growth,
            self.scores * growth,
            self.noise * growth,
        )
        other.beta = feasible(self.beta * growth, other.lower, other.upper, 0.0)
        return other


def _spread(amount: float, room: Array) -> Array:
    """Fills the rooms in turn until the amount is used up."""
    return np.clip(amount - (np.cumsum(room) - room), 0, room)


def feasible(wanted: Array, lower: Array, upper: Array, total: float) -> Array:
    """A point near `wanted` within the bounds whose sum is `total`."""
    beta = np.clip(wanted, lower, upper)
    for bound in (lower, upper):  # scaling leaves values a rounding error short of their bounds
        at_bound = np.abs(beta - bound) <= 1e-12 * np.abs(bound)
        beta[at_bound] = bound[at_bound]
    # Free variables give way first, then other support vectors, then the rest.
    for movers in ((beta > lower) & (beta < upper), beta != 0, lower < upper):
        excess = beta.sum() - total
        if abs(excess) <= 1e-14 * np.abs(beta).sum():
            break
        limit = (lower if excess > 0 else upper)[movers]
        room = np.abs(limit - beta[movers])
        used = _spread(abs(excess), room)
        beta[movers] = np.where(used == room, limit, beta[movers] - np.sign(excess) * used)
    return beta


def classification(rows: Array, signs: Array, bounds: Array, tol: float) -> Dual:
    signed = signs * bounds
    return Dual(
        rows, -signs, np.minimum(signed, 0), np.maximum(signed, 0), np.zeros(len(rows)), tol
    )


def nu_classification(rows: Array, signs: Array, weights: Array, nu: float, tol: float) -> Dual:
    dual = classification(rows, signs, weights, tol)
    dual.linear = np.zeros(len(rows))
    each_side = nu * weights.sum() / 2
    totals = dual.upper.sum(), -dual.lower.sum()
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
