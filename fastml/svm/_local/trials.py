"""Compares cells with larger cells, and with subsamples, on held-out rows."""

from time import perf_counter
from typing import NamedTuple

import numpy as np

from fastml._models.decision import votes
from fastml._typing import Array
from fastml.svm._local.cells import Cell
from fastml.svm._local.machines import Fitter, Machine
from fastml.svm._local.values import machine_values

# The share of their rows that is held out of the cells on trial: more would show smaller gains,
# but of machines less like the real ones.
_HELD_SHARE = 0.2
# A machine's work for each row is about the number of its rows. Leading a row to its cell and
# handling it there adds about this much.
_ROW_OVERHEAD = 12_000
# Rows that are scored between two looks at the clock: fewer would repay a call less well.
_SCORED_ROWS = 500


class OutOfTime(Exception):
    """`max_time` came in the middle of a trial."""


class Gain(NamedTuple):
    """How much lower one loss is than another, and its standard error, as shares of the other."""

    share: float
    error: float

    @classmethod
    def of(cls, losses: Array, others: Array) -> "Gain":
        gains = (others - losses) / (others.sum() or 1)
        return cls(gains.sum(), gains.std() * np.sqrt(len(gains)))


class Trial(NamedTuple):
    #: Of the larger cells over their parts, and of those parts over a given machine.
    gain: Gain
    lead: Gain
    #: An estimate of the time that all the larger cells would take.
    seconds: float


def rows_of_equal_work(cells: list[Cell]) -> int:
    """Those of one machine that takes about as long as these cells."""
    return int(sum(len(c.rows) ** 2 + _ROW_OVERHEAD * c.n_own for c in cells) ** 0.5)


class Trials:
    def __init__(self, fitter: Fitter, rng: np.random.Generator) -> None:
        self.fitter, self.rng = fitter, rng

    def _draw(self, cells: list[Cell], n_rows: float) -> tuple[list[Cell], Array]:
        """Cells that own about this many rows, and which rows of X to hold out of them."""
        counts = np.array([cell.n_own for cell in cells])
        order = self.rng.choice(len(cells), len(cells), replace=False, p=counts / counts.sum())
        drawn = [cells[i] for i in order[: counts[order].cumsum().searchsorted(n_rows) + 1]]
        own = np.concatenate([cell.rows[cell.is_own] for cell in drawn])
        is_held = np.zeros(self.fitter.X.shape[0], bool)
        is_held[own[self.rng.random(len(own)) < _HELD_SHARE]] = True
        return drawn, is_held

    def _losses(self, machine: Machine | None, rows: Array) -> Array:
        """Each row's weighted mistake, or squared error."""
        fitter = self.fitter
        k, y, losses = len(fitter.classes), fitter.y[rows], fitter.weights_of(rows)

        def outputs(values: Array, n_threads: int) -> Array:
            return votes(values, k, n_threads) if k else values[:, 0]

        for first in range(0, len(rows), _SCORED_ROWS):
            if machine is None or not fitter.training.has_time():
                raise OutOfTime
            at = slice(first, first + _SCORED_ROWS)
            found = machine_values(
                machine, fitter.X, rows[at], k, fitter.training.n_threads, outputs
            )
            losses[at] *= (
                fitter.class_factors[y[at]] * (found != y[at]) if k else np.square(found - y[at])
            )
        return losses

    def _held_out_losses(self, cells: list[Cell], is_held: Array) -> Array:
        """Of the held rows, in order, from the machines that these cells get without them."""
        kept = [cell.rows[~is_held[cell.rows]] for cell in cells]
        machines = self.fitter.fit_each([k if len(k) else c.rows for k, c in zip(kept, cells)])
        losses = np.zeros(len(is_held))
        for cell, machine in zip(cells, machines):
            held = cell.rows[cell.is_own & is_held[cell.rows]]
            losses[held] = self._losses(machine, held)
        return losses[is_held]

    def of_larger(self, cells: list[Cell], size: int, n_rows: float, rival: Machine) -> Trial:
        """Some of these cells, which own `n_rows`, against their parts of this size."""
        larger, is_held = self._draw(cells, n_rows)
        before = self._held_out_losses([c for cell in larger for c in cell.leaves(size)], is_held)
        started = perf_counter()
        after = self._held_out_losses(larger, is_held)
        share = sum(cell.n_own for cell in larger) / len(self.fitter.rows)
        seconds = (perf_counter() - started) / share / (1 - _HELD_SHARE) ** 2
        lead = Gain.of(before, self._losses(rival, np.flatnonzero(is_held)))
        return Trial(Gain.of(after, before), lead, seconds)

    def lead_over_subsample(self, cells: list[Cell], n_rows: float) -> Gain:
        """Of some of these cells, which own `n_rows`, over a subsample as dear as all of them."""
        drawn, is_held = self._draw(cells, n_rows)
        rows = self.fitter.rows
        sample = np.sort(self.rng.choice(rows, rows_of_equal_work(cells), replace=False))
        (machine,) = self.fitter.fit_each([sample[~is_held[sample]]])
        others = self._losses(machine, np.flatnonzero(is_held))
        return Gain.of(self._held_out_losses(drawn, is_held), others)
