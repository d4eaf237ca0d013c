"""What the estimators that learn a row at a time share: their start and their fitted attributes."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from fastml import _core
from fastml._callbacks import with_callbacks
from fastml._labels import check_labels, classes_for_partial_fit, encode_labels, refuse_balanced
from fastml._linear import (
    LinearClassifier,
    LinearModel,
    LinearRegressor,
)
from fastml._parameters import BOOLEAN, COMMON, NON_NEGATIVE, RANDOM_STATE, integer, one_of
from fastml._statistics import dense, narrowed
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Data, Matrix, Seed
from fastml._validation import check_samples, check_targets, check_weights, seed_from
from fastml.linear_model._deferred import Columns, Deferred
from fastml.linear_model._epochs import NO_DRIFT, Examples, History, Schedule

RecordPath = bool | Literal["updates"]
Patience = int | Literal["auto"]

PATIENCE_EPOCHS = 5
# An epoch over so few rows ends before other threads could wake.
_SMALL_BATCH = 256
# So few weights are quicker to copy whole than to pick from.
_FEW_WEIGHTS = 1 << 15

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
    "record_path": (BOOLEAN | one_of("updates")).means(
        "Keep the weights before the first epoch and after each one, in `coef_path_` and "
        "`intercept_path_`. 'updates' keeps them after every row or batch that changes them."
    ),
}


class Call(NamedTuple):
    """A call to `fit` or to `partial_fit`, and where it starts."""

    is_whole_fit: bool
    resumes: bool
    coef_init: Data = None
    intercept_init: Data = None
    #: Whether the count of rows and any average begin again, even if it resumes.
    restarts: bool = False


class Trainee(NamedTuple):
    """What a call trains in place: the whole model, or only the columns that its rows store."""

    examples: Examples
    current: Array
    sums: Array | None
    #: The public vectors, if it is the whole model. They may share the memory of `current`.
    start: Any
    deferred: Deferred | None = None
    columns: Any = None


def count_units(classes: Array) -> int:
    return 1 if len(classes) == 2 else len(classes)


class OnlineModel(LinearModel):
    _attributes = """
    coef_path_, intercept_path_ : ndarray
        With `record_path`: `coef_` and `intercept_` at the start and after each epoch or update,
        stacked on a first axis.
    update_rows_ : ndarray of shape (n_updates,)
        With ``record_path="updates"``: the row of X that ended each update of the last call.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        If X had string column names.
    """

    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    random_state: Seed
    n_iter_no_change: Patience
    warm_start: bool
    record_path: RecordPath
    n_iter_: int
    t_: float
    coef_path_: Array
    intercept_path_: Array
    #: The last iterates, where `coef_` is something else, such as their average.
    _iterates: Array | None = None
    #: The vectors that `_iterates` led to. Both lapse if `coef_` or `intercept_` is changed.
    _published: Array | None = None
    #: The iterates of which `coef_` is the mean.
    _n_averaged: float = 0.0
    #: Stands in for `coef_` and the iterates between sparse batches, until `coef_` is read.
    _deferred: Deferred | None = None
    _has_flat_coef = False
    #: Rows, besides epochs, that must pass without progress.
    _PATIENCE_ROWS: ClassVar[int]

    @property
    def coef_(self) -> Any:
        if (deferred := self._deferred) is not None:
            self._settle(deferred)
        try:
            return self.__dict__["coef_"]
        except KeyError:
            raise AttributeError(f"This {type(self).__name__} has no coef_ yet.") from None

    @coef_.setter
    def coef_(self, coef: Any) -> None:
        self.__dict__["coef_"] = coef
        self.__dict__.pop("_deferred", None)

    @coef_.deleter
    def coef_(self) -> None:
        self.coef_ = self.coef_
        del self.__dict__["coef_"]

    def _has_weights(self) -> bool:
        return "coef_" in vars(self) or self._deferred is not None

    def _is_flat(self) -> bool:
        return super()._is_flat() if self._deferred is None else self._has_flat_coef

    def _mean_of(self, columns: Columns) -> Array:
        if columns.sums is None or self._n_averaged == 0:
            return columns.vectors
        return columns.sums / self._n_averaged

    def _settle(self, deferred: Deferred) -> None:
        """Makes `coef_`, and keeps the iterates if it would lose anything of them."""
        whole, dtype = deferred.whole(), deferred.intercepts.dtype
        vectors = self._mean_of(whole)
        if vectors is not whole.vectors:
            vectors[:, -2] = deferred.intercepts
        if whole.sums is not None or dtype != np.float64:
            self._iterates, self._published = whole.vectors, vectors
        self.coef_ = vectors[0 if self._has_flat_coef else slice(None), :-2].astype(dtype)

    def _operands(self, X: Data) -> tuple[Matrix, Matrix, Array, int]:
        deferred = self._deferred
        if deferred is None or not sparse.issparse(X):
            return super()._operands(X)
        n_threads = thread_count(self.n_jobs)
        X, columns = narrowed(check_samples(self, X, n_threads))
        coef = self._mean_of(deferred.read(columns))[:, :-2].astype(deferred.intercepts.dtype)
        return X, np.ascontiguousarray(coef, float), self._intercepts(len(coef)), n_threads

    def __getstate__(self) -> dict[str, Any]:
        if (deferred := self._deferred) is None:
            return super().__getstate__()
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        twin._settle(deferred)
        return twin.__getstate__()

    def _migrate(self, saved_format: int) -> None:
        if self.n_iter_no_change == PATIENCE_EPOCHS:
            self.n_iter_no_change = "auto"
        if self._iterates is not None:
            self._published = self._vectors()

    def _check_state(self) -> None:
        super()._check_state()
        if self._iterates is not None:
            require_alike(self._iterates, self._published, "iterates and weights")
        NON_NEGATIVE.check("_n_averaged", self._n_averaged, type(self).__name__)

    def _training_samples(self, training: Training, X: Data, resumes: bool) -> Matrix:
        reset = not resumes or "n_features_in_" not in vars(self)
        return check_samples(self, X, training.n_threads, reset=reset)

    def _vectors(self) -> Array:
        """Those of `coef_` and `intercept_`."""
        coef = dense(self._coef_rows())
        vectors = np.zeros((len(coef), coef.shape[1] + 2))
        vectors[:, :-2], vectors[:, -2] = coef, self._intercepts(len(coef))
        return vectors

    def _starting_vectors(self, n_units: int, call: Call) -> Array:
        """The public weights to start from. Forgets the iterates unless they led to these."""
        if call.resumes:
            vectors = self._vectors()
            if len(vectors) != n_units:
                raise ValueError(
                    f"The model has {len(vectors)} outputs, but y calls for {n_units}."
                )
            self._check_width(vectors.shape[1] - 2, self.n_features_in_)
        else:
            vectors = np.zeros((n_units, self.n_features_in_ + 2))
        goes_on = call.resumes and not call.restarts
        if not goes_on or "t_" not in vars(self):
            self.t_ = 1.0
        if call.coef_init is not None:
            _fill(vectors[:, :-2], call.coef_init, "coef_init")
        if call.intercept_init is not None:
            _fill(vectors[:, -2], call.intercept_init, "intercept_init")
        if self._published is not None and not (goes_on and _are_same(vectors, self._published)):
            self._iterates = self._published = None
        return vectors

    def _defers(self, X: Matrix, n_units: int, call: Call) -> bool:
        if call.is_whole_fit or self.record_path or isinstance(X, np.ndarray):
            return False
        return n_units * X.shape[1] >= _FEW_WEIGHTS

    def _trainee(self, examples: Examples, n_units: int, call: Call, averages: bool) -> Trainee:
        X, deferred = examples.X, self._deferred
        if not self._defers(X, n_units, call):
            return self._whole_trainee(examples, n_units, call, averages)
        if (
            deferred is None
            or (len(deferred.intercepts), deferred.latest.sums is not None) != (n_units, averages)
            or not np.array_equal(vars(self).get("intercept_", ()), deferred.intercepts)
        ):
            whole = self._whole_trainee(examples, n_units, call, averages)
            deferred = Deferred.of(whole.current, whole.sums, is_zero=not call.resumes)
        X, columns = narrowed(X)
        _, current, sums = deferred.read(columns)
        return Trainee(examples._replace(X=X), current, sums, None, deferred, columns)

    def _whole_trainee(
        self, examples: Examples, n_units: int, call: Call, averages: bool
    ) -> Trainee:
        start = self._starting_vectors(n_units, call)
        sums: Array | None
        if averages and self._published is not None:
            sums = np.multiply(self._published, self._n_averaged, out=np.empty(start.shape))
        else:
            self._n_averaged, sums = 0.0, np.zeros(start.shape) if averages else None
        if self._iterates is not None:
            return Trainee(examples, np.array(self._iterates, np.float64, order="C"), sums, start)
        return Trainee(examples, start.copy() if self.record_path else start, sums, start)

    def _patience(self, n_rows: int) -> int:
        if self.n_iter_no_change != "auto":
            return self.n_iter_no_change
        return max(PATIENCE_EPOCHS, min(-(-self._PATIENCE_ROWS // n_rows), self.max_iter // 2))

    def _schedule(self, call: Call, n_rows: int, n_threads: int) -> Schedule:
        seed = (seed_from(self.random_state) << 32) + int(self.t_) % 2**32
        if call.is_whole_fit:
            length = self.max_iter, self._patience(n_rows), self.tol
        else:
            length, n_threads = (1, 1, None), n_threads if n_rows > _SMALL_BATCH else 1
        records = self.record_path not in (False, "updates"), self.record_path == "updates"
        return Schedule(self.fit_intercept, self.shuffle, seed, *length, *records, n_threads)

    def _keep_weights(
        self, vectors: Array, iterates: Array | None, dtype: Any = np.float64
    ) -> None:
        rounded = _rounded(vectors, dtype)
        self.coef_ = rounded[0 if self._has_flat_coef else slice(None), :-2].copy()
        self.intercept_ = rounded[:, -2].copy()
        self._iterates, self._published = iterates, None if iterates is None else vectors

    def _keep_trainee(self, trainee: Trainee, result: Array, history: History, dtype: Any) -> None:
        """`result` is what to publish. `_n_averaged` must already count the call's rows."""
        current, sums, drift = trainee.current, trainee.sums, history.drift
        if trainee.deferred is None:
            self._keep_weights(result, None if result is current else current, dtype)
            return
        self.intercept_ = _rounded(result, dtype)[:, -2].copy()
        if "interrupted" in history.statuses:
            # The units have had different numbers of rows, and none of them is counted.
            sums, drift = None if sums is None else result * self._n_averaged, NO_DRIFT
        deferred = trainee.deferred.after(Columns(trainee.columns, current, sums), drift)
        self._deferred = deferred._replace(intercepts=self.intercept_.copy())
        self._iterates = self._published = None
        self.__dict__.pop("coef_", None)

    def _keep_path(self, path: Array | None, history: History) -> None:
        if "coef_path_" in vars(self):
            del self.coef_path_, self.intercept_path_
            self.__dict__.pop("update_rows_", None)
        if path is not None:
            self.coef_path_ = path[:, 0 if self._has_flat_coef else slice(None), :-2].copy()
            self.intercept_path_ = path[:, :, -2].copy()
        if history.updates:
            self.update_rows_ = history.updating_rows()

    def _count_epochs(self, training: Training, call: Call, history: History, n_rows: int) -> None:
        self.n_iter_ = history.n_epochs()
        self.t_ += self.n_iter_ * n_rows
        if call.is_whole_fit and self.tol is not None and "max_iter" in history.statuses:
            training.complain(
                f"stopped at max_iter={self.max_iter} epochs, before it had converged. "
                "Raise max_iter."
            )


