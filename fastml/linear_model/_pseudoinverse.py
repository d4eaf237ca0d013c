"""The pseudoinverse of A' A, as accurate as one from a factorisation of A itself.

A' A squares the condition number, so its Cholesky factor is trusted only for the large pivots. The
directions that remain are made orthogonal to those, multiplied by A afresh and factored in turn,
until all that is left is rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._typing import Array
from fastml.linear_model._design import Design

# Pivots this far below the largest still have about six good digits.
_TRUSTED = 1e-9
# Columns of the Cholesky factor between two updates of the rest.
_PANEL = 128


class _Layer(NamedTuple):
    """Some directions, and the upper Cholesky factor of their products' Gram matrix."""

    directions: Array  # column numbers for the first layer, then (n_columns, rank)
    factor: Array

    def solve(self, gradients: Array) -> Array:
        if not self.factor.size:  # which SciPy 1.13 cannot solve with
            return np.zeros_like(gradients)
        is_first = self.directions.ndim == 1
        slopes = gradients[self.directions] if is_first else self.directions.T @ gradients
        steps = linalg.cho_solve((self.factor.T, True), slopes, check_finite=False)
        if not is_first:
            return self.directions @ steps
        spread = np.zeros_like(gradients)
        spread[self.directions] = steps
        return spread


class Pseudoinverse:
    """A direction v counts as null if |A v| <= |noise * v|, for the `noise` in each column of A.

    `check_time` is called often, and may raise to abandon the work.
    """

    def __init__(self, design: Design, noise: Array, check_time: Callable[[], None]) -> None:
        self._check_time = check_time
        gram = np.zeros((len(noise), len(noise)))
        for block in design.gram_blocks():
            self._check_time()
            gram += block.gram()
        squares = gram.diagonal().copy()
        kept, factor = self._cholesky(gram, np.maximum(_TRUSTED * squares, noise**2))
        del gram
        self._check_time()
        self._layers = [_Layer(kept, factor)]
        others = np.setdiff1d(np.arange(len(noise)), kept)
        rest = np.zeros((len(noise), len(others)))
        rest[others, np.arange(len(others))] = 1
        while rest.size:
            # Each pass gains the digits that the factors have.
            for _ in range(3):
                self._orthogonalise(design, rest)
            rest /= np.linalg.norm(noise[:, None] * rest, axis=0)
            gram = np.zeros((rest.shape[1],) * 2)
            for block in design.product_blocks(rest.shape[1]):
                self._check_time()
                products = block.times(rest)
                gram += products.T @ products
            kept, factor = self._cholesky(gram, np.maximum(_TRUSTED * gram.diagonal(), 1))
            if len(kept) == 0:
                break
            self._layers.append(_Layer(rest[:, kept], factor))
            rest = np.delete(rest, kept, axis=1)
        self._null = self._orthonormal(rest)

    def times(self, gradients: Array) -> Array:
        return self._off_null(self._solve(self._off_null(gradients)))

    def _off_null(self, vectors: Array) -> Array:
        return vectors - self._null @ (self._null.T @ vectors)

    def _solve(self, gradients: Array) -> Array:
        return np.sum([layer.solve(gradients) for layer in self._layers], axis=0)

    def _orthogonalise(self, design: Design, directions: Array) -> None:
        """Takes from each direction, in place, what the layers can do in its stead."""
        for start in range(0, directions.shape[1], _PANEL):
            panel = directions[:, start : start + _PANEL]
            gradients = np.zeros(panel.shape)
            for block in design.product_blocks(panel.shape[1]):
                self._check_time()
                gradients += block.transposed().times(block.times(panel))
            panel -= self._solve(gradients)

    def _orthonormal(self, vectors: Array) -> Array:
        """Block Gram-Schmidt, twice over, in place."""
        for start in range(0, vectors.shape[1], _PANEL):
            self._check_time()
            done, panel = vectors[:, :start], vectors[:, start : start + _PANEL]
            for _ in range(2):
                panel[:] = np.linalg.qr(panel - done @ (done.T @ panel))[0]
        return vectors

    def _cholesky(self, gram: Array, floors: Array) -> tuple[Array, Array]:
        """The pivots that exceed their floors, and their factor. Overwrites `gram`.

        Unlike LAPACK's, it can be stopped between panels.
        """
        size = len(gram)
        factor, pivots = np.zeros((size, size)), gram.diagonal().copy()
        kept: list[int] = []
        columns = np.arange(size)
        while len(columns):
            self._check_time()
            panel, is_left = np.zeros((min(_PANEL, len(columns)), len(columns))), columns >= 0
            for row in range(len(panel)):
                best = int((pivots / floors).argmax())
                if pivots[best] <= floors[best]:
                    is_left[:] = False
                    break
                panel[row] = (gram[best] - panel[:row, best] @ panel[:row]) / np.sqrt(pivots[best])
                pivots -= panel[row] ** 2
                pivots[best], is_left[best] = 0, False
                factor[len(kept), columns] = panel[row]
                kept.append(columns[best])
            columns, pivots, floors = columns[is_left], pivots[is_left], floors[is_left]
            gram, panel = gram[is_left].compress(is_left, axis=1), panel[:, is_left]
            gram -= panel.T @ panel
        order = np.array(kept, np.intp)
        return order, factor[: len(order)].take(order, axis=1)
