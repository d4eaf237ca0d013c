"""Computes all the kernel values of long rows once, for the solver to look up."""

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Matrix
from fastml.svm._duals import Duals
from fastml.svm._kernels import PRECOMPUTED, Frame

_MAX_ROWS, _ROWS_PER_COLUMN, _MIN_COLUMNS = 2048, 3, 96
_MANY_PAIRS, _SMALL_PAIR_ROWS = 10, 400
_BLOCK_ROWS = 96
# In multiply-adds: the work between two chances to stop.
_BLOCK_COST = 2_000_000_000


def may_tabulate(frame: Frame, X: Matrix, cache_bytes: int) -> bool:
    has_dear_values = frame.form.metric != "lookup" and frame.row_size(X) >= _MIN_COLUMNS
    return has_dear_values and 8 * X.shape[0] ** 2 <= cache_bytes


def has_few_rows(frame: Frame, X: Matrix) -> bool:
    """Most of so few become support vectors, whose values the solver would compute repeatedly."""
    return X.shape[0] <= min(_MAX_ROWS, _ROWS_PER_COLUMN * frame.row_size(X))


def has_many_small_pairs(duals: Duals) -> bool:
    """Each would compute all its own values, and so those within a class over and over."""
    return len(duals) >= _MANY_PAIRS and duals.most_rows() <= _SMALL_PAIR_ROWS


def tabulated(
    training: Training, points: _core.Points, n_rows: int, row_size: float
) -> _core.Points:
    """The points as a precomputed kernel, or as they are if time runs out."""
    width = max(_BLOCK_ROWS, int(_BLOCK_COST / (_BLOCK_ROWS * row_size)))
    table, rows = np.empty((n_rows, n_rows)), np.arange(n_rows, dtype=np.int32)
    for first in range(0, n_rows, _BLOCK_ROWS):
        end = first + _BLOCK_ROWS
        for start in range(0, min(end, n_rows), width):
            if not training.has_time():
                return points
            own, others = slice(first, end), slice(start, min(start + width, end))
            block = points.kernel_matrix(rows[own], rows[others], training.n_threads)
            table[own, others], table[others, own] = block, block.T
    return Frame(PRECOMPUTED, table).points(table, 1)
