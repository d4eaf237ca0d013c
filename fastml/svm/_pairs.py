"""The rows of each pair of classes, and where a pair's coefficients lie in `dual_coef_`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml._typing import Array

# Pairs are solved in batches of at most about this many rows, which bounds their memory.
_BATCH_ROWS = 1 << 19


class Pairs(NamedTuple):
    """Pairs laid end to end, as in Duals. Each has its first class's rows, then its second's."""

    numbers: slice  # among all the pairs
    classes: Array  # (n_pairs, 2)
    starts: Array
    rows: Array
    signs: Array
    #: For each of `rows`, the line of a `coef` (n_classes - 1, n_rows) that belongs to its pair.
    lines: Array


class Pairing:
    """All pairs of classes. Rows with the label -1 are left out."""

    def __init__(self, labels: Array, n_classes: int) -> None:
        counts = np.bincount(labels + 1, minlength=n_classes + 1)
        # Short integers sort by counting.
        order = (labels.astype(np.int16) if n_classes < 2**15 else labels).argsort(kind="stable")
        #: Grouped by class, in these sizes and from these places.
        self.rows, self.sizes = order[counts[0] :].astype(np.int32), counts[1:]
        self.starts = self.sizes.cumsum() - self.sizes

    def __len__(self) -> int:
        return len(self.sizes) * (len(self.sizes) - 1) // 2

    def __iter__(self) -> Iterator[Pairs]:
        numbers = np.arange(len(self.sizes))
        classes = np.array((numbers[:, None] < numbers).nonzero()).T
        cuts = []
        if len(self.rows) * (len(numbers) - 1) > _BATCH_ROWS:
            batches = self.sizes[classes].sum(1).cumsum() // _BATCH_ROWS
            cuts = (np.flatnonzero(np.diff(batches)) + 1).tolist()
        for span in map(slice, [0, *cuts], [*cuts, len(classes)]):
            yield self._pairs(span, classes[span])

    def _pairs(self, numbers: slice, classes: Array) -> Pairs:
        own, other = classes.ravel(), classes[:, ::-1].ravel()
        sizes, is_first = self.sizes[own], own < other
        edges = np.zeros(len(own) + 1, np.int64)
        sizes.cumsum(out=edges[1:])
        places = np.arange(edges[-1]) + (self.starts[own] - edges[:-1]).repeat(sizes)
        signs, lines = (2.0 * is_first - 1).repeat(sizes), (other - is_first).repeat(sizes)
        return Pairs(numbers, classes, edges[::2].copy(), self.rows[places], signs, lines)
