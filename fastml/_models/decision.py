"""The decision functions of fitted kernel machines: a value for each pair of classes.

A regressor has one group of support vectors and one value. With two classes the value is positive
for the second, and with more for the first of each pair.
"""

from collections.abc import Callable
from itertools import chain, repeat
from typing import Protocol

import numpy as np
from scipy import sparse

from fastml import _budget, _core
from fastml._lazy import lazy
from fastml._linear import Then, linear_scores, unchanged
from fastml._solvers.kernels import Kernel
from fastml._solvers.rows import (
    FLOAT32_ROUNDING,
    Columns,
    Layout,
    Rows,
    float32_error,
    typical_norm,
)
from fastml._statistics import in_row_blocks, stored_per_row
from fastml._typing import Array, Matrix
from fastml._validation import plain_array

# float32 repays its checks from this many multiply-adds and rows on.
_SCREENING_COST, _SCREENING_ROWS = 1e6, 64
# From this many on, it also repays packing the vectors again and bounding their errors.
_SET_UP_COST = 4e8
# A block of rows has at most this many values of pairs, and this many of X, which may be copied.
_BLOCK_VALUES, _BLOCK_INPUTS = 1 << 21, 1 << 23
#: From this many support vectors on, skipping repays finding their cells, of about that size.
MIN_SKIPPING_VECTORS, _CELL_VECTORS = 4096, 384
# Kernel values below 2^-reach may be skipped: for scores, in which that is far below the rounding,
# and for the first look at a row's label.
_EXACT_REACH, _ROUGH_REACH = 60, 27
# The core sums at most this many terms in float32.
_MAX_SUMMED = 2048
# A stored value of a sparse row costs at most about this many multiply-adds.
_SPARSE_COST = 4
# A value in float32 is allowed this many times its typical error, and at least that many times the
# worst error that is seen, among this many evenly spaced rows and all those in doubt.
_ERROR_MARGIN, _MEASURED_MARGIN, _MEASURED_ROWS = 12, 2, 12


