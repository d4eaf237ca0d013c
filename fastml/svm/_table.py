"""Computes all the kernel values of a few long rows once, for the solver to look up."""

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Matrix
from fastml.svm._kernels import PRECOMPUTED, Frame

# Most of so few rows become support vectors, and the solver would compute their values repeatedly.
_MAX_ROWS, _ROWS_PER_COLUMN, _MIN_COLUMNS = 2048, 3, 96
_BLOCK_ROWS = 96
# In multiply-adds: the work between two chances to stop.
_BLOCK_COST = 2_000_000_000


def suits_table(frame: Frame, X: Matrix, cache_bytes: int) -> bool:
    n_rows, n_columns = X.shape
    return (
        n_columns >= _MIN_COLUMNS
        and n_rows <= min(_MAX_ROWS, _ROWS_PER_COLUMN * n_columns)
        and 8 * n_rows**2 <= cache_bytes
        and not frame.is_sparse
        and frame.form.metric != "lookup"
    )


def tabulated(training: Training, points: _core.Points, X: Matrix) -> _core.Points:
    """The points of X as a precomputed kernel, or as they are if time runs out."""
    n_rows, width = X.shape[0], max(_BLOCK_ROWS, _BLOCK_COST // (_BLOCK_ROWS * X.shape[1]))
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
