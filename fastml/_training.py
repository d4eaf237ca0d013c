"""The driver of every fit: Ctrl-C, max_time, progress, callbacks, warnings and recovery."""

import warnings
from collections.abc import Callable
from math import inf
from types import TracebackType
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning
from tqdm import TqdmWarning

from fastml._base import Estimator
from fastml._budget import Budget
from fastml._sklearn_private import has_callbacks
from fastml._threads import thread_count
from fastml._typing import Data

# In Jupyter without ipywidgets, tqdm warns as it falls back to a text bar, which serves as well.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm


class _Bar(tqdm):
    def refresh(self, nolock: bool = False, lock_args: object = None) -> bool | None:
        # If Ctrl-C lands in tqdm's own, it keeps the lock, and other threads' bars wait for ever.
        with self.get_lock():
            return super().refresh(nolock=True)


class Training(Budget):
    """The budget and the context of one call that trains. A failure leaves the estimator as it was.

    With `data`, the (X, y, sample_weight) of a whole fit, the estimator's callbacks are called too;
    that `fit` must be decorated with `with_callbacks`.
    """

    def __init__(
        self, estimator: Estimator, data: tuple[Data, Data, Data] | None = None, max_epochs: int = 0
    ) -> None:
        estimator._check_parameters()
        super().__init__(thread_count(estimator.n_jobs))
        self.estimator, self.deadline = estimator, self.started + (estimator.max_time or inf)
        #: What the warning says of the model, if time runs out.
        self.stopped_model = "usable but not the best"
        self.complaint: str | None = None
        self._task = None
        self._stack_level = 3 if data is None else 4
        if data is not None and has_callbacks(estimator):
            self._stack_level += 1
            X, y, sample_weight = data
            metadata = None if sample_weight is None else {"sample_weight": sample_weight}
            self._data = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
            self._task = estimator._init_callback_context(max_subtasks=max_epochs)

    def __enter__(self) -> Self:
        self._earlier_state = vars(self.estimator).copy()
        if self._task is not None:
            self._task.call_on_fit_task_begin(**self._data)
        if self.estimator.verbose:
            self.bar = _Bar(desc=type(self.estimator).__name__)
            self.tol = getattr(self.estimator, "tol", None)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self.bar is not None:
            self.bar.close()
        if kind is not None:
            self.estimator.__dict__ = self._earlier_state
            return
        if self.timed_out:
            self.complaint = (
                f"stopped at max_time={self.estimator.max_time} s, before it had converged. "
                f"The model is {self.stopped_model}; raise max_time to finish."
            )
        if self.complaint:
            message = f"{type(self.estimator).__name__} {self.complaint}"
            warnings.warn(message, ConvergenceWarning, stacklevel=self._stack_level)
        if self._task is not None:
            self._task.call_on_fit_task_end(**self._data, reconstruction_attributes={})

    def complain(self, complaint: str | None) -> None:
        """Sets the ConvergenceWarning, to follow the estimator's name. The first one stands."""
        self.complaint = self.complaint or complaint

    def begin_epoch(self) -> None:
        if self._task is not None:
            self._epoch_task = self._task.subcontext(task_name="epoch")
            self._epoch_task.call_on_fit_task_begin(**self._data)

    def end_epoch(self, fitted_attributes: Callable[[], dict[str, Any]]) -> bool:
        """Returns True if a callback asks to stop."""
        return self._task is not None and self._epoch_task.call_on_fit_task_end(
            **self._data, reconstruction_attributes=fitted_attributes
        )
