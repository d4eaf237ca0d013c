"""The steps of fitting an SVM: pose its problems, solve them, and keep the solutions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from fastml._budget import Budget
from fastml._models.attributes import Attributes
from fastml._solvers import driver
from fastml._solvers.problems import Problems, Solutions
from fastml._solvers.routes import Options
from fastml._solvers.rows import Rows
from fastml._solvers.starts import cold_start
from fastml._typing import Array

#: Says which of a machine's problems are solved together: pairs of classes, or single classes.
Batch = TypeVar("Batch")


class Solved(NamedTuple, Generic[Batch]):
    batch: Batch
    problems: Problems
    solutions: Solutions


class Task(ABC, Generic[Batch]):
    """A machine's checked rows and its targets, ready for any C and any lesser weights."""

    rows: Rows
    options: Options

    @abstractmethod
    def pose(self, C: float, weights: Array | None) -> Iterator[tuple[Batch, Problems]]:
        """The machine's problems, in batches of bounded memory."""

    def solve(
        self, batch: Batch, problems: Problems, start: Solutions | None, budget: Budget
    ) -> Solved[Batch]:
        """From `start`, or from nothing."""
        start = start or cold_start(self.rows, problems)
        solutions = driver.solve(self.rows, problems, start, budget, self.options)
        return Solved(batch, problems, solutions)

    def shortfall(self, solved: Solved[Batch]) -> driver.Shortfall:
        return driver.shortfall(self.rows, solved.problems, solved.solutions, self.options)

    @abstractmethod
    def keep(self, C: float, batches: Iterable[Solved[Batch]]) -> Attributes:
        """The fitted attributes."""
