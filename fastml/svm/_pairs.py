"""The rows of each pair of classes, and where a pair's coefficients lie in `dual_coef_`."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from fastml._typing import Array

# Pairs are solved in batches of at most about this many rows, which bounds their memory.
_BATCH_ROWS = 1 << 19


class Pair(NamedTuple):
    first: int
    second: int
    rows: Array  # the first class's, then the second's
    n_first: int

    def signs(self) -> Array:
        signs = np.empty(len(self.rows))
        signs[: self.n_first] = 1
        signs[self.n_first :] = -1
        return signs

    def read(self, coef: Array) -> Array:
        """The pair's entries of `coef` (n_classes - 1, n_rows)."""
        split = self.n_first
        return np.concatenate(
            [coef[self.second - 1, self.rows[:split]], coef[self.first, self.rows[split:]]]
        )

    def write(self, coef: Array, values: Array) -> None:
        coef[self.second - 1][self.rows[: self.n_first]] = values[: self.n_first]
        coef[self.first][self.rows[self.n_first :]] = values[self.n_first :]


def rows_by_class(labels: Array, n_classes: int) -> list[Array]:
    """Rows with the label -1 are left out."""
    small_labels = (
        labels.astype(np.int16) if n_classes < 2**15 else labels
    )  # these sort by counting
    ordered = np.argsort(small_labels, kind="stable").astype(np.int32)
    ends = np.bincount(labels + 1, minlength=n_classes + 1).cumsum().tolist()
    return [ordered[start:end] for start, end in pairwise(ends)]


def all_pairs(members: list[Array]) -> Iterator[Pair]:
    for first, second in combinations(range(len(members)), 2):
        yield Pair(
            first, second, np.concatenate([members[first], members[second]]), len(members[first])
        )


def batches_of_pairs(members: list[Array]) -> Iterator[list[Pair]]:
    batch: list[Pair] = []
    n_rows = 0
    for pair in all_pairs(members):
        batch.append(pair)
        n_rows += len(pair.rows)
        if n_rows >= _BATCH_ROWS:
            yield batch
            batch, n_rows = [], 0
    if batch:
        yield batch
