"""Puts training data on the workers as checked blocks of rows, each with its y and weights."""

from collections.abc import Callable
from functools import partial
from itertools import compress, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._cluster import is_dask
from fastml._cluster.blocks import in_whole_rows, is_frame, readable
from fastml._cluster.workers import Handles, Workers
from fastml._solvers.rows import LARGE_OFFSET
from fastml._statistics import column_medians, dense, sample_rows, shifted
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_length, check_matrix, check_weights, require_targets

#: Checks a block's y, given its weights or None. Returns what stays there, and what is reported.
ReadTargets = Callable[[Array, Array | None], tuple[Any, Any]]


class Partitions(NamedTuple):
    X: Handles  # less the shift
    y: Handles  # each a `BlockTargets`
    n_rows: int
    n_bytes: int  # of X
    shift: Array
    reports: list[Any]  # of `ReadTargets`, for each block
    largest_weight: float


class _Survey(NamedTuple):
    """Of one block."""

    is_readable: bool  # by the core, as it is
    n_bytes: int
    offsets: Matrix  # one sparse row
    largest_weight: float
    report: Any


class BlockTargets(NamedTuple):
    y: Any  # as `ReadTargets` left it
    weights: Array | None
    survey: _Survey


def _n_rows(block: Data) -> int:
    return block.shape[0]


def _as_dask(values: Data, name: str, n_blocks: int) -> Any:
    import dask.array

    values = values if is_dask(values) else np.asarray(values)
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must have one dimension, but has shape {values.shape}.")
    if is_dask(values):
        return values
    return dask.array.from_array(values, len(values) // n_blocks + 1, name=False)


def _loaded(workers: Workers, collections: list[Any]) -> list[tuple[Handles, Array]]:
    """Each one's blocks, and the rows at which they start and the last ends."""
    from dask.core import flatten
    from dask.highlevelgraph import HighLevelGraph

    collections = [in_whole_rows(each) for each in collections]
    keys = [list(flatten(each.__dask_keys__())) for each in collections]
    # Optimised apart, X and y would each repeat a shuffle, perhaps with the rows in two orders.
    graph = HighLevelGraph.merge(*(each.__dask_graph__() for each in collections))
    handles, loaded = iter(workers.load(graph, [key for each in keys for key in each])), []
    for collection, each in zip(collections, keys):
        blocks: Handles = [next(handles) for _ in each]
        sizes = [np.nan] if is_frame(collection) else collection.chunks[0]
        if np.isnan(sizes).any():
            sizes = workers.gather(workers.map(_n_rows, blocks))
        loaded.append((blocks, np.cumsum([0, *sizes])))
    return loaded


def _joined(first: int, end: int, *blocks: Data) -> Array:
    return np.concatenate([np.asarray(block) for block in blocks])[first:end]


def _aligned(workers: Workers, blocks: Handles, starts: Array, wanted: Array) -> Handles:
    """The same values, cut at the `wanted` rows. Only blocks that are cut differently move."""
    aligned = []
    for first, end in pairwise(wanted):
        low, high = starts.searchsorted(first, "right") - 1, starts.searchsorted(end)
        if (starts[low], starts[low + 1]) == (first, end):
            aligned.append(blocks[low])
        else:
            join = partial(_joined, first - starts[low], end - starts[low])
            used = [[blocks[k]] for k in range(low, high) if starts[k] < starts[k + 1]]
            aligned += workers.map(join, *used)
    return aligned


def _far_offsets(X: Matrix) -> Matrix:
    """The medians of the columns that lie far from 0 beside their spread."""
    sample = sample_rows(X)
    medians = column_medians(sample)
    moved = np.flatnonzero(medians)
    spreads = np.abs(dense(sample[:, moved]) - medians[moved]).mean(0)
    medians[moved[np.abs(medians[moved]) <= LARGE_OFFSET * spreads]] = 0
    return sparse.csr_array(medians[None])


def _survey(
    read: ReadTargets, weight: float | None, block: Data, y: Data, weights: Data = None
) -> BlockTargets:
    """`weight` is that of every row, if a single number was given."""
    X = check_matrix(readable(block))
    y, weights = np.asarray(y), weight if weights is None else np.asarray(weights)
    check_length(y, X.shape[0], "y")
    if weights is not None:  # one block may well have no weight
        weights = check_weights(weights, len(y)) if np.any(weights) else np.zeros(len(y))
    kept, report = read(y, weights)
    n_bytes = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    largest = 1.0 if weights is None else weights.max()
    survey = _Survey(X is block, n_bytes, _far_offsets(X), largest, report)
    return BlockTargets(kept, weights, survey)


def _laid_out(shift: Array, block: Data) -> Matrix:
    X = check_matrix(readable(block))
    return shifted(X, shift) if shift.any() else X


def partition(
    workers: Workers, data: tuple[Data, Data, Data], read: ReadTargets, may_shift: bool
) -> Partitions:
    """Of (X, y, sample_weight). Rows are matched by position, however each is cut."""
    X, y, sample_weight = data
    require_targets(y)
    weight: Any = sample_weight if np.isscalar(sample_weight) else None
    given = {"y": y, "sample_weight": sample_weight if weight is None else None}
    columns = {k: _as_dask(v, k, X.npartitions) for k, v in given.items() if v is not None}
    (blocks, starts), *others = _loaded(workers, [X, *columns.values()])
    if not (n_rows := int(starts[-1])):
        raise ValueError("Found X with 0 sample(s), while a minimum of 1 is required.")
    for name, (_, own_starts) in zip(columns, others):
        check_length(range(own_starts[-1]), n_rows, name)
    blocks, starts = list(compress(blocks, np.diff(starts))), np.unique(starts)
    aligned = [_aligned(workers, *each, starts) for each in others]
    results = workers.map(partial(_survey, read, weight), blocks, *aligned)
    surveys = workers.gather(workers.map(attrgetter("survey"), results))
    largest_weight = max(each.largest_weight for each in surveys)
    check_weights(largest_weight, 1)
    # Any origin among the rows serves, so the largest block's does for all.
    shift = surveys[np.diff(starts).argmax()].offsets.toarray()[0] * may_shift
    if shift.any() or not all(each.is_readable for each in surveys):
        blocks = workers.map(partial(_laid_out, shift), blocks)
    n_bytes, reports = sum(each.n_bytes for each in surveys), [each.report for each in surveys]
    return Partitions(blocks, results, n_rows, n_bytes, shift, reports, largest_weight)
