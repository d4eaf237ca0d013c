"""The rows of each pair of classes, and where a pair's coefficients lie in `dual_coef_`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml._typing import Array


class Pairs(NamedTuple):
    """Pairs laid end to end, as in Problems. Each has its first class's rows, then its second's."""

    numbers: slice  # among all the pairs
    classes: Array  # (n_pairs, 2)
    starts: Array
    rows: Array
    signs: Array
    #: For each of `rows`, the line of a `coef` (n_classes - 1, n_rows) that belongs to its pair.
    lines: Array


class Pairing:
    """All pairs of classes, in batches of about `batch_rows` rows. The label -1 is left out.

    A lone class, which is how the machines without classes see their rows, makes one problem.
    """

    def __init__(self, labels: Array, n_classes: int, batch_rows: int) -> None:
        counts = np.bincount(labels + 1, minlength=n_classes + 1)
        order = labels.astype(np.int16).argsort(kind="stable")  # short integers sort by counting
        #: Grouped by class, in these sizes and from these places.
        self.rows, self.sizes = order[counts[0] :].astype(np.int32), counts[1:]
        self.starts, self.batch_rows = np.add.accumulate(self.sizes) - self.sizes, batch_rows
        #: If one batch has all the pairs, it is kept, as a search asks for it at every C.
        self._whole: Pairs | None = None

    def __len__(self) -> int:
        return max(len(self.sizes) * (len(self.sizes) - 1) // 2, 1)

    def __iter__(self) -> Iterator[Pairs]:
        if self._whole is not None:
            yield self._whole
            return
        numbers, n_rows = np.arange(len(self.sizes)), len(self.rows)
        if len(self) == 1:
            signs = np.array([1.0, -1.0])[: len(numbers)].repeat(self.sizes)
            starts, lines = np.array([0, n_rows]), np.zeros(n_rows, np.intp)
            yield Pairs(slice(0, 1), numbers[None], starts, self.rows, signs, lines)
            return
        classes = np.array((numbers[:, None] < numbers).nonzero()).T
        batches = self.sizes[classes].sum(1).cumsum() // self.batch_rows
        cuts = (np.flatnonzero(np.diff(batches)) + 1).tolist()
        for span in map(slice, [0, *cuts], [*cuts, len(classes)]):
            pairs = self._pairs(span, classes[span])
            self._whole = None if cuts else pairs
            yield pairs

    def _pairs(self, numbers: slice, classes: Array) -> Pairs:
        own, other = classes.ravel(), classes[:, ::-1].ravel()
        sizes, is_first = self.sizes[own], own < other
        edges = np.zeros(len(own) + 1, np.int64)
        sizes.cumsum(out=edges[1:])
        places = np.arange(edges[-1]) + (self.starts[own] - edges[:-1]).repeat(sizes)
        signs, lines = (2.0 * is_first - 1).repeat(sizes), (other - is_first).repeat(sizes)
        return Pairs(numbers, classes, edges[::2].copy(), self.rows[places], signs, lines)
