"""The matrix of the delta rule's least-squares problem."""

from collections.abc import Iterator
from typing import NamedTuple

from scipy import sparse
from scipy.linalg.blas import dger

from fastml._statistics import dense, stored_per_row
from fastml._typing import Array, Matrix

# Multiply-adds between two chances for Ctrl-C, and the most values in a block's dense product.
_BLOCK_COST, _BLOCK_VALUES = 2e9, 2e6
#: A multiply-add on sparse rows, or one that waits for memory, in those of a dense product.
SLOW_COST = 30


def _less_outer(matrix: Array, left: Array, right: Array) -> Array:
    """matrix - outer(left, right), in the matrix's own memory."""
    return dger(-1.0, right, left, a=matrix.T, overwrite_a=True).T


class Design(NamedTuple):
    """A = stored - outer(left, right), which centres sparse rows without filling them in."""

    stored: Matrix
    left: Array
    right: Array

    def times(self, vectors: Array) -> Array:
        product = self.stored @ vectors
        return _less_outer(product, self.left, self.right @ vectors)

    def transposed(self) -> "Design":
        return Design(self.stored.T, self.right, self.left)

    def scaled_rows(self, factors: Array) -> "Design":
        stored = self.stored * factors[:, None]
        return Design(
            stored.tocsr() if sparse.issparse(stored) else stored, self.left * factors, self.right
        )

    def gram(self) -> Array:
        """A' A."""
        gram = dense(self.stored.T @ self.stored)
        if self.left.any() and self.right.any():
            sums = self.stored.T @ self.left - (self.left @ self.left / 2) * self.right
            gram = gram if gram.flags.c_contiguous else gram.T
            gram = _less_outer(_less_outer(gram, sums, self.right), self.right, sums)
        return gram

    def gram_blocks(self) -> Iterator["Design"]:
        """Blocks of rows whose Gram matrices are quick to sum."""
        width = self.stored.shape[1]
        per_row = stored_per_row(self.stored)
        if not sparse.issparse(self.stored):
            return self._blocks(max(2 * _BLOCK_COST / width**2, 64))
        if per_row * SLOW_COST < width:
            return self._blocks(_BLOCK_COST / (4 * SLOW_COST * per_row**2 + 1))
        return (
            block._replace(stored=block.stored.toarray()) for block in self.product_blocks(width)
        )

    def product_blocks(self, n_vectors: int) -> Iterator["Design"]:
        """Blocks of rows whose products with so many vectors are quick and small."""
        width = self.stored.shape[1]
        return self._blocks(min(_BLOCK_COST / width, _BLOCK_VALUES) / n_vectors)

    def _blocks(self, block_rows: float) -> Iterator["Design"]:
        size = max(1, int(block_rows))
        for start in range(0, len(self.left), size):
            rows = slice(start, start + size)
            yield Design(self.stored[rows], self.left[rows], self.right)
