"""What the perceptron and the delta rule share: their start, their run and their record.

A unit's *vector* is its weights, then its intercept, then its weight on the centre of the rows
(which only the delta rule's standardised coordinates use).
"""

from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._linear import LinearModel
from fastml._parameters import BOOLEAN, COMMON, RANDOM_STATE, integer
from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import seed_from

ONLINE_RULES = COMMON | {
    "fit_intercept": BOOLEAN.means("Learn an intercept."),
    "max_iter": integer(1).means("The most epochs in a call to `fit`."),
    "shuffle": BOOLEAN.means("Visit the rows in a new order in each epoch."),
    "random_state": RANDOM_STATE.means("Seeds the shuffling."),
    "n_iter_no_change": integer(1).means(
        "Epochs without progress after which `fit` ends. Small data sets are given more, since a "
        "few flat epochs of a few rows mean little."
    ),
    "warm_start": BOOLEAN.means("Start `fit` from the current weights."),
    "record_path": BOOLEAN.means(
        "Keep the weights before the first epoch and after each one, in `coef_path_` and "
        "`intercept_path_`."
    ),
}


class Examples(NamedTuple):
    X: Matrix
    targets: Array  # class numbers (n_rows,), or values (n_rows, n_units)
    weights: Array | None
    max_rates: Array | None = None
    centre_dots: Array | None = None
    centre_norm: float = 0.0

    def total_weight(self) -> float:
        return len(self.targets) if self.weights is None else self.weights.sum()

    def subset(self, rows: Array) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.X[rows], self.targets[rows], weights)


class Start(NamedTuple):
    """The weights that `fit` was given to start from, if any."""

    coef: Data = None
    intercept: Data = None


NO_START = Start()


class History(NamedTuple):
    statuses: list[str]
    #: For each unit, a row for each epoch: the loss, the mistakes and perhaps the unit's vector.
    records: list[Array]

    def n_epochs(self) -> int:
        return max(map(len, self.records))

    def total(self, column: int) -> Array:
        """Summed over the units. One that has stopped keeps its last value."""
        if len(self.records) == 1:
            return self.records[0][:, column]
        return self._extended(0.0, slice(column, column + 1)).sum(axis=(1, 2))

    def path(self, start: Array) -> Array:
        """The vectors (n_epochs + 1, n_units, n_features + 2)."""
        return np.concatenate([start[None], self._extended(start, slice(2, None))])

    def _extended(self, unstarted: Any, columns: slice) -> Array:
        width = self.records[0][:, columns].shape[1]
        extended = np.empty((self.n_epochs(), len(self.records), width))
        extended[:] = unstarted
        for unit, record in enumerate(self.records):
            if len(record):
                extended[: len(record), unit] = record[:, columns]
                extended[len(record) :, unit] = record[-1, columns]
        return extended


def count_units(classes: Array) -> int:
    return 1 if len(classes) == 2 else len(classes)


class OnlineModel(LinearModel):
    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    random_state: Any
    n_iter_no_change: int
    warm_start: bool
    record_path: bool
    n_iter_: int
    t_: float
    #: The last iterates, where `coef_` is something else, such as their average.
    _iterates: Array | None
    #: Rows, besides epochs, that must pass without progress.
    _PATIENCE_ROWS: int

    def _is_fitted(self) -> bool:
        return "coef_" in vars(self)

    def _starting_vectors(self, n_units: int, resumes: bool, given: Start) -> Array:
        vectors = np.zeros((n_units, self.n_features_in_ + 2))
        if resumes:
            n_fitted = self.coef_.shape[0] if self.coef_.ndim == 2 else 1
            if n_fitted != n_units:
                raise ValueError(f"The model has {n_fitted} outputs, but y calls for {n_units}.")
            if self._iterates is None:
                vectors[:, :-2], vectors[:, -2] = dense(self.coef_), self.intercept_
            else:
                vectors[:] = self._iterates
        else:
            self.t_ = 1.0
        if given.coef is not None:
            _fill(vectors[:, :-2], given.coef, "coef_init")
        if given.intercept is not None:
            _fill(vectors[:, -2], given.intercept, "intercept_init")
        return vectors

    def _patience(self, n_rows: int) -> int:
        return max(
            self.n_iter_no_change, min(-(-self._PATIENCE_ROWS // n_rows), self.max_iter // 2)
        )

    def _run(
        self,
        training: Training,
        examples: Examples,
        current: Array,
        result: Array,
        whole_fit: bool,
        **options: Any,
    ) -> History:
        """Trains `current` in place, for one epoch unless this is a `whole_fit`."""
        n_rows = len(examples.targets)
        solver = _core.Online(
            examples,
            current,
            result,
            fit_intercept=self.fit_intercept,
            shuffle=self.shuffle,
            seed=(seed_from(self.random_state) << 32) + int(self.t_) % 2**32,
            max_iter=self.max_iter if whole_fit else 1,
            patience=self._patience(n_rows) if whole_fit else 1,
            tol=self.tol if whole_fit else None,
            records_path=self.record_path,
            n_threads=training.n_threads if whole_fit or n_rows > 256 else 1,
            **options,
        )
        training.run(solver, "loss")
        return History(*solver.results())

    def _publish(
        self,
        training: Training,
        history: History,
        examples: Examples,
        result: Array,
        path: Array | None,
        whole_fit: bool,
        flat: bool = False,
    ) -> None:
        """Sets the fitted attributes. `flat` drops the axis of the units."""
        dtype = examples.X.dtype
        vectors = result
        if dtype != result.dtype:
            with np.errstate(over="ignore"):
                vectors = result.astype(dtype)
        if not _core.all_finite(vectors, 1):
            raise ValueError("The weights overflowed. Scale X, or lower the learning rate.")
        units = 0 if flat else slice(None)
        self.coef_, self.intercept_ = vectors[units, :-2].copy(), vectors[:, -2].copy()
        self.n_iter_ = history.n_epochs()
        self.t_ += self.n_iter_ * len(examples.targets)
        if path is not None:
            self.coef_path_ = path[:, units, :-2].copy()
            self.intercept_path_ = path[:, :, -2].copy()
        elif "coef_path_" in vars(self):
            del self.coef_path_, self.intercept_path_
        if whole_fit and self.tol is not None and "max_iter" in history.statuses:
            training.complain(
                f"was still making progress at max_iter={self.max_iter} epochs. Raise max_iter."
            )


def _fill(place: Array, values: Data, name: str) -> None:
    values = np.asarray(values, np.float64)
    if values.squeeze().shape != place.squeeze().shape or not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite and of shape {place.shape}, got {values.shape}.")
    place[:] = values.reshape(place.shape)
