"""Lays rows out for the solvers: which columns, dense or sparse, and about which origin."""

from collections.abc import Callable
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml import _core
from fastml._budget import Budget
from fastml._lazy import lazy
from fastml._solvers.cells import Grouping, components, group_rows, negligible_share, skipped_share
from fastml._solvers.kernels import FUNCTIONS, LINEAR, PRECOMPUTED, Kernel
from fastml._statistics import (
    column_medians,
    dense,
    in_row_blocks,
    largest,
    picked_rows,
    sample_rows,
    shifted_sparse,
    stored_per_row,
)
from fastml._typing import Array, Matrix

#: With fewer values or columns than these, a sparse layout has nothing to win.
MIN_SPARSE_VALUES, MIN_SPARSE_COLUMNS = 1 << 16, 24
#: The shares of stored values below which sparse rows are faster: in kernel values, in passes over
#: the rows, and in Gram matrices, which do not repay making sparse rows dense any sooner.
SPARSE_FOR_KERNELS, SPARSE_FOR_PASSES, SPARSE_FOR_GRAMS = 0.4, 0.25, 0.5
#: Wide vectors favour a dense kernel product. A sparse row may store this many values, and that
#: many more for each vector that the dense row would fill.
SPARSE_BASE_VALUES, SPARSE_VALUES_PER_VECTOR = 16, 1.5
#: But beyond this many values a dense copy takes more memory than that gain is worth.
MAX_DENSIFIED_VALUES = 1 << 28
#: From this many columns on, products of 16-bit integers repay rounding the rows to them.
MIN_QUANTISED_COLUMNS = 96
#: An offset of this many times a column's spread costs digits that are worth a copy of X.
LARGE_OFFSET = 30
#: Coordinate descent repays that copy once the mean row's squared length is this share of the
#: rows' variance.
MODEST_OFFSET = 0.2
#: Up to this many values, the weights of sparse rows are dense: faster, at the cost of memory.
MAX_DENSE_WEIGHTS = 1 << 19
#: Smaller cells have tighter boxes, but each update has to consider every one.
CELL_ROWS = 256
#: Skipping needs working sets and packs that suit it, which this share of the values repays.
MIN_SKIPPED_SHARE = 0.5

FLOAT32_ROUNDING = 2.0**-24
# What 16-bit integers add to the error of a product of unit rows, in roundings of float32.
_QUANTISED_ERROR = 200
# A kernel that varies by less than this share of its values is a few steps in float32.
_FLAT = 1e-4
# In multiply-adds: the work between two chances to stop.
BLOCK_COST = 2e9
_TABLE_ROWS = 96
_OVERFLOW = "The kernel's values overflow: X, gamma or degree is too large. Scale X first."


class Columns:
    """The columns that sparse rows use, if most go unused, as those of hashed features do.

    Narrowed rows have one column more, which holds their norm in all the other columns.
    """

    def __init__(self, X: Matrix) -> None:
        self.count = X.shape[1]
        is_wide = not isinstance(X, np.ndarray) and self.count > max(X.nnz + 1, MIN_SPARSE_VALUES)
        self.used = np.append(np.unique(X.indices), self.count) if is_wide else None

    def narrowed(self, X: Matrix, norm: int = 2) -> Matrix:
        if self.used is None:
            return X
        X, last = sparse.csr_array(X), len(self.used) - 1
        places = self.used.searchsorted(X.indices).astype(np.int32)
        is_other = self.used[places] != X.indices
        narrow = sparse.csr_array((X.data, places, X.indptr), (X.shape[0], last + 1))
        if is_other.any():
            narrow = narrow.astype(np.float64, copy=True)
            narrow.indices[is_other] = last
            narrow.data[is_other] = np.abs(narrow.data[is_other]) ** norm
            narrow.has_sorted_indices = narrow.has_canonical_format = False
            narrow.sum_duplicates()
            narrow.data[narrow.indices == last] **= 1 / norm
        return narrow

    def widened(self, weights: Matrix) -> Matrix:
        """Weights of the narrowed columns, among all the columns."""
        if self.used is None:
            return weights
        weights = sparse.csr_array(weights)[:, :-1]
        shape = weights.shape[0], self.count
        return sparse.csr_array((weights.data, self.used[weights.indices], weights.indptr), shape)


def _is_small(X: Matrix) -> bool:
    return X.shape[0] * X.shape[1] < MIN_SPARSE_VALUES or X.shape[1] < MIN_SPARSE_COLUMNS