class OnlineClassifier(LinearClassifier, OnlineModel):
    class_weight: ClassWeight

    def _learn_labels(self, training: Training, examples: Examples, call: Call) -> None:
        raise NotImplementedError

    @with_callbacks
    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Learn from the rows of X (n_samples, n_features) and their labels y (n_samples,).

        It starts from `coef_init` and `intercept_init`, shaped as the attributes, if given.
        """
        with Training(self, (X, y, sample_weight)) as training:
            call = Call(True, self.warm_start and self._has_weights(), coef_init, intercept_init)
            X = self._training_samples(training, X, call.resumes)
            known = self._known_classes(call)
            if known is not None and _are_renamed(known, check_labels(y, X.shape[0])):
                known = None
            self._check_and_learn(training, X, y, known, sample_weight, call)
        return self

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn from one epoch over X (n_samples, n_features) and y (n_samples,).

        The first call must list all the `classes`.
        """
        with Training(self) as training:
            refuse_balanced(self.class_weight)
            call = Call(False, self._has_weights())
            classes = classes_for_partial_fit(self._known_classes(call), classes)
            X = self._training_samples(training, X, call.resumes)
            self._check_and_learn(training, X, y, classes, sample_weight, call)
        return self

    def _check_and_learn(
        self, training: Training, X: Matrix, y: Data, classes: Data, sample_weight: Data, call: Call
    ) -> None:
        self.classes_, labels = encode_labels(y, X.shape[0], classes)
        self._has_flat_coef = False
        examples = Examples(X, labels, check_weights(sample_weight, len(labels)))
        self._learn_labels(training, examples, call)

    def _known_classes(self, call: Call) -> Data:
        return vars(self).get("classes_") if call.resumes else None


