"""Chooses the size of the cells, on held-out rows."""

from time import perf_counter
from typing import NamedTuple

import numpy as np

from fastml import _core
from fastml._typing import Array
from fastml.svm._local.cells import Cell
from fastml.svm._local.machines import Fitter, Machine
from fastml.svm._local.values import machine_values

#: The first size. Below it a fit is hardly faster, as each cell has a fixed cost.
SMALLEST_SIZE = 2500
#: Each size is this many times the last. With up to this many cells' worth of rows, their overlap
#: and the trial leave nothing to gain over one machine.
GROWTH = 4
# A trial takes cells that own this many times the larger size. From that many rows on, which show
# a small gain well enough, once the size will do. More would be surer, and take longer.
_TRIAL_CELLS, _AMPLE_ROWS = 3, 120_000
# The share of their rows that is held out: more would test machines less like the real ones.
_HELD_SHARE = 0.2
# Larger cells take several times as long, so they must lower the loss by this share.
_LEAST_GAIN = 0.01
# The first gain must exceed this many standard errors. After it more are likely, and need fewer.
_FIRST_ERRORS, _LATER_ERRORS = 2, 1
# Cells are large enough once they beat a subsample of equal work by this share of the loss, which
# allows for the time of the trials. After a gain of that share they are tried larger all the same.
_LEAD_OVER_SUBSAMPLE, _GREAT_GAIN = 0.03, 0.1


class Trial(NamedTuple):
    #: How much lower the larger cells' loss is, and its standard error, as shares of the loss.
    gain: float
    error: float
    #: An estimate of the time that all the larger cells would take.
    seconds: float
    #: The rows that were held out, and their losses in the larger cells.
    held: Array
    losses: Array


def _gain(before: Array, after: Array) -> tuple[float, float]:
    gains = (before - after) / (before.sum() or 1)
    return gains.sum(), gains.std() * np.sqrt(len(gains))


def _losses(fitter: Fitter, machine: Machine, rows: Array) -> Array:
    """Each row's weighted mistake, or squared error."""
    k, y, weights = len(fitter.classes), fitter.y[rows], fitter.weights_of(rows)
    common = machine, fitter.X, rows, k, fitter.training.n_threads
    if not k:
        return weights * np.square(machine_values(*common)[:, 0] - y)
    labels = machine_values(*common, lambda values, n: _core.vote(values, k, None, n)[1])
    return weights * fitter.class_factors[y] * (labels != y)


def _held_out_losses(fitter: Fitter, cells: list[Cell], is_held: Array) -> Array | None:
    """For each row of X, its loss if it is held out of one of these cells. None if time ran out."""
    kept = [cell.rows[~is_held[cell.rows]] for cell in cells]
    machines = fitter.fit_each([k if len(k) else cell.rows for k, cell in zip(kept, cells)])
    losses = np.zeros(len(is_held))
    for cell, machine in zip(cells, machines):
        if machine is None or not fitter.training.has_time():
            return None
        if len(held := cell.rows[cell.is_own & is_held[cell.rows]]):
            losses[held] = _losses(fitter, machine, held)
    return losses


def _try_larger(fitter: Fitter, root: Cell, size: int, rng: np.random.Generator) -> Trial | None:
    """Compares some cells of the next size with their parts of this size."""
    cells = root.leaves(GROWTH * size)
    counts = np.array([cell.n_own for cell in cells])
    order = rng.choice(len(cells), len(cells), replace=False, p=counts / counts.sum())
    wanted = GROWTH * size * np.clip(_AMPLE_ROWS / (GROWTH * size), 1, _TRIAL_CELLS)
    order = order[: counts[order].cumsum().searchsorted(wanted) + 1]
    larger = [cells[number] for number in order]
    own = np.concatenate([cell.rows[cell.is_own] for cell in larger])
    held = own[rng.random(len(own)) < _HELD_SHARE]
    is_held = np.zeros(fitter.X.shape[0], bool)
    is_held[held] = True
    before = _held_out_losses(fitter, [c for cell in larger for c in cell.leaves(size)], is_held)
    started = perf_counter()
    if before is None or (after := _held_out_losses(fitter, larger, is_held)) is None:
        return None
    seconds = (perf_counter() - started) * root.n_own / len(own) / (1 - _HELD_SHARE) ** 2
    return Trial(*_gain(before[held], after[held]), seconds, held, after[held])


def _beats_subsample(
    fitter: Fitter, cells: list[Cell], trial: Trial, rng: np.random.Generator
) -> bool:
    """One that takes as much work as the cells, if work grows with the square of the rows."""
    count = int(np.linalg.norm([len(cell.rows) for cell in cells]))
    sample = rng.choice(fitter.rows, min(count, len(fitter.rows)), replace=False)
    (machine,) = fitter.fit_each([np.setdiff1d(sample, trial.held)])
    if machine is None:
        return True
    gain, error = _gain(_losses(fitter, machine, trial.held), trial.losses)
    return gain > _LEAD_OVER_SUBSAMPLE + error


def choose_size(fitter: Fitter, root: Cell, rng: np.random.Generator) -> int:
    """Grows the cells while that pays, and while they would be fitted by the deadline."""
    size, training = SMALLEST_SIZE, fitter.training

    def is_too_slow(seconds: float) -> bool:
        if is_late := perf_counter() + seconds > training.deadline:
            training.complain(
                f"kept its cells at {size:,} rows to end within max_time, though larger ones may "
                "be more accurate. Raise max_time, or set cell_size."
            )
        return is_late

    while trial := _try_larger(fitter, root, size, rng):
        doubt = trial.error * (_FIRST_ERRORS if size == SMALLEST_SIZE else _LATER_ERRORS)
        if trial.gain <= max(_LEAST_GAIN, doubt) or is_too_slow(trial.seconds):
            break
        size *= GROWTH
        if is_too_slow(2 * trial.seconds):  # the cost of one machine, or of the subsample too
            break
        if root.n_own <= GROWTH * size:
            return root.n_own
        if trial.gain < _GREAT_GAIN and _beats_subsample(fitter, root.leaves(size), trial, rng):
            break
        if is_too_slow(GROWTH * trial.seconds):
            break
    return size
