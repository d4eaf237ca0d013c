"""Fits one sigmoid for each pair of classes, which all the cells share."""

from itertools import combinations

import numpy as np

from fastml import _core
from fastml._typing import Array
from fastml.svm._local.cells import Cell
from fastml.svm._local.machines import Fitter
from fastml.svm._local.values import machine_values

# The share of the rows that is held out: more would calibrate machines less like the real ones.
_HELD_SHARE = 0.1
# No class gives more rows than this, nor do all give more values than that. They bound the time of
# one sigmoid, which cannot be interrupted, and the memory.
_MAX_CLASS_ROWS, _MAX_VALUES = 20_000, 1 << 25


def calibrate(
    fitter: Fitter, cells: list[Cell], sigmoids: Array, rng: np.random.Generator
) -> Array:
    """Platt's slopes and offsets (2, n_pairs), from machines fitted again without some rows.

    A pair keeps its own in `sigmoids` if time runs out, or if a class has no row held out.
    """
    k, y, training = len(fitter.classes), fitter.y, fitter.training
    most = min(_MAX_CLASS_ROWS, _MAX_VALUES / (k * sigmoids.shape[1]))
    shares = np.minimum(_HELD_SHARE, most / np.bincount(y[fitter.rows]))
    is_held = rng.random(len(y), np.float32) < shares.astype(np.float32)[y]
    is_held[[cell.rows[0] for cell in cells]] = False  # no cell may be left empty
    machines = fitter.fit_each(
        [cell.rows[~is_held[cell.rows]] for cell in cells if training.has_time()]
    )
    held, found = [np.empty(0, np.int32)], [np.empty((0, sigmoids.shape[1]))]
    for cell, machine in zip(cells, machines):
        if machine is None or not training.has_time():
            return sigmoids
        if len(rows := cell.rows[cell.is_own & is_held[cell.rows]]):
            held.append(rows)
            found.append(machine_values(machine, fitter.X, rows, k, training.n_threads))
    rows, values, sigmoids = np.concatenate(held), np.concatenate(found), sigmoids.copy()
    values = -values if k == 2 else values  # positive for each pair's first class
    weights = fitter.weights_of(rows) / shares[y[rows]] * _HELD_SHARE
    members = [np.flatnonzero(y[rows] == number) for number in range(k)]
    for pair, (first, second) in enumerate(combinations(members, 2)):
        if not training.has_time():
            break
        if len(first) and len(second):
            signed = np.append(weights[first], -weights[second])
            sigmoids[:, pair] = _core.fit_sigmoid(values[np.append(first, second), pair], signed)
    return sigmoids
