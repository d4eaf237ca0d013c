"""Divides the training rows into overlapping cells, within larger cells."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import combinations
from math import ceil

import numpy as np

from fastml._budget import SLICE_SECONDS, Budget
from fastml._statistics import column_mean_and_variance, dense, take
from fastml._threads import single_threaded_blas
from fastml._typing import Array, Matrix
from fastml.svm._local.splits import Split, choose_split
from fastml.svm._local.tree import Tree, split_scores

#: A cell borrows this many rows from beyond its border for each of its own. More makes neighbours
#: agree better, and the time grows with the square of the total.
OVERLAP = 0.5
# More parts in a split save passes over the rows, and fewer give a finer choice of sizes.
_MAX_PARTS = 4
# A last split aims at this share of the size allowed, so that few parts need another.
_FILL = 0.7
# Rows that choose a split: more make rounder cells, for a fixed cost in each split.
_SAMPLE_ROWS = 256
# The splits of wide rows read only this many columns, those that vary most in that many rows.
# Every node holds a weight for each.
_MAX_COLUMNS, _RANKING_ROWS = 2048, 2000


@dataclass(eq=False)
class Cell:
    #: Its own rows and the borrowed ones, ascending.
    rows: Array
    is_own: Array
    n_own: int
    #: How far beyond the border each row lies. They are kept until the cell is split.
    distances: Array
    split: Split | None = None
    parts: list["Cell"] = field(default_factory=list)

    def within(self, size: float) -> list["Cell"]:
        """This cell and, breadth first, the parts of all that own more rows than `size`."""
        nodes = [self]
        for node in nodes:
            nodes.extend(node.parts_at(size))
        return nodes

    def parts_at(self, size: float) -> list["Cell"]:
        return self.parts if self.n_own > size else []

    def leaves(self, size: float) -> list["Cell"]:
        return [node for node in self.within(size) if not node.parts_at(size)]


def _varied_columns(X: Matrix, rows: Array) -> Array | None:
    if X.shape[1] <= _MAX_COLUMNS:
        return None
    sample = take(X, rows[:: len(rows) // _RANKING_ROWS + 1])
    variances = column_mean_and_variance(sample, None, 1)[1]
    return np.sort(np.argpartition(variances, -_MAX_COLUMNS)[-_MAX_COLUMNS:])


def _nearest(rows: Array, distances: Array, size: int) -> Cell:
    """The cell of the rows at no distance, which borrows the next nearest."""
    n_own = int(np.count_nonzero(distances == 0))
    count = min(n_own + ceil(OVERLAP * max(n_own, size / 2)), len(rows))
    # Rows that tie at the limit are all left out, as there may be any number of them.
    limit = np.partition(distances, count)[count] if count < len(rows) else np.inf
    kept = np.flatnonzero(distances < limit)
    distances = distances[kept]
    return Cell(rows[kept], distances == 0, n_own, distances)


class Partition:
    """Splits `rows` of X until no cell owns more than `size`, or time runs out.

    Only rows that are nearly all alike stay in a larger cell.
    """

    def __init__(self, X: Matrix, rows: Array, size: int, seed: int, budget: Budget) -> None:
        self.X, self.size, self.budget = X, size, budget
        self.columns = _varied_columns(X, rows)
        self.root = Cell(rows, np.ones(len(rows), bool), len(rows), np.zeros(len(rows)))
        level, seeds = [self.root], np.random.SeedSequence(seed)
        with single_threaded_blas(), ThreadPoolExecutor(budget.n_threads) as pool:
            try:
                while level and budget.has_time():
                    tasks = [
                        pool.submit(self._divide, cell, seeds.spawn(1)[0])
                        for cell in level
                        if budget.has_time()
                    ]
                    for task in tasks:
                        while wait([task], SLICE_SECONDS).not_done:
                            pass  # Ctrl-C acts between slices
                        task.result()
                    level = [part for cell in level for part in cell.parts if part.n_own > size]
            except BaseException:
                budget.stop_requests.append(True)  # the pool waits for its threads
                raise

    def _divide(self, cell: Cell, seed: np.random.SeedSequence) -> None:
        if not self.budget.has_time():
            return
        rng, own = np.random.default_rng(seed), cell.rows[cell.is_own]
        picks = rng.choice(own, min(len(own), _SAMPLE_ROWS), replace=False)
        n_parts = min(_MAX_PARTS, ceil(cell.n_own / (_FILL * self.size)))
        split = choose_split(dense(take(self.X, picks, self.columns)), n_parts, rng)
        if split is None or (distances := self._distances(cell, split)) is None:
            return
        parts = [_nearest(cell.rows, d, self.size) for d in distances if self.budget.has_time()]
        if len(parts) == len(distances) and all(0 < part.n_own < cell.n_own for part in parts):
            cell.split, cell.parts, cell.distances = split, parts, np.empty(0)

    def _distances(self, cell: Cell, split: Split) -> Array | None:
        """For each part and row, how far the row is beyond the worst of the part's planes."""
        normals = split.normals
        lengths = np.linalg.norm(normals[:, None] - normals, axis=2)
        distances = np.empty((len(normals), len(cell.rows)))
        for span, scores in split_scores(self.X, cell.rows, self.columns, split):
            if not self.budget.has_time():
                return None
            block = distances[:, span]
            block[:], by_part = cell.distances[span], scores.T.copy()
            for i, j in combinations(range(len(normals)), 2):
                beyond = (by_part[j] - by_part[i]) / lengths[i, j]
                np.maximum(block[i], beyond, out=block[i])
                np.maximum(block[j], -beyond, out=block[j])
        return distances

    def tree(self, size: float) -> Tree:
        """That of `root.leaves(size)`."""
        nodes = self.root.within(size)
        splits = [node.split for node in nodes if node.split and node.parts_at(size)]
        if not splits:
            return Tree.of_one_cell()
        normals, offsets = (np.concatenate([0 * each[0][:1], *each]) for each in zip(*splits))
        starts = np.cumsum([1, *(len(node.parts_at(size)) for node in nodes)])
        return Tree(starts, normals, offsets, self.columns)
