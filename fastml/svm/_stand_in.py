"""Fits subsamples beside a fit that `max_time` is about to cut short.

SMO's early iterates are poor models, far worse than the optimum of a few of the rows.
"""

from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

import numpy as np

from fastml._models.attributes import Attributes, with_model
from fastml._training import Training
from fastml.svm._kernel_task import KernelTask
from fastml.svm._subsamples import grow, subsample

# After each of these shares of the time, a fit that has not done that share of its work gives way.
_CHECKS = ((0.35, 0.1), (0.55, 0.57))
# From this share of its work on, a stopped fit is the better model.
_WORK_TO_KEEP = 0.68
# The rows of the first subsample, and the largest one's share of them all.
_FIRST_ROWS, _LARGEST_SHARE = 500, 0.9


def _is_cut_early(training: Training) -> bool:
    return training.timed_out and training.share_done < _WORK_TO_KEEP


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
        time_share, training = (perf_counter() - self.started) / self.seconds, self.training
        if any(time_share >= time and training.share_done < work for time, work in _CHECKS):
            training.on_slice = None
            most = int(_LARGEST_SHARE * len(self.task.pairing.rows))
            with suppress(ValueError):  # a subsample's classes may not suit nu
                grow(self._fit_subsample, _FIRST_ROWS, most, self.seconds, training)

    def _fit_subsample(self, size: int) -> None:
        """Keeps the model, if it is finished in time."""
        training = Training(self.training.estimator)
        training.n_threads = self.training.n_threads
        training.keep_within(self.training.allowance())
        rows = subsample(self.task.pairing, size, np.random.default_rng(0))
        attributes = self.fit(self.task.on_rows(rows), training)
        if not _is_cut_early(training):
            places = {"support_": rows[attributes["support_"]], "shape_fit_": self.task.X.shape}
            self.attributes, self.n_rows = with_model(attributes | places), len(rows)

    def is_better(self) -> bool:
        """Than the fit of all the rows, once that has ended."""
        return self.attributes is not None and _is_cut_early(self.training)
