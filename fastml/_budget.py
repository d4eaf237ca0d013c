"""What a solver may spend, threads and time, and where it shows its progress."""

from collections.abc import Callable
from math import inf
from time import perf_counter, time
from typing import NamedTuple

from tqdm import tqdm

from fastml import _core

#: Python acts on Ctrl-C between slices. Where a slice ends never changes a result.
SLICE_SECONDS = 0.04
_ALLOWED_OVERRUN_SECONDS = 0.05


class Allowance(NamedTuple):
    """When a part of the work must stop, in a form that can go to another thread or machine."""

    deadline: float  # on the wall clock
    stop_requests: list[bool]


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
        #: A rough share of the work that is done, if there is a deadline or a bar, and `begin_part`
        #: has said what the work is.
        self.share_done = 0.0
        #: Called between slices.
        self.on_slice: Callable[[], None] | None = None
        self.started = perf_counter()
        self._span: tuple[float, float] | None = None
        self._reserved_seconds = 0.0
        self._counts_own_steps = False
        self._iterations = 0

    def has_time(self) -> bool:
        self.timed_out = perf_counter() >= self.deadline or bool(self.stop_requests)
        return not self.timed_out

    def allowance(self, seconds_kept: float = 0.0) -> Allowance:
        return Allowance(time() + self.deadline - seconds_kept - perf_counter(), self.stop_requests)

    def keep_within(self, allowance: Allowance) -> None:
        self.deadline = perf_counter() + allowance.deadline - time()
        self.stop_requests = allowance.stop_requests

    def begin_part(self, low: float, high: float) -> tuple[float, float]:
        """The next solvers take the work from share `low` to `high`. Returns the span before."""
        before, self._span = self._span or (0, 1), (low, high)
        return before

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
                if self.on_slice is not None:
                    self.on_slice()
                if closing_seconds is not None and self.deadline < inf:
                    self._reserve(closing_seconds() - _ALLOWED_OVERRUN_SECONDS)
                if not self.has_time():
                    return False
            self._iterations = self._show(solver, measure)
            return True
        finally:
            solver.stop()

    def _show(self, solver: _core.Solver, measure: str) -> int:
        has_bar = self.bar is not None and not self._counts_own_steps
        if not has_bar and self.deadline == inf:
            return 0
        n_finished, n_problems, iterations, distance, share = solver.progress()
        if self._span is not None:
            low, high = self._span
            self.share_done = max(self.share_done, low + share * (high - low))
        if self.bar is None or not has_bar:
            return 0
        note = f"{measure} {distance:.2g}"
        if self.tol is not None:
            note += f", tol {self.tol:g}"
        if n_problems > 1:
            note += f", {n_finished}/{n_problems} problems"
        if 0 < self.share_done < 1:
            seconds = (perf_counter() - self.started) * (1 / self.share_done - 1)
            note += f", roughly {tqdm.format_interval(seconds)} left"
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
