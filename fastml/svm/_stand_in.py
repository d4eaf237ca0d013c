"""Fits subsamples beside a fit that `max_time` is about to cut short.

SMO's early iterates are poor models, far worse than the optimum of a few of the rows.
"""

from collections.abc import Callable
from contextlib import suppress
from math import log
from time import perf_counter

import numpy as np

from fastml._models.attributes import Attributes, with_model
from fastml._training import Training
from fastml._typing import Array
from fastml.svm._task import KernelTask

# After each of these shares of the time, a fit that has not done that share of its work gives way.
_CHECKS = ((0.35, 0.1), (0.55, 0.57))
# From this share of its work on, a stopped fit is the better model.
_WORK_TO_KEEP = 0.68
# Subsamples double from this many rows, until one takes that share of the time. Any more are sized
# to take the other shares.
_FIRST_ROWS, _PROBING_SHARE, _LAST_SHARES = 500, 0.007, (0.07, 0.4, 0.4)
# Each class keeps this many rows, if it has them.
_MIN_CLASS_ROWS = 5


def _keep_count() -> None:
    """A budget with any `on_slice` keeps its `share_done` up to date."""


def _size_for(seconds: float, smaller: tuple[int, float], larger: tuple[int, float]) -> int:
    """From two sizes and their times, which grow as a power of the size."""
    power = np.clip(log(larger[1] / smaller[1]) / log(larger[0] / smaller[0]), 1.5, 3)
    return int(larger[0] * (max(seconds, 0) / larger[1]) ** (1 / power))


class StandIn:
    """`fit(task, training)` gives a task's attributes."""

    def __init__(
        self,
        task: KernelTask,
        training: Training,
        fit: Callable[[KernelTask, Training], Attributes],
    ) -> None:
        self.task, self.training, self.fit = task, training, fit
        self.started = perf_counter()
        self.seconds = max(training.deadline - self.started, 1e-9)
        self.attributes: Attributes | None = None
        self.n_rows = 0
        training.on_slice = self._consider

    def _consider(self) -> None:
        time_share, work_share = (
            (perf_counter() - self.started) / self.seconds,
            self.training.share_done,
        )
        if any(time_share >= time and work_share < work for time, work in _CHECKS):
            self.training.on_slice = _keep_count
            with suppress(ValueError):  # a subsample's classes may not suit nu
                self._fit_subsamples()

    def _subsample(self, size: int, rng: np.random.Generator) -> Array:
        """Of the rows that count, with the classes in about their shares."""
        pairing = self.task.pairing
        wanted = np.maximum(pairing.sizes * size // len(pairing.rows), _MIN_CLASS_ROWS)
        parts = zip(np.split(pairing.rows, pairing.starts[1:]), np.minimum(wanted, pairing.sizes))
        return np.sort(
            np.concatenate([rng.choice(rows, count, replace=False) for rows, count in parts])
        )

    def _seconds_to_fit(self, size: int) -> float:
        """Keeps the model, if it is finished in time."""
        started, training = perf_counter(), Training(self.training.estimator)
        training.n_threads, training.deadline = self.training.n_threads, self.training.deadline
        training.on_slice = _keep_count
        training.stop_requests = self.training.stop_requests
        rows = self._subsample(size, np.random.default_rng(0))
        attributes = self.fit(self.task.on_rows(rows), training)
        if training.timed_out and training.share_done < _WORK_TO_KEEP:
            return np.inf
        places = {"support_": rows[attributes["support_"]], "shape_fit_": self.task.X.shape}
        self.attributes, self.n_rows = with_model(attributes | places), len(rows)
        return perf_counter() - started

    def _fit_subsamples(self) -> None:
        n_rows, size = len(self.task.pairing.rows), _FIRST_ROWS
        timings: list[tuple[int, float]] = []
        while size < n_rows and (
            len(timings) < 2 or timings[-1][1] < _PROBING_SHARE * self.seconds
        ):
            if not self.training.has_time():
                return
            timings.append((size, self._seconds_to_fit(size)))
            size *= 2
        for share in _LAST_SHARES:
            if len(timings) < 2 or not self.training.has_time():
                return
            seconds = min(share * self.seconds, 0.72 * (self.training.deadline - perf_counter()))
            size = min(_size_for(seconds, *timings[-2:]), n_rows * 9 // 10)
            if size > 1.2 * timings[-1][0]:
                timings.append((size, self._seconds_to_fit(size)))

    def is_better(self) -> bool:
        """Than the fit of all the rows, once that has ended."""
        training = self.training
        return bool(self.attributes and training.timed_out and training.share_done < _WORK_TO_KEEP)
