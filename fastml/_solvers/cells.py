"""Groups rows into the cells of a k-d tree, between which a kernel's values may be negligible."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from fastml import _core
from fastml._solvers.kernels import Kernel
from fastml._statistics import dense, in_row_blocks
from fastml._typing import Array, Matrix

#: Kernel values below this can usually be skipped.
NEGLIGIBLE = 1e-10
# The tree is grown on a sample, with at most this many of its rows in a leaf, and from this many
# values at most. Leaves with fewer than `_FEW` are joined to their like.
_LEAF_ROWS, _FEW, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 24, 3, 16_384, 1 << 20
_PROBED_ROWS = 96
_COUPLED, _WIDE_GAP = 0.01, 1.5
_BLOCK_VALUES = 1 << 23


class Grouping(NamedTuple):
    numbers: Array  # each row's cell; neighbouring cells mostly have neighbouring numbers
    #: Cell i is `rows[starts[i]:starts[i + 1]]`.
    rows: Array
    starts: Array


def negligible_share(points: _core.KernelRows, n_rows: int) -> float:
    """Of the kernel's values between a few rows."""
    rows = np.linspace(0, n_rows - 1, _PROBED_ROWS, dtype=np.int32)
    return float(np.mean(points.kernel_matrix(rows[::2].copy(), rows[1::2].copy(), 1) < NEGLIGIBLE))


def skipped_share(starts: Array, bounds: Array) -> float:
    """Of the values between all rows: those that the cells show to be negligible."""
    shares = np.diff(starts) / starts[-1]
    return float(np.einsum("i,ij,j", shares, bounds < NEGLIGIBLE, shares))


def components(bounds: Array) -> Array:
    """A number for each cell. Cells that may affect each other much have the same one."""
    return connected_components(csr_array(bounds > _COUPLED), directed=False)[1]


def _stretched(ordered: Array, scale: float) -> Array:
    """Sorted columns, with the gaps that the kernel hardly reaches across made far wider."""
    gaps = np.diff(ordered, axis=0, prepend=ordered[:1]) * scale
    return np.where(gaps > _WIDE_GAP, 1e3 + np.log1p(gaps), gaps).cumsum(0)


def _tree(sample: Array, scale: float) -> Array:
    """Each cut halves the widest side of a box, but categories and clusters are parted first."""
    sample = np.asfortranarray(sample)
    order = sample.argsort(0)
    ordered = np.take_along_axis(sample, order, 0).astype(np.float64)
    stretched, points = _stretched(ordered, scale), np.empty(sample.shape)
    np.put_along_axis(points, order, stretched, 0)
    root = cKDTree(points, _LEAF_ROWS, balanced_tree=False).tree
    # The first node sends every row on, so that even a lone leaf has a parent.
    nodes: list[tuple[float, int, list[int]]] = [(np.inf, 0, [~0, ~0])]
    pending, cell, size = [(root, 0, 0)], -1, _LEAF_ROWS
    while pending:
        node, parent, side = pending.pop()
        if node.split_dim >= 0:
            nodes[parent][2][side] = len(nodes)
            pending += [(node.greater, len(nodes), 1), (node.lesser, len(nodes), 0)]
            column = node.split_dim
            threshold = np.interp(node.split, stretched[:, column], ordered[:, column])
            nodes.append((threshold, column, [0, 0]))
            continue
        if node.children >= _FEW or size >= _LEAF_ROWS // 2:
            cell, size = cell + 1, 0
        size += node.children if node.children < _FEW else _LEAF_ROWS
        nodes[parent][2][side] = ~cell
    return np.array(nodes, _core.TREE_NODE)


def group_rows(X: Matrix, kernel: Kernel, cell_rows: int, n_threads: int) -> Grouping:
    """Into cells of about `cell_rows` rows, or more if that would make over a thousand or so."""
    n_rows, n_columns = X.shape
    size = min(
        n_rows * _LEAF_ROWS // (2 * cell_rows), _MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // n_columns
    )
    tree = _tree(dense(X[np.linspace(0, n_rows - 1, size + 1, dtype=np.intp)]), kernel.scale)
    leaves = in_row_blocks(
        lambda block: _core.find_cells(block, tree, n_threads), X, _BLOCK_VALUES / n_columns
    )
    counts = np.bincount(leaves)
    numbers = (np.cumsum(counts > 0, dtype=np.int32) - 1)[leaves]
    rows = numbers.astype(np.int16).argsort(kind="stable")  # short integers sort by counting
    return Grouping(numbers, rows.astype(np.int32), np.append(0, counts[counts > 0].cumsum()))
