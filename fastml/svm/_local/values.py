"""What a cell's machine says of some rows, in terms of all the classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml._linear import Then, unchanged
from fastml._models.decision import votes
from fastml._statistics import in_row_blocks, stored_per_row, take
from fastml._typing import Array, Matrix
from fastml.svm._kernel_fitting import kernel_input
from fastml.svm._local.machines import Machine
from fastml.svm._local.tree import Tree

#: A class that a cell has beats one that it lacks by this value: well beyond the margin, so that
#: it reads as near certain, yet not so far as to sway the slope of a sigmoid.
WALKOVER = 3.0
# A block of rows has at most this many values of pairs and of X.
_BLOCK_VALUES = 1 << 21


def _pair_values(machine: Machine, X: Matrix, n_classes: int, n_threads: int) -> Array:
    if isinstance(machine, int):
        present, own = np.array([machine]), np.empty((X.shape[0], 0))
    else:
        state = machine._current_state()
        if callable(machine.kernel):
            X = kernel_input(machine, X, state["_training_objects"], n_threads)
        present, own = state.get("classes_", ()), state["_model"].decision.values(X, n_threads)
    if len(present) == n_classes:
        return own
    first, second = np.isin(np.triu_indices(n_classes, 1), present)
    values = np.tile(WALKOVER * first - WALKOVER * second, (X.shape[0], 1))
    values[:, first & second] = -own if len(present) == 2 else own
    return -values if n_classes == 2 else values


def machine_values(
    machine: Machine, X: Matrix, rows: Array, n_classes: int, n_threads: int, then: Then = unchanged
) -> Array:
    """`then` of the rows' values (n_rows, n_pairs), signed as any `Decision`'s are."""
    return in_row_blocks(
        lambda block: then(_pair_values(machine, take(X, block), n_classes, n_threads), n_threads),
        rows,
        _BLOCK_VALUES / (stored_per_row(X) + n_classes**2 / 2 + 1),
    )


class LocalDecision(NamedTuple):
    """Each row's values come from the machine of its cell. A regressor has no classes."""

    tree: Tree
    machines: Sequence[Machine]
    n_classes: int

    def values(self, X: Matrix, n_threads: int, then: Then = unchanged) -> Array:
        result = np.empty(0)
        for cell, rows in self.tree.groups(X):
            found = machine_values(self.machines[cell], X, rows, self.n_classes, n_threads, then)
            if not len(result):
                result = np.empty((X.shape[0], *found.shape[1:]), found.dtype)
            result[rows] = found
        return result

    def labels(self, X: Matrix, n_threads: int) -> Array:
        return self.values(X, n_threads, lambda values, n: votes(values, self.n_classes, n))