def pair_matrix(coef: Array, n_support: Array) -> Matrix:
    """`dual_coef_` as a sparse matrix with a row for each pair."""
    k = len(n_support)
    lines, vectors = coef.nonzero()
    own = np.arange(k).repeat(n_support)[vectors]
    other = lines + (lines >= own)
    first, second = np.minimum(own, other), np.maximum(own, other)
    pairs = (first * (2 * k - first - 1) // 2 + second - first - 1) * (k > 1)
    shape = max(k * (k - 1) // 2, 1), coef.shape[1]
    return sparse.csr_array((coef[lines, vectors], (pairs, vectors)), shape)


def votes(values: Array, n_groups: int, n_threads: int, errors: Array | None = None) -> Array:
    """The class numbers that the values vote for, or -1 where `errors` leave that in doubt."""
    return _core.vote(-values if n_groups == 2 else values, max(n_groups, 2), errors, n_threads)[1]


class Decision(Protocol):
    def values(self, X: Matrix, n_threads: int, then: Then = unchanged) -> Array:
        """`then` of the values (n_rows, n_pairs), in float64, a block at a time."""

    def labels(self, X: Matrix, n_threads: int) -> Array:
        """The class numbers that those values vote for."""


class LinearDecision:
    def __init__(self, weights: Matrix, intercepts: Array, n_groups: int) -> None:
        self.columns, self.intercepts, self.n_groups = Columns(weights), intercepts, n_groups
        weights = self.columns.narrowed(weights)
        # By columns, the transpose is ready for a sparse product.
        self.weights = weights.tocsc() if sparse.issparse(weights) else plain_array(weights, float)

    def values(self, X: Matrix, n_threads: int, then: Then = unchanged) -> Array:
        return linear_scores(
            self.columns.narrowed(X), self.weights, self.intercepts, n_threads, then
        )

    def labels(self, X: Matrix, n_threads: int) -> Array:
        return self.values(X, n_threads, lambda values, n: votes(values, self.n_groups, n))


class KernelDecision:
    """The support vectors are `rows` of `vectors`. They are packed on first use."""

    def __init__(
        self,
        kernel: Kernel,
        vectors: Matrix,
        rows: Array,
        n_support: Array,
        coef: Array,
        intercepts: Array,
    ) -> None:
        self.kernel, self.vectors, self.rows = kernel, vectors, rows
        self.n_support, self.coef, self.intercepts = n_support, coef, intercepts
        product_cost = stored_per_row(vectors) * (_SPARSE_COST if sparse.issparse(vectors) else 1)
        value_cost = product_cost * (kernel.metric != "lookup") + 12 + len(n_support)
        self.row_cost = (len(rows) + 16) * value_cost
        self._predictors: dict[type, _core.Predictor] = {}
        self._screening_cost = _SCREENING_COST

    def expect_one_use(self) -> None:
        self._screening_cost = _SET_UP_COST

    @lazy
    def _laid_out(self) -> Rows:
        cell_rows = _CELL_VECTORS * min(max(len(self.n_support) - 1, 1), 3)
        return Rows(self.vectors, self.kernel, 1, may_quantise=True, cell_rows=cell_rows)

    @property
    def layout(self) -> Layout:
        return self._laid_out.layout

    @property
    def points(self) -> _core.KernelRows:
        return self._laid_out.points

    @lazy
    def _cells(self) -> Array | None:
        """Each support vector's, if they would spare many of the kernel's values."""
        if len(self.rows) < MIN_SKIPPING_VECTORS or not self._laid_out.can_skip:
            return None
        return self._laid_out.grouping.numbers[self.rows]

    def _predictor(self, n_threads: int, dtype: type) -> _core.Predictor:
        rows, sizes = plain_array(self.rows, np.int32), plain_array(self.n_support, np.int32)
        coef, cells = plain_array(self.coef, float), self._cells
        if cells is not None:
            # Two classes share their coefficients' line, and so their cells.
            order = np.lexsort((cells, self._groups * (len(sizes) > 2)))
            rows, coef, cells = rows[order], coef.take(order, 1), cells[order]
        return _core.Predictor(self.points, rows, sizes, coef, np.dtype(dtype), n_threads, cells)

    def _values(
        self,
        targets: _core.KernelRows,
        n_threads: int,
        dtype: type = np.float64,
        reach: float = _EXACT_REACH,
    ) -> Array:
        if dtype not in self._predictors:
            self._predictors[dtype] = self._predictor(n_threads, dtype)
        return self._predictors[dtype].pair_values(
            targets, self.intercepts, n_threads, _budget.SLICE_SECONDS, reach
        )

    def _exact_values(self, X: Matrix, n_threads: int) -> Array:
        return self._values(self.layout.points(X, n_threads), n_threads)

    def _labels_of_near_vectors(self, X: Matrix, n_threads: int) -> Array:
        """The nearer support vectors decide the rows whose vote the others cannot change."""
        n_groups, sizes = len(self.n_support), self._per_pair(np.abs(self.coef), self._groups)
        rough = self._values(self.layout.points(X, n_threads), n_threads, reach=_ROUGH_REACH)
        labels = votes(rough, n_groups, n_threads, 2.0 ** (1 - _ROUGH_REACH) * sizes)
        if len(doubtful := np.flatnonzero(labels < 0)):
            labels[doubtful] = votes(
                self._exact_values(X[doubtful], n_threads), n_groups, n_threads
            )
        return labels

    def _in_blocks(self, function: Callable[[Matrix], Array], X: Matrix) -> Array:
        if X.shape[0] == 1:
            return function(X)
        densified = 0 if isinstance(X, np.ndarray) or self.layout.is_sparse else X.shape[1]
        most_rows = _BLOCK_VALUES / max(len(self.intercepts), densified)
        return in_row_blocks(function, X, min(_BLOCK_INPUTS / (stored_per_row(X) + 16), most_rows))

    def values(self, X: Matrix, n_threads: int, then: Then = unchanged) -> Array:
        return self._in_blocks(
            lambda block: then(self._exact_values(block, n_threads), n_threads), X
        )

    def labels(self, X: Matrix, n_threads: int) -> Array:
        is_first = chain([True], repeat(False))
        return self._in_blocks(lambda block: self._labels(block, n_threads, next(is_first)), X)

    def _labels(self, X: Matrix, n_threads: int, takes_sample: bool) -> Array:
        """Float32 decides the rows whose vote its error cannot change, and float64 the others."""
        n_rows, n_groups = X.shape[0], len(self.n_support)
        if (
            n_rows * self.row_cost < self._screening_cost
            or n_rows < _SCREENING_ROWS
            or not len(self.rows)
        ):
            return votes(self._exact_values(X, n_threads), n_groups, n_threads)
        if self._cells is not None:
            return self._labels_of_near_vectors(X, n_threads)
        targets = self.layout.points(X, n_threads, may_quantise=True)
        error = max(float32_error(self.kernel, part, X) for part in (self.points, targets))
        growths, sizes = self._error_growths if error < np.inf else np.ones((2, 1))
        errors = _ERROR_MARGIN * error * growths + FLOAT32_ROUNDING * sizes
        if not errors.mean() < 0.25:
            return votes(self._values(targets, n_threads), n_groups, n_threads)
        rough = self._values(targets, n_threads, np.float32)
        is_far = targets.norms > 2 + 3 * typical_norm(self.kernel, targets)
        labels, is_exact = votes(rough, n_groups, n_threads, errors), np.zeros(n_rows, bool)
        in_doubt = is_far | (labels < 0)
        in_doubt[:: n_rows // _MEASURED_ROWS] |= takes_sample
        while len(chosen := np.flatnonzero(in_doubt & ~is_exact)):
            exact = self._exact_values(X[chosen], n_threads)
            labels[chosen], is_exact[chosen] = votes(exact, n_groups, n_threads), True
            seen = np.abs(exact - rough[chosen])[~is_far[chosen]].max(0, initial=0)
            if not (_MEASURED_MARGIN * seen <= errors).all():
                errors = np.maximum(errors, 4 * _MEASURED_MARGIN * seen)
                in_doubt = votes(rough, n_groups, n_threads, errors) < 0
        return labels

    @property
    def _groups(self) -> Array:
        return np.arange(len(self.n_support)).repeat(self.n_support)

    def _per_pair(self, values: Array, groups: Array) -> Array:
        """Each pair's sum of values that are laid out as the coefficients are."""
        k = len(self.n_support)
        sums = np.array([np.bincount(groups, line, k) for line in values])
        first, second = np.triu_indices(k, 1)
        return sums[second - 1, first] + sums[first, second] if k > 1 else sums[0]

    @lazy
    def _error_growths(self) -> tuple[Array, Array]:
        """For each pair, the factors on the errors of the kernel's values and of their sum.

        Independent errors add in squares. But vectors of equal norm, as copies and rows of few
        distinct values are, round alike, and so does the row that they are all compared with.
        """
        k, norms, groups = len(self.n_support), self.points.norms, self._groups
        order = np.lexsort((norms, groups))
        is_first = (np.diff(norms[order], prepend=-1) != 0) | (np.diff(groups, prepend=0) != 0)
        alike = np.add.reduceat(np.abs(self.coef[:, order]), np.flatnonzero(is_first), 1)
        net = np.abs(self._per_pair(self.coef, groups))
        growths = np.sqrt(self._per_pair(alike**2, groups[is_first])) + net / 4
        # The roundings of a sum add in squares too. One value's is spread over several lanes.
        n_terms = min(self.n_support.max(), _MAX_SUMMED) / (1 if k > 2 else 16)
        return growths + 1e-12, (2 + np.sqrt(n_terms) / 2) * self._per_pair(alike, groups[is_first])
