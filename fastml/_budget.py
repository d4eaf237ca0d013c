"""What a solver may spend, threads and time, and where it shows its progress."""

from collections.abc import Callable
from math import inf
from time import perf_counter

from tqdm import tqdm

from fastml import _core

#: Python acts on Ctrl-C between slices. Where a slice ends never changes a result.
SLICE_SECONDS = 0.04
_ALLOWED_OVERRUN_SECONDS = 0.05


class Budget:
    """With no `deadline`, on the clock of `perf_counter`, only Ctrl-C stops the work."""

    def __init__(self, n_threads: int, deadline: float = inf) -> None:
        self.n_threads, self.deadline = n_threads, deadline
        self.timed_out = False
        #: Another thread may add to this, to the same effect as the deadline.
        self.stop_requests: list[bool] = []
        self.bar: tqdm | None = None
        #: Shown beside a solver's distance from it.
        self.tol: float | None = None
        self._reserved_seconds = 0.0
        self._counts_own_steps = False
        self._iterations = 0

    def has_time(self) -> bool:
        self.timed_out = perf_counter() >= self.deadline or bool(self.stop_requests)
        return not self.timed_out

    def _reserve(self, seconds: float) -> None:
        if seconds > self._reserved_seconds:
            self.deadline -= seconds - self._reserved_seconds
            self._reserved_seconds = seconds

    def run(
        self,
        solver: _core.Solver,
        measure: str = "",
        closing_seconds: Callable[[], float] | None = None,
    ) -> bool:
        """Advances the solver to its end, and returns False if the deadline comes first.

        If making a model of the solution so far takes `closing_seconds`, it stops that much sooner.
        """
        try:
            while not solver.advance(min(SLICE_SECONDS, self.deadline - perf_counter())):
                self._show(solver, measure)
                if closing_seconds is not None and self.deadline < inf:
                    self._reserve(closing_seconds() - _ALLOWED_OVERRUN_SECONDS)
                if not self.has_time():
                    return False
            self._iterations = self._show(solver, measure)
            return True
        finally:
            solver.stop()

    def _show(self, solver: _core.Solver, measure: str) -> int:
        if self.bar is None or self._counts_own_steps:
            return 0
        n_finished, n_problems, iterations, distance = solver.progress()
        note = f"{measure} {distance:.2g}"
        if self.tol is not None:
            note += f", tol {self.tol:g}"
        if n_problems > 1:
            note += f", {n_finished}/{n_problems} problems"
        self.bar.set_postfix_str(note, refresh=False)
        self.bar.update(self._iterations + iterations - self.bar.n)
        return self._iterations + iterations

    def count_steps(self, total: int, unit: str) -> None:
        """Makes the bar count calls to `report`, in place of the solvers' iterations."""
        self._counts_own_steps = True
        if self.bar is not None:
            self.bar.total, self.bar.unit = total, unit

    def report(self, n_steps: int = 1, **figures: float) -> None:
        if self.bar is not None:
            self.bar.set_postfix(figures, refresh=False)
            self.bar.update(n_steps)