def _suits_sparse_kernel(X: Matrix, row_size: float) -> bool:
    n_rows, n_columns = X.shape
    most = SPARSE_FOR_KERNELS * n_columns
    if isinstance(X, np.ndarray) or n_rows * n_columns <= MAX_DENSIFIED_VALUES:
        n_vectors = n_columns / _core.float32_lanes()
        most = min(most, SPARSE_BASE_VALUES + SPARSE_VALUES_PER_VECTOR * n_vectors)
    return row_size < most and not _is_small(X)


class Layout:
    """How a kernel reads a set of rows, and any others that it compares with them.

    A distance does not care where the origin is, but rounding does. The columns' medians put it
    among the rows whatever the outliers, and turn a column's commonest value into zeros.
    """

    def __init__(self, kernel: Kernel, X: Matrix, used: Array | None = None) -> None:
        self.kernel, self.columns = kernel, Columns(X)
        self.shift: Array | None = None
        self.is_sparse = False
        if kernel.metric == "lookup":
            return
        self.is_sparse = self.columns.used is not None or _suits_sparse_kernel(X, stored_per_row(X))
        if self.is_sparse and kernel.is_distance:
            medians = column_medians(self.columns.narrowed(sample_rows(X, used))) if X.nnz else [0]
            # Shifting sparse rows copies them, which only an offset wider than the kernel repays.
            self.shift = np.asarray(medians) if np.abs(medians).max() * kernel.scale > 1 else None
        elif not self.is_sparse:
            self.shift = np.zeros(X.shape[1])
            if X.shape[0] and (kernel.is_distance or not _is_small(X)):
                sample = dense(sample_rows(X, used))
                self.shift = column_medians(sample) if kernel.is_distance else self.shift
                self.is_sparse = _suits_sparse_kernel(
                    X, np.count_nonzero(sample != self.shift) / len(sample)
                )

    def points(self, X: Matrix, n_threads: int, may_quantise: bool = False) -> _core.KernelRows:
        X = self.columns.narrowed(X, 1 if self.kernel.metric == "l1" else 2)
        points = _core.KernelRows(
            X if self.is_sparse else dense(X),
            self.kernel,
            self.shift,
            self.is_sparse,
            may_quantise and X.shape[1] >= MIN_QUANTISED_COLUMNS,
            n_threads,
        )
        if not (self.kernel.bound(points.largest_norm) < 1e150 and points.largest_norm < 1e300):
            raise ValueError(_OVERFLOW)
        return points


def typical_norm(kernel: Kernel, points: _core.KernelRows) -> float:
    """The norm of the rows that `float32_error` speaks of."""
    if not kernel.is_distance:
        return points.largest_norm
    return float(np.minimum(points.norms, _core.FAR_NORM_IN_FLOAT32).mean())


def float32_error(kernel: Kernel, points: _core.KernelRows, X: Matrix) -> float:
    """The typical error of a kernel value in float32; infinite where float32 will not do."""
    largest = points.largest_norm
    if kernel.metric == "lookup" or max(largest, kernel.bound(largest)) > 1e20:
        return np.inf
    sum_growth = _QUANTISED_ERROR if points.is_quantised else 1 + sqrt(stored_per_row(X)) / 8
    if kernel.is_distance:
        # Far rows are right in float32 too, but slow.
        if np.count_nonzero(points.norms > _core.FAR_NORM_IN_FLOAT32) > len(points.norms) / 10:
            return np.inf
        if 2 * np.count_nonzero(points.norms < _FLAT) > len(points.norms):
            return np.inf
        return FLOAT32_ROUNDING * (2 + sum_growth * typical_norm(kernel, points))
    argument = largest + abs(kernel.coef0)
    if argument < 1e-10 or largest < _FLAT * argument:
        return np.inf
    value, slope = FUNCTIONS[kernel.function].bounds(argument, kernel.degree)
    return FLOAT32_ROUNDING * (2 * value + sum_growth * argument * slope)


def _by_density(X: Matrix) -> Matrix:
    """For small X: a layout that ignores the container, so that each gives the same bits."""
    X = dense(X)
    is_wide = X.shape[1] > max(64, len(X) / 2)
    if is_wide and np.count_nonzero(X) < SPARSE_FOR_PASSES * X.size:
        return shifted_sparse(X, np.zeros(X.shape[1]))
    return X


def _is_far(sample: Array, medians: Array) -> bool:
    limits = np.add.reduce(np.abs(sample - medians)) * (LARGE_OFFSET / len(sample))
    return bool(np.count_nonzero(np.abs(medians) > limits))


