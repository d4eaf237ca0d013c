"""The candidates of a search: a grid, and the steps by which a default one grows."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastml._typing import Array


class Candidate(NamedTuple):
    C: float
    gamma: float | None  # the linear kernel has none

    def parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Axis(NamedTuple):
    #: The values that are always tried.
    start: list[Any]
    #: All that may be, in rising order.
    ladder: list[Any]

    def around(self, value: Any) -> list[Any]:
        place = self.ladder.index(value)
        return self.ladder[max(place - 1, 0) : place + 2]


NO_AXIS = Axis([None], [None])


def given_axis(values: Any) -> Axis:
    start = list(map(float, values))
    return Axis(start, sorted(set(start)))


def default_Cs(unit: float) -> Axis:
    """0.1 to 100 units, growing as far as 1e-4 and 1e5."""
    return _powers(unit, 10.0, range(-1, 3), range(-4, 6))


def default_gammas(unit: float) -> Axis:
    """1/16 to 4 units, growing as far as 1/4096 and 4096."""
    return _powers(unit, 4.0, range(-2, 2), range(-6, 7))


def _powers(unit: float, base: float, start: range, ladder: range) -> Axis:
    return Axis([base**power * unit for power in start], [base**power * unit for power in ladder])


class Grid(NamedTuple):
    Cs: Axis
    gammas: Axis

    def start(self) -> list[Candidate]:
        return [Candidate(*values) for values in product(self.Cs.start, self.gammas.start)]

    def growth(self, tried: list[Candidate], scores: Array) -> list[Candidate]:
        """The untried neighbours of the winner, unless a tie shows that the score is not rising.

        Whole new rows would pair a huge C with every gamma: the slowest fits, far from the best.
        """
        if np.isnan(scores).all():
            return []
        untried = [
            [each for each in self._around(tried[winner]) if each not in tried]
            for winner in np.flatnonzero(scores == np.nanmax(scores))
        ]
        return untried[0] if all(untried) else []

    def _around(self, centre: Candidate) -> list[Candidate]:
        near = product(self.Cs.around(centre.C), self.gammas.around(centre.gamma))
        return [Candidate(*values) for values in near]
