"""Step lengths that are measured together, so that a line search takes few round trips."""

import numpy as np

from fastml._cluster.passes import Sums

#: Until the minimum is bracketed, each step is this many times shorter or longer than the last.
LADDER_RATIO = 3.0


class Line:
    """The trials along one direction. The search's minimum lies between `low` and `high`."""

    def __init__(self) -> None:
        self.trials: dict[float, Sums] = {}
        self.low, self.high, self.last = 0.0, np.inf, np.nan

    def nearest_trial(self, step: float) -> float | None:
        """A measured step that serves in place of the one that the search asks for."""
        # The search always goes on to the side of its last trial where the minimum lies.
        if step > self.last:
            self.low = self.last
        elif step < self.last:
            self.high = self.last
        useful = [each for each in self.trials if self.low < each < self.high or each == step]
        if not useful:
            return None
        self.last = min(useful, key=lambda each: abs(each - step))
        return self.last

    def others(self, step: float, count: int) -> list[float]:
        """Steps that are worth measuring along with this one."""
        if self.low > 0 and self.high < np.inf:
            return np.linspace(self.low, self.high, count + 2)[1:-1].tolist()
        return (step * LADDER_RATIO ** (np.arange(1, count + 1) * (1 if self.low else -1))).tolist()