def _linear_layout(
    X: Matrix, may_shift: bool, descends: bool, n_threads: int
) -> tuple[Matrix, Array | None]:
    """X less a shift, dense or sparse as is faster, and the shift."""
    if not descends and stored_per_row(X) > SPARSE_FOR_GRAMS * X.shape[1]:
        X = dense(X)
    sample = sample_rows(X)
    medians = column_medians(sample) if may_shift else np.zeros(X.shape[1])
    if sparse.issparse(X):
        moved = np.flatnonzero(medians)
        is_far = len(moved) and _is_far(sample[:, moved].toarray(), medians[moved])
        return (shifted_sparse(X, medians), medians) if is_far else (X, None)
    if not _is_small(X) and np.mean(sample != medians) < SPARSE_FOR_PASSES:
        return shifted_sparse(X, medians, n_threads), medians
    if may_shift and descends:
        means = sample.mean(0, np.float64)
        if np.square(means).sum() > MODEST_OFFSET * sample.var(0, np.float64).sum():
            return X - means, means
    return (X - medians, medians) if _is_far(sample, medians) else (X, None)


class InCells(NamedTuple):
    """A copy in which the rows of a cell lie together, and each original row's place in it."""

    rows: "Rows"
    places: Array


class Rows:
    """The training rows as the solvers see them. Weights and intercepts refer to this `X`.

    `used` lists the rows that count, if not all do.
    """

    def __init__(
        self,
        X: Matrix,
        kernel: Kernel,
        n_threads: int,
        used: Array | None = None,
        may_quantise: bool = False,
        cell_rows: int | None = None,
    ) -> None:
        self.X, self.kernel, self.n_threads = X, kernel, n_threads
        self.used, self.may_quantise, self.cell_rows = used, may_quantise, cell_rows
        self.is_linear = kernel == LINEAR
        #: Linear rows are the user's, in these columns and less this shift.
        self.columns: Columns | None = None
        self.shift: Array | None = None
        #: They are laid out for coordinate descent.
        self.descends = False
        #: If the rows are in the order of their cells: each row's cell, and the cells' components
        #: and bounds.
        self.cells: tuple[Array, Array, Array] | None = None
        self._table: _core.KernelRows | None = None

    @classmethod
    def linear(
        cls, X: Matrix, n_threads: int, may_shift: bool, descends: Callable[[Matrix], bool]
    ) -> "Rows":
        columns = Columns(X)
        X = columns.narrowed(X)
        rows = cls(_by_density(X) if _is_small(X) else X, LINEAR, n_threads)
        rows.columns, rows.descends = columns, descends(rows.X)
        with np.errstate(over="ignore"):
            rows.X, rows.shift = _linear_layout(rows.X, may_shift, rows.descends, n_threads)
        return rows

    def _offsets(self, weights: Matrix) -> Array | float:
        if self.shift is None:
            return 0.0
        return (
            (weights * self.shift).sum(1)
            if isinstance(weights, np.ndarray)
            else weights @ self.shift
        )

    def inwards(self, weights: Matrix, intercepts: Array) -> tuple[Matrix, Array]:
        """A linear model of the user's rows as one of these."""
        if self.columns is not None and self.columns.used is not None:
            weights = self.columns.narrowed(self.columns.widened(self.columns.narrowed(weights)))
        return weights, intercepts + self._offsets(weights)

    def outwards(self, weights: Matrix, intercepts: Array) -> tuple[Matrix, Array]:
        wide = weights if self.columns is None else self.columns.widened(weights)
        return wide, intercepts - self._offsets(weights)

    @lazy
    def layout(self) -> Layout:
        return Layout(self.kernel, self.X, self.used)

    @lazy
    def points(self) -> _core.KernelRows:
        return self.layout.points(self.X, self.n_threads, self.may_quantise)

    @lazy
    def can_skip(self) -> bool:
        """Whether cells would spare many of the kernel's values. A few rows tell if they could."""
        return (
            self.kernel.is_distance
            and self.X.shape[1] <= _core.MAX_BOX_COLUMNS
            and negligible_share(self.points, self.X.shape[0]) >= MIN_SKIPPED_SHARE
            and skipped_share(self.grouping.starts, self.cell_bounds) >= MIN_SKIPPED_SHARE
        )

    @lazy
    def grouping(self) -> Grouping:
        return group_rows(self.X, self.kernel, self.cell_rows or CELL_ROWS, self.n_threads)

    @lazy
    def cell_bounds(self) -> Array:
        """(n_cells, n_cells): no kernel value between two cells is larger."""
        return _core.bound_cells(self.points, *self.grouping[1:], self.n_threads)

    @lazy
    def in_cells(self) -> "InCells":
        numbers, order, _ = self.grouping
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        X = picked_rows(self.X, order, self.X.dtype)
        rows = Rows(
            X,
            self.kernel,
            self.n_threads,
            None if self.used is None else places[self.used],
            self.may_quantise,
        )
        rows.cells = numbers[order], components(self.cell_bounds), self.cell_bounds
        return InCells(rows, places)

    @lazy
    def lengths(self) -> Array:
        lengths = _core.row_lengths(self.X, self.n_threads)
        if not largest(lengths) < 1e150:
            raise ValueError(_OVERFLOW)
        return lengths

    @lazy
    def kernel_bound(self) -> float:
        """No kernel value is larger in size."""
        if self.kernel.metric == "lookup":
            return float(np.abs(self.X.diagonal()).max())
        if self.is_linear:
            return largest(self.lengths) ** 2
        return self.kernel.bound(self.points.largest_norm)

    @property
    def row_size(self) -> float:
        """The values that a kernel reads of each row."""
        if self.kernel.metric == "lookup":
            return 0
        return stored_per_row(self.X) if self.layout.is_sparse else self.X.shape[1]

    def table(self, budget: Budget) -> _core.KernelRows:
        """The points as a precomputed kernel, or as they are if time runs out."""
        if self._table is None:
            n_rows = self.X.shape[0]
            width = max(_TABLE_ROWS, int(BLOCK_COST / (_TABLE_ROWS * self.row_size)))
            table, rows = np.empty((n_rows, n_rows)), np.arange(n_rows, dtype=np.int32)
            for end in range(_TABLE_ROWS, n_rows + _TABLE_ROWS, _TABLE_ROWS):
                for start in range(0, min(end, n_rows), width):
                    if not budget.has_time():
                        return self.points
                    own, others = (
                        slice(end - _TABLE_ROWS, end),
                        slice(start, min(start + width, end)),
                    )
                    block = self.points.kernel_matrix(rows[own], rows[others], self.n_threads)
                    table[own, others], table[others, own] = block, block.T
            self._table = Layout(PRECOMPUTED, table).points(table, 1)
        return self._table

    def scores(self, targets: Array | None, sources: Array, coef: Array) -> Array:
        """K(targets, sources) @ coef, in float64. None takes all the rows."""
        sizes = np.array([len(sources)], np.int32)
        float64 = np.dtype(np.float64)
        predictor = _core.Predictor(self.points, sources, sizes, coef, float64, self.n_threads)

        def scores_of(block: Array) -> Array:
            points = self.layout.points(self.X[block], self.n_threads)
            return predictor.pair_values(points, np.zeros(1), self.n_threads)[:, 0]

        targets = np.arange(self.X.shape[0]) if targets is None else targets
        return in_row_blocks(scores_of, targets, BLOCK_COST / self.score_cost(len(sources)))

    def score_cost(self, n_sources: int) -> float:
        """In multiply-adds, for one target."""
        return (n_sources + 16) * (self.row_size + 20) + 100 * stored_per_row(self.X)

    def linear_scores(self, targets: Array | None, weights: Array) -> Array:
        """X[targets] @ weights, for one row of weights."""
        # Copying rows out costs more than scoring them, unless they are few.
        if targets is not None and 4 * len(targets) < self.X.shape[0]:
            return _core.linear_scores(self.X[targets], weights[None], np.zeros(1), 1)[:, 0]
        scores = _core.linear_scores(self.X, weights[None], np.zeros(1), self.n_threads)[:, 0]
        return scores if targets is None else scores[targets]

    def has_dense_weights(self, n_problems: int) -> bool:
        return isinstance(self.X, np.ndarray) or n_problems * self.X.shape[1] <= MAX_DENSE_WEIGHTS

    def zero_weights(self, n_problems: int) -> Matrix:
        shape = n_problems, self.X.shape[1] * self.is_linear
        is_dense = not self.is_linear or self.has_dense_weights(n_problems)
        return np.zeros(shape) if is_dense else sparse.csr_array(shape)

    def combined(self, starts: Array, rows: Array, coef: Array) -> Matrix:
        """The weights that coefficients stand for, with a row for each problem."""
        count, n_rows = len(starts) - 1, self.X.shape[0]
        if not self.is_linear:
            return self.zero_weights(count)
        if count == 1:
            return _core.combine_rows(self.X, np.bincount(rows, coef, n_rows), 1)[None]
        weights = sparse.csr_array((coef, rows, starts), (count, n_rows)) @ self.X
        return dense(weights) if self.has_dense_weights(count) else weights
