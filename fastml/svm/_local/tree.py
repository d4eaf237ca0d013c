"""The tree of splits that leads each row to its cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml import _core
from fastml._statistics import stored_per_row, take
from fastml._typing import Array, Matrix
from fastml.svm._local.splits import Split

# Values of X that are copied out at a time: enough to outweigh the calls, yet within the cache.
_BLOCK_VALUES = 1 << 18


def split_scores(
    X: Matrix, rows: Array, columns: Array | None, split: Split
) -> Iterator[tuple[slice, Array]]:
    """Spans of the rows, each with its scores (n_rows, n_parts)."""
    size = int(_BLOCK_VALUES / (stored_per_row(X) + 1)) + 1
    for first in range(0, len(rows), size):
        span = slice(first, first + size)
        yield span, _core.linear_scores(take(X, rows[span], columns), *split, 1)


class Tree(NamedTuple):
    """Nodes in breadth-first order. The leaves, in that order, are the cells."""

    #: Node i has the children ``starts[i]:starts[i + 1]``.
    starts: Array
    #: Each node's line in its parent's `Split`.
    normals: Array
    offsets: Array
    #: The columns that the splits read, or None for all.
    columns: Array | None

    @classmethod
    def of_one_cell(cls) -> "Tree":
        return cls(np.array([1, 1]), np.zeros((1, 0)), np.zeros(1), None)

    def groups(self, X: Matrix) -> Iterator[tuple[int, Array]]:
        """Each cell that holds any rows of X, with those rows."""
        cells = np.cumsum(self.starts[1:] == self.starts[:-1]) - 1
        pending = [(0, np.arange(X.shape[0]))]
        while pending:
            node, rows = pending.pop()
            first, end = self.starts[node : node + 2]
            if first == end:
                yield cells[node], rows
                continue
            split = Split(self.normals[first:end], self.offsets[first:end])
            parts = np.empty(len(rows), np.int8)
            for span, scores in split_scores(X, rows, self.columns, split):
                parts[span] = scores.argmax(1)
            for part in np.flatnonzero(np.bincount(parts)):
                pending.append((first + part, rows[parts == part]))

    def check(self, n_cells: int) -> None:
        """For a tree that comes from a file."""
        n_nodes, counts = len(self.offsets), np.diff(self.starts)
        if not (
            len(self.normals) == len(counts) == n_nodes == self.starts[-1]
            and counts.min() >= 0
            and (self.starts[:-1] > np.arange(n_nodes)).all()
            and np.count_nonzero(counts == 0) == n_cells
        ):
            raise ValueError(f"expected a tree with a cell for each of the {n_cells} estimators_")
