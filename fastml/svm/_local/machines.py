"""Fits an exact machine to each of several sets of rows."""

from collections.abc import Sequence
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from fastml._budget import Allowance
from fastml._labels import weigh_classes
from fastml._statistics import take
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_targets
from fastml.svm._classifiers import SVC
from fastml.svm._dispatch import dispatch, runs_in_process
from fastml.svm._kernel_fitting import fit_machine
from fastml.svm._kernel_task import scale_gamma
from fastml.svm._regressors import SVR
from fastml.svm._separation import NotSeparableError, not_separable

#: Rows of a single class need no machine, and get that class's number.
Machine: TypeAlias = SVC | SVR | int


def _fit_cell(
    machine: SVC | SVR, data: tuple[Matrix, Array, Array | None], allowance: Allowance
) -> tuple[SVC | SVR | NotSeparableError | None, str | None]:
    """The machine, unless it was stopped, and its complaint."""
    training = Training(machine)
    training.keep_within(allowance)
    try:
        if training.has_time():
            fit_machine(machine, training, *data, wants_unfinished=False)
    except NotSeparableError as error:
        return error, None
    return None if training.timed_out else machine, training.complaint


class Fitter:
    """The checked data, and the parameters that all the machines share.

    A classifier's machines learn class numbers. What `gamma` and `class_weight` leave to the data
    is settled once, on all the rows.
    """

    def __init__(
        self, kind: type[SVC | SVR], training: Training, X: Matrix, y: Data, weights: Array | None
    ) -> None:
        self.kind, self.training, self.X, self.weights = kind, training, X, weights
        own = {"verbose": False, "max_time": None}
        self.parameters: dict[str, Any] = {
            name: value
            for name, value in training.estimator.get_params(deep=False).items()
            if name != "cell_size"
        } | own
        self.classes, self.class_factors = np.empty(0), np.empty(0)
        if kind is SVC:
            class_weight = self.parameters["class_weight"]
            self.classes, self.class_factors, self.y = weigh_classes(
                y, X.shape[0], weights, class_weight
            )
            self.parameters["probability"] = False
            if class_weight is not None:
                self.parameters["class_weight"] = dict(enumerate(self.class_factors.tolist()))
        else:
            self.y = check_targets(y, X.shape[0], multi_output=False)
        #: Those that have any weight.
        self.rows = np.arange(X.shape[0], dtype=np.int32)
        if kind is SVC or weights is not None:
            self.rows = self.rows[self.y >= 0 if weights is None or kind is SVC else weights > 0]
        kernel = self.parameters["kernel"]
        if self.parameters["gamma"] == "scale" and kernel != "linear" and not callable(kernel):
            self.parameters["gamma"] = scale_gamma(X, weights, training.n_threads)

    def weights_of(self, rows: Array) -> Array:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def _data(self, rows: Array) -> tuple[Matrix, Array, Array | None]:
        if len(rows) == self.X.shape[0]:
            return self.X, self.y, self.weights
        weights = None if self.weights is None else self.weights[rows]
        return take(self.X, rows), self.y[rows], weights

    def _machine(self, earlier: Machine | None, **changes: Any) -> SVC | SVR:
        machine = copy(earlier) if isinstance(earlier, (SVC, SVR)) else self.kind()
        machine.__dict__.update(self.parameters | changes)
        return machine

    def _among_all_rows(self, error: NotSeparableError, rows: Array) -> NotSeparableError:
        return not_separable(self.X.shape[0], rows, error.weights, self.classes[error.classes])

    def _restart_bar(self, total: int | None, unit: str) -> None:
        if (bar := self.training.bar) is not None:
            bar.total, bar.unit, bar.postfix = total, unit, None
            bar.reset()

    def fit_one(
        self, rows: Array, earlier: Machine | None = None, **changes: Any
    ) -> tuple[SVC | SVR, str | None]:
        """A machine for rows of every class, as it stands if time runs out, and its complaint."""
        machine, whole = self._machine(earlier, **changes), self.training
        training = Training(machine)
        training.deadline, training.bar, training.tol = whole.deadline, whole.bar, whole.tol
        self._restart_bar(None, "it")
        try:
            fit_machine(machine, training, *self._data(rows))
        except NotSeparableError as error:
            raise self._among_all_rows(error, rows) from None
        whole.timed_out, whole.stopped_model = training.timed_out, training.stopped_model
        return machine, training.complaint

    def fit_each(
        self, row_sets: Sequence[Array], earlier: Sequence[Machine] = ()
    ) -> list[Machine | None]:
        """Side by side, the largest first. Those that time cuts short are None."""
        training, machines = self.training, list[Machine | None]([None] * len(row_sets))
        order = np.argsort([-len(rows) for rows in row_sets], kind="stable")
        n_jobs = training.n_threads if runs_in_process() else 1
        self._restart_bar(len(order), "cell")

        def arguments(turn: int) -> tuple[Any, ...] | None:
            if not training.has_time():
                return None
            number = order[turn]
            rows = row_sets[number]
            if self.kind is SVC and (self.y[rows] == self.y[rows[0]]).all():
                machines[number] = int(self.y[rows[0]])
                training.report()
                return None
            machine = self._machine(earlier[number] if earlier else None, n_jobs=n_jobs)
            return machine, self._data(rows), training.allowance()

        def receive(turn: int, result: tuple[Any, str | None]) -> None:
            (machine, complaint), number = result, order[turn]
            if isinstance(machine, NotSeparableError):
                raise self._among_all_rows(machine, row_sets[number])
            machines[number] = machine
            training.report()
            training.complain(complaint and f"had a cell that {complaint}")

        dispatch(training, _fit_cell, len(order), arguments, receive)
        training.timed_out = None in machines
        return machines
