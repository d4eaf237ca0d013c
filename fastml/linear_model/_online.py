"""What the estimators that learn a row at a time share: their start and their fitted attributes."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from fastml import _core
from fastml._callbacks import with_callbacks
from fastml._labels import check_labels, classes_for_partial_fit, encode_labels, refuse_balanced
from fastml._linear import LinearClassifier, LinearModel
from fastml._parameters import BOOLEAN, COMMON, RANDOM_STATE, integer, one_of
from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Data, Matrix, Seed
from fastml._validation import check_samples, check_weights, seed_from
from fastml.linear_model._epochs import Examples, History, Schedule

Patience = int | Literal["auto"]

PATIENCE_EPOCHS = 5
# An epoch over so few rows ends before other threads could wake.
_SMALL_BATCH = 256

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


class Call(NamedTuple):
    """A call to `fit` or to `partial_fit`, and where it starts."""

    is_whole_fit: bool
    resumes: bool
    coef_init: Data = None
    intercept_init: Data = None


def count_units(classes: Array) -> int:
    return 1 if len(classes) == 2 else len(classes)


class OnlineModel(LinearModel):
    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    random_state: Seed
    n_iter_no_change: Patience
    warm_start: bool
    record_path: bool
    n_iter_: int
    t_: float
    #: The last iterates, where `coef_` is something else, such as their average.
    _iterates: Array | None = None
    #: The vectors that `_iterates` led to. Both lapse if `coef_` or `intercept_` is changed.
    _published: Array | None = None
    #: Rows, besides epochs, that must pass without progress.
    _PATIENCE_ROWS: ClassVar[int]

    def _migrate(self, saved_format: int) -> None:
        if self.n_iter_no_change == PATIENCE_EPOCHS:
            self.n_iter_no_change = "auto"
        if self._iterates is not None:
            self._published = self._vectors()

    def _check_state(self) -> None:
        super()._check_state()
        if self._iterates is not None:
            require_alike(self._iterates, self._published, "iterates and weights")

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
        if not call.resumes or "t_" not in vars(self):
            self.t_ = 1.0
        if call.coef_init is not None:
            _fill(vectors[:, :-2], call.coef_init, "coef_init")
        if call.intercept_init is not None:
            _fill(vectors[:, -2], call.intercept_init, "intercept_init")
        if self._published is not None and not (
            call.resumes and _are_same(vectors, self._published)
        ):
            self._iterates = self._published = None
        return vectors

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
        return Schedule(
            self.fit_intercept, self.shuffle, seed, *length, self.record_path, n_threads
        )

    def _keep_weights(
        self, vectors: Array, iterates: Array | None, dtype: Any = np.float64
    ) -> None:
        rounded = vectors
        if dtype != vectors.dtype:
            with np.errstate(over="ignore"):
                rounded = vectors.astype(dtype)
        if not _core.all_finite(rounded, 1):
            raise ValueError("The weights overflowed. Scale X, or lower the learning rate.")
        self.coef_, self.intercept_ = rounded[:, :-2].copy(), rounded[:, -2].copy()
        self._iterates, self._published = iterates, None if iterates is None else vectors

    def _keep_path(self, path: Array | None) -> None:
        if path is not None:
            self.coef_path_, self.intercept_path_ = path[:, :, :-2].copy(), path[:, :, -2].copy()
        elif "coef_path_" in vars(self):
            del self.coef_path_, self.intercept_path_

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
            call = Call(True, self.warm_start and "coef_" in vars(self), coef_init, intercept_init)
            X = self._training_samples(training, X, call.resumes)
            known = self._known_classes(call)
            if known is not None and _are_renamed(known, check_labels(y, X.shape[0])):
                known = None
            self.classes_, labels = encode_labels(y, X.shape[0], known)
            examples = Examples(X, labels, check_weights(sample_weight, len(labels)))
            self._learn_labels(training, examples, call)
        return self

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn from one epoch over X (n_samples, n_features) and y (n_samples,).

        The first call must list all the `classes`.
        """
        with Training(self) as training:
            refuse_balanced(self.class_weight)
            call = Call(False, "coef_" in vars(self))
            classes = classes_for_partial_fit(self._known_classes(call), classes)
            X = self._training_samples(training, X, call.resumes)
            self.classes_, labels = encode_labels(y, X.shape[0], classes)
            examples = Examples(X, labels, check_weights(sample_weight, len(labels)))
            self._learn_labels(training, examples, call)
        return self

    def _known_classes(self, call: Call) -> Data:
        return vars(self).get("classes_") if call.resumes else None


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
