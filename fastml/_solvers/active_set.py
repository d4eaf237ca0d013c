"""The exact hard margin, by the dual active-set method of Goldfarb and Idnani (1983).

It keeps support vectors that lie exactly on the margin, and pulls one violating row after another
onto it, letting go of any whose coefficient would change sign. Normalised, the coefficients are the
nearest points so far of the classes' convex hulls. It ends with the margin, or a point in both.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr_delete
from scipy.linalg.blas import dtrsv

from fastml._budget import Budget
from fastml._typing import Array

#: Squared distances below this share of the largest kernel value are lost in rounding.
RESOLUTION = 1e-14
# Violators brought in between two passes over all the rows.
_NEWCOMERS = 192
_NO_ROWS = np.zeros(0, np.intp)


class Overlap(Exception):
    """The rows and the non-negative weights of a point in both hulls."""

    def __init__(self, rows: Array, weights: Array) -> None:
        self.rows, self.weights = rows, 2 * weights / weights.sum()


class ActiveSet:
    """The support vectors among a working set of rows, whose kernel matrix is at hand.

    `factor` is the Cholesky factor of their kernel matrix plus `lift`. With a free intercept the
    coefficients add up to zero, so the lift changes nothing but to make the matrix definite.
    """

    def __init__(self, signs: Array, free_intercept: bool) -> None:
        self.signs, self.free_intercept = signs, free_intercept
        self.rows, self.kernel = _NO_ROWS, np.zeros((0, 0))
        self.places = _NO_ROWS  # of the support vectors in `rows`
        self.coef, self.intercept = np.zeros(0), 0.0
        self.factor, self.lift, self.largest = np.zeros((0, 0), order="F"), 0.0, 0.0
        self.n_steps = 0

    @property
    def support(self) -> Array:
        return self.rows[self.places]

    def noise(self) -> float:
        """How far rounding may have put a score."""
        return 2 * np.finfo(float).eps * self.largest * np.abs(self.coef).sum()

    def bring_in(self, newcomers: Array, kernel_matrix: Callable[[Array, Array], Array]) -> None:
        n_kept = len(self.places)
        kept = self.kernel[np.ix_(self.places, self.places)]
        self.rows, self.places = np.concatenate([self.support, newcomers]), np.arange(n_kept)
        fresh = kernel_matrix(newcomers, self.rows)
        self.kernel = np.block([[kept, fresh[:, :n_kept].T], [fresh]])
        self.largest = max(self.largest, self.kernel.diagonal().max())
        if self.free_intercept and n_kept == 0:
            self.lift = self.kernel.diagonal().mean() or 1.0
            self.intercept = self.signs[self.rows[0]]
            self._append(0, 0.0, np.zeros(0), self.kernel[0, 0] + self.lift)

    def solve(self, scores: Array, total: float) -> tuple[Array, float]:
        """Coefficients with this total, and an intercept, that give the support these scores."""
        if len(scores) == 0:
            return scores, 0.0
        half = dtrsv(self.factor, scores, trans=1)
        if not self.free_intercept:
            return dtrsv(self.factor, half), 0.0
        ones = dtrsv(self.factor, np.ones(len(scores)), trans=1)
        level = (ones @ half - total) / (ones @ ones)
        return dtrsv(self.factor, half - level * ones), level + self.lift * total

    def _append(self, place: int, coefficient: float, column: Array, squared_pivot: float) -> None:
        size = len(self.places)
        factor = np.zeros((size + 1, size + 1), order="F")
        factor[:size, :size] = self.factor
        factor[:size, size] = column
        factor[size, size] = np.sqrt(squared_pivot)
        self.factor = factor
        self.places = np.append(self.places, place)
        self.coef = np.append(self.coef, coefficient)

    def _drop(self, index: int) -> None:
        size = len(self.places)
        factor = np.empty((size - 1, size - 1), order="F")
        factor[:, :index] = self.factor[:-1, :index]
        factor[:, index:] = self.factor[:-1, index + 1 :]
        if index < size - 1:
            corner = self.factor[index:, index:]
            factor[index:, index:] = qr_delete(
                np.eye(size - index, order="F"),
                corner,
                0,
                which="col",
                overwrite_qr=True,
                check_finite=False,
            )[1][:-1]
        self.factor = factor
        self.places = np.delete(self.places, index)
        self.coef = np.delete(self.coef, index)

    def pull_onto_margin(self, place: int, shortfall: float) -> None:
        sign, gathered = self.signs[self.rows[place]], 0.0
        while True:
            self.n_steps += 1
            values = self.kernel[place, self.places]
            change, intercept_change = self.solve(-sign * values, -sign)
            # The row's score moves as fast as its squared distance from the support's span.
            speed = self.kernel[place, place] + sign * (values @ change + intercept_change)
            growth = change * self.signs[self.support]
            is_independent = (
                speed > RESOLUTION / 16 * self.largest * (1 + np.abs(change).sum()) ** 2
            )
            to_margin = shortfall / speed if is_independent else np.inf
            shrinking = np.flatnonzero(
                growth < (0 if is_independent else -1e-11 * np.abs(growth).max(initial=0))
            )
            to_zero = np.abs(self.coef[shrinking] / growth[shrinking])
            step = min(to_margin, to_zero.min(initial=np.inf))
            if step == np.inf:
                raise Overlap(
                    np.append(self.support, self.rows[place]), np.append(np.maximum(growth, 0), 1)
                )
            self.coef = self.coef + step * change
            self.intercept += step * intercept_change
            gathered, shortfall = gathered + step, shortfall - step * speed * is_independent
            if step == to_margin:
                break
            self._drop(shrinking[to_zero.argmin()])
        column = dtrsv(self.factor, values + self.lift, trans=1) if len(values) else values
        self._append(
            place,
            sign * gathered,
            column,
            max(self.kernel[place, place] + self.lift - column @ column, speed / 1e3),
        )
        if RESOLUTION * self.largest * np.abs(self.coef).sum() > 1:
            raise Overlap(self.support, np.abs(self.coef))

    def settle(self, budget: Budget, tol: float, max_steps: int) -> None:
        """Solves the problem of the working set."""
        signs, coef = self.signs[self.rows], np.zeros(len(self.rows))
        while self.n_steps < max_steps and budget.has_time():
            coef[:] = 0
            coef[self.places] = self.coef
            shortfalls = 1 - signs * (self.kernel @ coef + self.intercept)
            shortfalls[self.places] = 0
            worst = int(shortfalls.argmax())
            if shortfalls[worst] <= max(tol, self.noise()):
                return
            self.pull_onto_margin(worst, shortfalls[worst])

    def newcomers(self, shortfalls: Array, tol: float) -> Array:
        """The worst violators of each class among all the rows."""
        is_violator = shortfalls > max(tol, 2 * self.noise())
        is_violator[self.support] = False
        chosen = []
        for sign in (1, -1):
            rows = np.flatnonzero(is_violator & (self.signs == sign))
            count = max(_NEWCOMERS, len(self.places) // 2) // 2
            chosen.append(
                rows
                if len(rows) <= count
                else rows[np.argpartition(-shortfalls[rows], count)[:count]]
            )
        return np.concatenate(chosen)
