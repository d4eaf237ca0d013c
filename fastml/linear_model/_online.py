"""What the perceptron and the delta rule share: their start, their run and their record.

A unit's *vector* is its weights, then its intercept, then its weight on the centre of the rows
(which only the delta rule's standardised coordinates use).
"""

from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._linear import LinearModel
from fastml._parameters import BOOLEAN, COMMON, RANDOM_STATE, integer, one_of
from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_samples, seed_from

_PATIENCE_EPOCHS = 5

ONLINE_RULES = COMMON | {
    "fit_intercept": BOOLEAN.means("Learn an intercept."),
    "max_iter": integer(1).means("The most epochs in a call to `fit`."),
    "shuffle": BOOLEAN.means("Visit the rows in a new order in each epoch."),
    "random_state": RANDOM_STATE.means("Seeds the shuffling."),
    "n_iter_no_change": (one_of("auto") | integer(1)).means(
        "Epochs without progress after which `fit` ends. 'auto' is 5, and more for small data "
        "sets, since a few flat epochs of a few rows mean little."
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

    def then(self, later: "History") -> "History":
        """This run and then another, which all the units begin together."""
        earlier = self._extended(0.0, slice(None)).swapaxes(0, 1)
        return History(later.statuses, list(map(np.vstack, zip(earlier, later.records))))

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
    n_iter_no_change: Any
    warm_start: bool
    record_path: bool
    n_iter_: int
    t_: float
    #: The last iterates, where `coef_` is something else, such as their average.
    _iterates: Array | None = None
    #: The vectors that `_iterates` led to. Both lapse if `coef_` or `intercept_` is changed.
    _published: Array | None = None
    #: Rows, besides epochs, that must pass without progress.
    _PATIENCE_ROWS: int

    def _migrate(self, saved_format: int) -> None:
        if self.n_iter_no_change == _PATIENCE_EPOCHS:
            self.n_iter_no_change = "auto"
        if self._iterates is not None:
            self._published = self._vectors()

    def _check_state(self) -> None:
        super()._check_state()
        if self._iterates is not None:
            require_alike(self._iterates, self._published, "iterates and weights")

    def _is_fitted(self) -> bool:
        return "coef_" in vars(self)

    def _training_samples(self, training: Training, X: Data, resumes: bool) -> Matrix:
        reset = not resumes or "n_features_in_" not in vars(self)
        return check_samples(self, X, training.n_threads, reset=reset)

    def _vectors(self) -> Array:
        """Those of `coef_` and `intercept_`."""
        coef = dense(self._coef_rows())
        vectors = np.zeros((len(coef), coef.shape[1] + 2))
        vectors[:, :-2], vectors[:, -2] = coef, self._intercepts(len(coef))
        return vectors

    def _starting_vectors(self, n_units: int, resumes: bool, given: Start) -> Array:
        """The public weights to start from. Forgets the iterates unless they led to these."""
        if resumes:
            vectors = self._vectors()
            if len(vectors) != n_units:
                raise ValueError(
                    f"The model has {len(vectors)} outputs, but y calls for {n_units}."
                )
            self._check_width(vectors.shape[1] - 2, self.n_features_in_)
        else:
            vectors = np.zeros((n_units, self.n_features_in_ + 2))
        if not resumes or "t_" not in vars(self):
            self.t_ = 1.0
        if given.coef is not None:
            _fill(vectors[:, :-2], given.coef, "coef_init")
        if given.intercept is not None:
            _fill(vectors[:, -2], given.intercept, "intercept_init")
        if self._published is not None and not (resumes and _are_same(vectors, self._published)):
            self._iterates = self._published = None
        return vectors

    def _patience(self, n_rows: int) -> int:
        if self.n_iter_no_change != "auto":
            return self.n_iter_no_change
        return max(_PATIENCE_EPOCHS, min(-(-self._PATIENCE_ROWS // n_rows), self.max_iter // 2))

    def _run(
        self,
        training: Training,
        examples: Examples,
        current: Array,
        result: Array,
        whole_fit: bool,
        max_iter: int | None = None,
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
            max_iter=(max_iter or self.max_iter) if whole_fit else 1,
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
        n_rows: int,
        result: Array,
        iterates: Array | None,
        path: Array | None,
        whole_fit: bool,
        flat: bool = False,
        dtype: Any = np.float64,
    ) -> None:
        """Sets the fitted attributes. `flat` drops the axis of the units."""
        vectors = result
        if dtype != result.dtype:
            with np.errstate(over="ignore"):
                vectors = result.astype(dtype)
        if not _core.all_finite(vectors, 1):
            raise ValueError("The weights overflowed. Scale X, or lower the learning rate.")
        units = 0 if flat else slice(None)
        self.coef_, self.intercept_ = vectors[units, :-2].copy(), vectors[:, -2].copy()
        self._iterates, self._published = iterates, None if iterates is None else result
        self.n_iter_ = history.n_epochs()
        self.t_ += self.n_iter_ * n_rows
        if path is not None:
            self.coef_path_ = path[:, units, :-2].copy()
            self.intercept_path_ = path[:, :, -2].copy()
        elif "coef_path_" in vars(self):
            del self.coef_path_, self.intercept_path_
        if whole_fit and self.tol is not None and "max_iter" in history.statuses:
            training.complain(
                f"stopped at max_iter={self.max_iter} epochs, before it had converged. "
                "Raise max_iter."
            )


def _are_same(public: Array, exact: Array) -> bool:
    """Whether the public vectors are these, which a float32 model will have rounded."""
    if public.shape != exact.shape:
        return False
    if (public == exact).all():
        return True
    with np.errstate(over="ignore"):
        return bool((public == exact.astype(np.float32)).all())


def require_alike(first: Any, second: Any, names: str) -> None:
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)) or (
        first.shape != second.shape
    ):
        raise ValueError(f"The saved {names} are not arrays alike in shape.")


def _fill(place: Array, values: Data, name: str) -> None:
    values = np.asarray(dense(values), np.float64)
    if values.squeeze().shape != place.squeeze().shape or not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite and of shape {place.shape}, got {values.shape}.")
    place[:] = values.reshape(place.shape)