class OnlineRegressor(LinearRegressor, OnlineModel):
    _MULTI_OUTPUT: ClassVar[bool]

    def _learn_values(self, training: Training, examples: Examples, call: Call) -> None:
        raise NotImplementedError

    @with_callbacks
    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Learn from the rows of X (n_samples, n_features) and their targets y.

        It starts from `coef_init` and `intercept_init`, shaped as the attributes, if given.
        """
        with Training(self, (X, y, sample_weight)) as training:
            call = Call(True, self.warm_start and self._has_weights(), coef_init, intercept_init)
            self._check_and_learn(training, X, y, sample_weight, call)
        return self

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn from one epoch over X (n_samples, n_features) and its targets y."""
        with Training(self) as training:
            self._check_and_learn(training, X, y, sample_weight, Call(False, self._has_weights()))
        return self

    def _check_and_learn(
        self, training: Training, X: Data, y: Data, sample_weight: Data, call: Call
    ) -> None:
        X = self._training_samples(training, X, call.resumes)
        y = check_targets(y, X.shape[0], multi_output=self._MULTI_OUTPUT)
        self._has_flat_coef = y.ndim == 1
        examples = Examples(X, y.reshape(len(y), -1), check_weights(sample_weight, len(y)))
        self._learn_values(training, examples, call)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._MULTI_OUTPUT
        return tags


def _rounded(vectors: Array, dtype: Any) -> Array:
    if dtype != vectors.dtype:
        with np.errstate(over="ignore"):
            vectors = vectors.astype(dtype)
    if not _core.all_finite(vectors, 1):
        raise ValueError("The weights overflowed. Scale X, or lower the learning rate.")
    return vectors


def _are_renamed(classes: Data, y: Array) -> bool:
    """Whether y has as many classes by other names, which a warm start takes for its own."""
    found = set(np.unique(y))
    return len(found) == len(classes) and found != set(np.asarray(classes))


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
