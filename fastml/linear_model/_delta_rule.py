"""The delta rule of Widrow and Hoff: gradient descent on the sum of squared errors."""

from typing import Any, Literal

import numpy as np

from fastml._labels import weigh_by_class
from fastml._parameters import CLASS_WEIGHT, NON_NEGATIVE, NONE, POSITIVE, integer, one_of
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Seed
from fastml.linear_model._automatic_rate import STOCHASTIC_EPOCHS, descend_automatically
from fastml.linear_model._coordinates import Statistics, statistics_of
from fastml.linear_model._deferred import Columns
from fastml.linear_model._epochs import Examples, History
from fastml.linear_model._fixed_rate import descend_at_rate
from fastml.linear_model._online import (
    ONLINE_RULES,
    Call,
    OnlineClassifier,
    OnlineModel,
    OnlineRegressor,
    Patience,
    RecordPath,
    count_units,
    require_alike,
)
from fastml.linear_model._stream import (
    Stream,
    WideStatistics,
    count_used,
    follow_stream,
    kept_shares,
)

LearningRate = float | Literal["auto"]

# An average that forgets counts ever more iterates. These keep the count and its sums finite.
_LEAST_SHARE, _MAX_AVERAGED = 1e-20, 1e80


class DeltaRule(OnlineModel):
    _rules = ONLINE_RULES | {
        "learning_rate": (one_of("auto") | POSITIVE).means(
            "A float is the textbook rule, ``w += learning_rate * sum((t - o) * x)`` over each "
            "batch. 'auto' descends in standardised coordinates with rates of its own, and reaches "
            "the least-squares fit on data of any scale."
        ),
        "batch_size": (integer(1) | NONE).means("Rows for each step. None takes all of them."),
        "tol": (NONE | NON_NEGATIVE).means(
            "A share of the targets' own squared error: with 'auto' the most by which the fit's "
            "may exceed the least, and with a float rate the fall that counts as progress. None "
            "runs `max_iter` epochs."
        ),
        "n_iter_no_change": ONLINE_RULES["n_iter_no_change"].means(
            "Epochs without progress after which a float rate stops, and learning_rate='auto' "
            "turns to full batches. With 'auto' the first waits for 5, or more on small data, and "
            f"the second turns after {STOCHASTIC_EPOCHS} epochs at most."
        ),
        "class_weight": CLASS_WEIGHT,
    }
    _PATIENCE_ROWS = 2_000

    learning_rate: LearningRate
    batch_size: int | None
    loss_curve_: list[float]
    #: The largest target in any call so far, for a fixed rate.
    _target_size: float = 0.0
    #: With `_iterates`, the state of a `Stream`.
    _statistics: Statistics | None = None
    _lags: Array | None = None
    #: Stands in for `_statistics` between wide, sparse batches.
    _wide_statistics: WideStatistics | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if (wide := state.pop("_wide_statistics", None)) is not None:
            state["_statistics"] = wide.read()
        return state

    def _check_state(self) -> None:
        super()._check_state()
        if self._statistics is not None:
            n_rows, weight, mean, variance = self._statistics
            require_alike(mean, variance, "means and variances")
            if not (mean.ndim == 1 and n_rows > 0 and weight > 0 and np.min(variance) >= 0):
                raise ValueError("The saved statistics of the columns are malformed.")
        if self._iterates is not None and self._lags is not None:
            require_alike(self._lags, self._iterates[:, 0], "lags and iterates")

    def _learn(self, training: Training, examples: Examples, call: Call) -> None:
        if not call.resumes:
            self._statistics, self._wide_statistics, self._target_size = None, None, 0.0
        if not call.resumes or "loss_curve_" not in vars(self):
            self.loss_curve_ = []
        if examples.weights is not None and not examples.weights.any():
            raise ValueError("Every row has weight zero, so there is nothing to learn from.")
        if self.learning_rate != "auto":
            start, history = self._learn_at_rate(training, examples, call)
        elif self._defers(examples.X, examples.targets.shape[1], call):
            start, history = None, self._follow_wide_stream(training, examples, call)
        else:
            start, history = self._learn_automatically(training, examples, call)
        path = self._continued(history.path(start), call) if self.record_path else None
        self._keep_path(path, history)
        self._count_epochs(training, call, history, len(examples.targets))
        self.loss_curve_.extend(history.total(0).tolist())

    def _learn_at_rate(
        self, training: Training, examples: Examples, call: Call
    ) -> tuple[Any, History]:
        """Keeps the weights. Returns those that it started from, for a path, and the record."""
        n_rows = len(examples.targets)
        if self._deferred is not None and self._n_averaged:
            self._settle(self._deferred)
        self._iterates = self._published = None
        trainee = self._trainee(examples, examples.targets.shape[1], call, averages=False)
        self._target_size = max(self._target_size, float(np.abs(examples.targets).max()))
        history, complaint = descend_at_rate(
            training,
            self._schedule(call, n_rows, training.n_threads),
            trainee.examples,
            trainee.current,
            float(self.learning_rate),
            min(self.batch_size or n_rows, n_rows),
            self._target_size,
            call.is_whole_fit,
        )
        training.complain(complaint)
        self._keep_trainee(trainee, trainee.current, history, np.float64)
        return trainee.start, history

    def _learn_automatically(
        self, training: Training, examples: Examples, call: Call
    ) -> tuple[Any, History]:
        if self.record_path == "updates":
            raise ValueError("record_path='updates' needs a number as the learning_rate.")
        n_rows = len(examples.targets)
        vectors = self._starting_vectors(examples.targets.shape[1], call)
        start = vectors.copy() if self.record_path else None
        if self._wide_statistics is not None:
            self._statistics, self._wide_statistics = self._wide_statistics.read(), None
        schedule = self._schedule(call, n_rows, training.n_threads)
        batch_rows = min(self.batch_size or n_rows, n_rows)
        is_cold = not call.resumes and call.coef_init is None and call.intercept_init is None
        if call.is_whole_fit:
            if not self.fit_intercept and call.intercept_init is None:
                vectors[:, -2] = 0
            self._statistics = statistics_of(examples, training.n_threads)
            history, complaint = descend_automatically(
                training,
                schedule,
                examples,
                self._statistics,
                vectors,
                batch_rows,
                is_cold,
                has_own_patience=self.n_iter_no_change != "auto",
            )
            training.complain(complaint)
            self._keep_weights(vectors, None)
        else:
            if is_cold and self.fit_intercept:
                vectors[:, -2] = np.average(examples.targets, axis=0, weights=examples.weights)
            stream = Stream(vectors, self._iterates, self._statistics, self._lags)
            stream, history = follow_stream(training, schedule, examples, stream, batch_rows)
            self._statistics, self._lags = stream.statistics, stream.lags
            self._keep_weights(stream.average, stream.iterates)
        return start, history

    def _follow_wide_stream(self, training: Training, examples: Examples, call: Call) -> History:
        """Learns on the batch's columns. On the others, only the average moves."""
        (n_rows, n_features), n_units = examples.X.shape, examples.targets.shape[1]
        if self._deferred is not None and self._n_averaged > _MAX_AVERAGED:
            self._settle(self._deferred)
        if self._deferred is None:
            self._n_averaged = 1.0
        trainee = self._trainee(examples, n_units, call, averages=True)
        average = self._mean_of(Columns(trainee.columns, trainee.current.copy(), trainee.sums))
        if not call.resumes and self.fit_intercept:
            average[:, -2] = np.average(examples.targets, axis=0, weights=examples.weights)
        wide = self._wide_statistics or WideStatistics.of(self._statistics, n_features)
        iterates = trainee.current if self._n_averaged else None
        stream = Stream(average, iterates, wide.read(trainee.columns), self._lags)
        n_elsewhere = wide.n_used - count_used(stream.statistics)
        schedule = self._schedule(call, n_rows, training.n_threads)
        batch_rows = min(self.batch_size or n_rows, n_rows)
        stream, history = follow_stream(
            training, schedule, trainee.examples, stream, batch_rows, n_elsewhere
        )
        self._wide_statistics = wide.after(trainee.columns, stream.statistics, n_elsewhere)
        self._statistics, self._lags = None, stream.lags
        # Adding iterates to a sum cuts the earlier ones' share of the mean.
        before, kept = (
            self._n_averaged,
            kept_shares(stream.lags, n_rows, stream.statistics[0]).mean(),
        )
        self._n_averaged = before / max(float(kept), _LEAST_SHARE) if before else 1.0
        trainee = trainee._replace(current=stream.iterates, sums=stream.average * self._n_averaged)
        drift = 1.0, self._n_averaged - before, 0.0
        self._keep_trainee(trainee, stream.average, history._replace(drift=drift), np.float64)
        return history

    def _continued(self, path: Array, call: Call) -> Array:
        """The path so far and then this one, if this one starts where that one ended."""
        if not call.resumes or "coef_path_" not in vars(self):
            return path
        intercepts = self.intercept_path_[:, :, None]
        coef = self.coef_path_.reshape(*intercepts.shape[:2], -1)
        earlier = np.concatenate([coef, intercepts, np.zeros_like(intercepts)], axis=2)
        return np.concatenate([earlier, path[1:]]) if np.array_equal(earlier[-1], path[0]) else path


