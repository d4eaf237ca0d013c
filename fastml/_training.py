"""The driver of every fit: Ctrl-C, max_time, progress, callbacks, warnings and recovery."""

import warnings
from collections.abc import Callable
from math import inf
from time import perf_counter
from types import TracebackType
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning
from tqdm import TqdmWarning

from fastml import _core
from fastml._base import Estimator
from fastml._threads import thread_count
from fastml._typing import Data

# In Jupyter without ipywidgets, tqdm warns as it falls back to a text bar, which serves as well.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm

#: Python acts on Ctrl-C between slices. Where a slice ends never changes a result.
SLICE_SECONDS = 0.04
_ALLOWED_OVERRUN_SECONDS = 0.05


def run_to_end(solver: _core.Solver) -> None:
    """For work outside a fit, which only Ctrl-C may stop."""
    while not solver.advance(SLICE_SECONDS):
        pass


class Training:
    """The context of one call that trains. If it fails, the estimator is left as it was.

    With `data`, the (X, y, sample_weight) of a whole fit, the estimator's callbacks are called too;
    that `fit` must be decorated with `with_callbacks`.
    """

    def __init__(
        self, estimator: Estimator, data: tuple[Data, ...] | None = None, max_epochs: int = 0
    ) -> None:
        estimator._check_parameters()
        self.estimator = estimator
        self.n_threads = thread_count(estimator.n_jobs)
        self.timed_out = False
        #: Another thread may add to this, to the same effect as max_time.
        self.stop_requests: list[bool] = []
        self.started = perf_counter()
        self.deadline = inf if estimator.max_time is None else self.started + estimator.max_time
        self._reserved_seconds = 0.0
        self.complaint: str | None = None
        self._bar: tqdm | None = None
        self._counts_own_steps = False
        self._iterations = 0
        self._task = None
        if data is not None:
            X, y, sample_weight = (*data, None)[:3]
            metadata = None if sample_weight is None else {"sample_weight": sample_weight}
            self._data = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
            self._task = estimator._init_callback_context(max_subtasks=max_epochs)

    def __enter__(self) -> Self:
        self._earlier_state = vars(self.estimator).copy()
        if self._task is not None:
            self._task.call_on_fit_task_begin(**self._data)
        if self.estimator.verbose:
            self._bar = tqdm(desc=type(self.estimator).__name__)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()
        if kind is not None:
            self.estimator.__dict__ = self._earlier_state
            return
        if self.timed_out:
            self.complaint = (
                f"stopped at max_time={self.estimator.max_time} s, before it had converged. "
                "The model is usable but not the best; raise max_time to finish."
            )
        if self.complaint:
            message = f"{type(self.estimator).__name__} {self.complaint}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3 if self._task is None else 4)
        if self._task is not None:
            self._task.call_on_fit_task_end(**self._data, reconstruction_attributes={})

    def complain(self, complaint: str) -> None:
        """Sets the ConvergenceWarning, to follow the estimator's name. The first one stands."""
        self.complaint = self.complaint or complaint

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
        """Advances the solver to its end, and returns False if max_time comes first.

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
        if self._bar is None or self._counts_own_steps:
            return 0
        n_finished, n_problems, iterations, distance = solver.progress()
        note = f"{measure} {distance:.2g}"
        if (tol := getattr(self.estimator, "tol", None)) is not None:
            note += f", tol {tol:g}"
        if n_problems > 1:
            note += f", {n_finished}/{n_problems} problems"
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(self._iterations + iterations - self._bar.n)
        return self._iterations + iterations

    def count_steps(self, total: int, unit: str) -> None:
        """Makes the bar count calls to `report`, in place of the solvers' iterations."""
        self._counts_own_steps = True
        if self._bar is not None:
            self._bar.total, self._bar.unit = total, unit

    def report(self, n_steps: int = 1, **figures: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix(figures, refresh=False)
            self._bar.update(n_steps)

    def begin_epoch(self) -> None:
        if self._task is not None:
            self._epoch_task = self._task.subcontext(task_name="epoch")
            self._epoch_task.call_on_fit_task_begin(**self._data)

    def end_epoch(self, fitted_attributes: Callable[[], dict[str, Any]]) -> bool:
        """Returns True if a callback asks to stop."""
        return self._task is not None and self._epoch_task.call_on_fit_task_end(
            **self._data, reconstruction_attributes=fitted_attributes
        )
