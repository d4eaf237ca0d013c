"""What a cell's machine says of some rows, in terms of all the classes."""

from collections.abc import Sequence

import numpy as np

from fastml._linear import Then, unchanged
from fastml._statistics import in_row_blocks, stored_per_row
from fastml._typing import Array, Matrix
from fastml.svm._fitting import kernel_input
from fastml.svm._local.machines import Machine
from fastml.svm._local.tree import Tree, take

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
        own = -own if len(present) == 2 else own
    if len(present) == n_classes:
        return own
    first, second = np.isin(np.triu_indices(n_classes, 1), present)
    values = np.tile(WALKOVER * first - WALKOVER * second, (X.shape[0], 1))
    values[:, first & second] = own
    return values


def machine_values(
    machine: Machine, X: Matrix, rows: Array, n_classes: int, n_threads: int, then: Then = unchanged
) -> Array:
    """`then` of the rows' values (n_rows, n_pairs), each positive for its pair's first class.

    A regressor has no classes, and one value.
    """
    return in_row_blocks(
        lambda block: then(_pair_values(machine, take(X, block), n_classes, n_threads), n_threads),
        rows,
        _BLOCK_VALUES / (stored_per_row(X) + n_classes**2 / 2 + 1),
    )


def local_values(
    tree: Tree,
    machines: Sequence[Machine],
    X: Matrix,
    n_classes: int,
    n_threads: int,
    then: Then = unchanged,
) -> Array:
    """`machine_values` for all of X, each row from the machine of its cell."""
    result = np.empty(0)
    for cell, rows in tree.groups(X):
        found = machine_values(machines[cell], X, rows, n_classes, n_threads, then)
        if not len(result):
            result = np.empty((X.shape[0], *found.shape[1:]), found.dtype)
        result[rows] = found
    return result