class DeltaRuleRegressor(OnlineRegressor, DeltaRule):
    """A linear unit for each output, trained by gradient descent on the sum of squared errors.

    {parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
    intercept_ : ndarray of shape (n_outputs,)
    loss_curve_ : list of float
        The weighted sum of squared errors after each epoch, over all outputs. It carries on
        over warm starts and calls to `partial_fit`, as does `coef_path_`.
    n_iter_ : int
        Epochs in the last call.
    t_ : float
        One more than the rows seen.
    {attributes}

    Examples
    --------
    >>> from fastml import DeltaRuleRegressor
    >>> model = DeltaRuleRegressor().fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> model.predict([[4], [10]]).round(1)
    array([ 9., 21.])
    """

    _MULTI_OUTPUT = True

    def __init__(
        self,
        *,
        learning_rate: LearningRate = "auto",
        batch_size: int | None = 1,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-5,
        n_iter_no_change: Patience = "auto",
        shuffle: bool = True,
        random_state: Seed = 0,
        warm_start: bool = False,
        record_path: RecordPath = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _learn_values(self, training: Training, examples: Examples, call: Call) -> None:
        self._learn(training, examples, call)


class DeltaRuleClassifier(OnlineClassifier, DeltaRule):
    """Linear units trained by the delta rule towards +1 for their class and -1 for the rest.

    Unlike the perceptron it converges whether or not the classes are separable.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    loss_curve_ : list of float
        The weighted sum of squared errors after each epoch, over all units. It carries on
        over warm starts and calls to `partial_fit`, as does `coef_path_`.
    n_iter_ : int
        Epochs in the last call.
    t_ : float
        One more than the rows seen.
    {attributes}

    Examples
    --------
    >>> from fastml import DeltaRuleClassifier
    >>> model = DeltaRuleClassifier().fit([[0], [1], [2], [3]], ["low", "low", "high", "high"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        *,
        learning_rate: LearningRate = "auto",
        batch_size: int | None = 1,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-5,
        n_iter_no_change: Patience = "auto",
        shuffle: bool = True,
        random_state: Seed = 0,
        class_weight: ClassWeight = None,
        warm_start: bool = False,
        record_path: RecordPath = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _learn_labels(self, training: Training, examples: Examples, call: Call) -> None:
        X, labels = examples.X, examples.targets
        weights = weigh_by_class(self.class_weight, self.classes_, labels, examples.weights)
        own_classes = np.arange(len(self.classes_))[-count_units(self.classes_) :]
        signs = np.where(labels[:, None] == own_classes, 1.0, -1.0)
        self._learn(training, Examples(X, signs, weights), call)
