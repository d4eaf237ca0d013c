"""Linear models by stochastic gradient descent, with a choice of loss, penalty and schedule."""

from typing import Any, Literal, get_args

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastml import _core
from fastml._linear import log_probabilities
from fastml._parameters import (
    BOOLEAN,
    CLASS_WEIGHT,
    FINITE,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    integer,
    one_of,
)
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Data, Seed
from fastml.linear_model._descent import (
    DESCENT_RULES,
    Descent,
    Penalty,
    Split,
    intercept_step,
    side_weights,
)
from fastml.linear_model._epochs import Examples, History, Loss
from fastml.linear_model._online import (
    Call,
    OnlineClassifier,
    OnlineRegressor,
    RecordPath,
    count_units,
)
from fastml.linear_model._targets import TOO_LARGE

RegressorLoss = Literal[
    "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"
]
ClassifierLoss = Literal[
    "hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", RegressorLoss
]
LearningRate = Literal["constant", "optimal", "invscaling", "adaptive", "pa1", "pa2"]

# The cap on a squared loss's slope, which lets a run whose rate falls recover from a wild start.
_MAX_SLOPE = 1e12
# The curvature of a corner.
_SHARP = 1e150
# A run has diverged if it ends with errors this many times the largest target.
_RUNAWAY = 1e3


def _loss_named(name: str, epsilon: float) -> Loss:
    losses: dict[str, tuple[Any, ...]] = {
        "hinge": ("hinge", 1),
        "perceptron": ("hinge", 0),
        "log_loss": ("log",),
        "squared_hinge": ("shortfall", 0, 2, _MAX_SLOPE),
        "modified_huber": ("shortfall", 0, 2, 4),
        "squared_error": ("distance", 0, 1, _MAX_SLOPE),
        "huber": ("distance", 0, 1, epsilon),
        "epsilon_insensitive": ("distance", epsilon, _SHARP, 1),
        "squared_epsilon_insensitive": ("distance", epsilon, 2, _MAX_SLOPE),
    }
    return Loss(*losses[name])


def _typical_error(loss: Loss, examples: Examples, vectors: Array, n_threads: int) -> float:
    """The root mean square of the worst unit's errors."""
    outputs, targets = examples.scores(vectors, n_threads), examples.targets
    if targets.ndim == 1:
        units = np.arange(len(vectors)) + (len(vectors) == 1)
        targets = np.where(targets[:, None] == units, 1, -1)
    with np.errstate(over="ignore", invalid="ignore"):
        errors = targets - outputs
        if loss.kind == "shortfall":
            errors = np.maximum(targets * errors, 0)
        return float(np.sqrt(np.average(errors**2, 0, examples.weights).max()))


class SGD(Descent):
    _rules = DESCENT_RULES | {
        "alpha": NON_NEGATIVE.means(
            "The strength of the penalty. It also sets the 'optimal' rate."
        ),
        "l1_ratio": (NONE | DESCENT_RULES["l1_ratio"]).means(DESCENT_RULES["l1_ratio"].meaning),
        "tol": (NONE | NON_NEGATIVE).means(
            "The fall in the mean loss plus the penalty that counts as progress, or with "
            "`early_stopping` the rise in the held-out score. None runs `max_iter` epochs."
        ),
        "epsilon": NON_NEGATIVE.means(
            "The error beyond which 'huber' is linear, or within which an insensitive loss is 0."
        ),
        "learning_rate": one_of(*get_args(LearningRate)).means(
            "The rate for row t. 'constant' is eta0, 'optimal' is ``1 / (alpha * (t + t0))`` and "
            "'invscaling' is ``eta0 / t**power_t``. 'adaptive' starts at eta0 and is divided by 5 "
            "whenever progress ends. 'pa1' and 'pa2' are the passive-aggressive steps, with eta0 "
            "as their C."
        ),
        "eta0": POSITIVE.means("The first learning rate, for every schedule but 'optimal'."),
        "power_t": FINITE.means("The exponent of 'invscaling'."),
        "n_iter_no_change": integer(1).means("Epochs without progress after which `fit` ends."),
        "warm_start": BOOLEAN.means(
            "Start `fit` from the current weights. The schedule and the average begin again."
        ),
        "average": (BOOLEAN | integer(0)).means(
            "Predict with the mean of the weights over all rows seen, or from this row on."
        ),
    }

    loss: str
    epsilon: float
    learning_rate: LearningRate
    power_t: float
    #: The largest target in any call so far.
    _target_size: float = 0.0

    def _check_combination(self, aggressive_loss: str) -> None:
        if self.learning_rate == "optimal" and self.alpha == 0:
            raise ValueError("alpha must be > 0 for learning_rate='optimal', which divides by it.")
        if self.learning_rate in ("pa1", "pa2") and self.loss != aggressive_loss:
            raise ValueError(
                f"learning_rate={self.learning_rate!r} only works with loss={aggressive_loss!r}."
            )
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be set for penalty='elasticnet'.")

    def _rates(self) -> dict[str, Any]:
        """A row's rate is rate * clock**-power."""
        if self.learning_rate == "optimal":
            # Bottou's choice of t0, which makes the first rate alpha**-0.25.
            return {"rate": 1 / self.alpha, "clock": self.alpha**-0.75 + self.t_ - 1, "power": 1}
        if self.learning_rate == "invscaling":
            return {"rate": self.eta0, "clock": self.t_, "power": self.power_t}
        return {"rate": self.eta0}

    def _aggressive(self, examples: Examples, n_threads: int) -> tuple[Loss, Examples]:
        """The steps of Crammer and others (2006): min(C, e / x.x), or e / (x.x + 1 / 2C)."""
        norms, is_capped = (
            _core.squared_row_norms(examples.X, n_threads),
            self.learning_rate == "pa1",
        )
        max_rates = 1 / (
            np.where(norms > 0, norms, np.inf) if is_capped else norms + 0.5 / self.eta0
        )
        kind = "shortfall" if self.loss == "hinge" else "distance"
        loss = Loss(kind, self.epsilon, max_slope=1 if is_capped else np.inf, aggressive=True)
        return loss, examples._replace(max_rates=max_rates)

    def _learn(
        self,
        training: Training,
        examples: Examples,
        call: Call,
        n_units: int,
        class_weights: Array | None = None,
    ) -> None:
        split, X = self._split(examples, call), examples.X
        loss, learnt = _loss_named(self.loss, self.epsilon), split.learnt
        if learnt.total_weight() == 0:
            raise ValueError("Every row that is not held out has weight zero.")
        if self.learning_rate in ("pa1", "pa2"):
            loss, learnt = self._aggressive(learnt, training.n_threads)
        n_rows, call = len(learnt.targets), call._replace(restarts=call.is_whole_fit)
        trainee = self._trainee(learnt, n_units, call, bool(self.average))
        start = trainee.current.copy() if loss.max_slope == _MAX_SLOPE else None
        schedule = self._schedule(call, n_rows, training.n_threads)
        result, history = self._descend(
            training,
            schedule,
            trainee,
            loss=loss,
            intercept_step=1 if isinstance(X, np.ndarray) else intercept_step(X),
            l1_on_zeros=True,
            class_weights=class_weights,
            judged=split.judged,
            loss_scales=np.full(n_units, _loss_scale(split)),
            tracks_objective=True,
            is_unwatched=schedule.tol is None and not self.verbose,
            slows_down=self.learning_rate == "adaptive" and call.is_whole_fit,
            **self._rates(),
        )
        if "diverged" in history.statuses or (
            start is not None
            and self._may_have_run_away(split, history)
            and self._has_run_away(loss, trainee.examples, start, result, training.n_threads)
        ):
            raise ValueError(self._divergence())
        self._keep_descent(trainee, split, result, history)
        self._count_epochs(training, call, history, n_rows)

    def _may_have_run_away(self, split: Split, history: History) -> bool:
        """Spares most runs the passes over the rows that would tell."""
        limit = _RUNAWAY * self._target_size
        limit *= limit / 2 * _loss_scale(split._replace(judged=None))
        return split.judged is not None or bool((history.total(0)[-1:] > limit).any())

    def _has_run_away(
        self, loss: Loss, examples: Examples, start: Array, end: Array, n_threads: int
    ) -> bool:
        before, after = (_typical_error(loss, examples, each, n_threads) for each in (start, end))
        return not after <= max(before, _RUNAWAY * self._target_size)

    def _divergence(self) -> str:
        if self.learning_rate == "optimal":
            rate, cure = f"the 'optimal' rate of alpha={self.alpha}", "raise alpha"
        else:
            rate, cure = f"eta0={self.eta0}", "lower eta0"
        return (
            f"{type(self).__name__} diverged: {rate} is too large for loss={self.loss!r} at the "
            f"scale of X. Scale X, for instance with StandardScaler, or {cure}, or choose another "
            "learning_rate or loss."
        )


def _loss_scale(split: Split) -> float:
    """The divisor that makes a summed loss a mean, or held-out squared errors 1 - R^2."""
    judged = split.judged
    if judged is None:
        targets, weights = split.learnt[1:3]
        return float(len(targets) if weights is None else np.count_nonzero(weights))
    total = float(judged.total_weight())
    if judged.targets.ndim == 1:
        return total
    deviations = judged.targets - np.average(judged.targets, 0, judged.weights)
    return total * (float(np.average(deviations[:, 0] ** 2, 0, judged.weights)) or 1)


def _has_probabilities(model: "SGDClassifier") -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f"probability estimates are not available for loss={model.loss!r}")
    return True


def _clipped_shares(scores: Array, n_threads: int) -> Array:
    shares = 1 + (scores * [-1, 1] if scores.shape[1] == 1 else scores).clip(-1, 1)
    shares[~shares.any(axis=1)] = 1
    return shares / shares.sum(axis=1, keepdims=True)


class SGDClassifier(OnlineClassifier, SGD):
    """A linear classifier that learns a row at a time: by default, the soft-margin SVM.

    It descends on the mean loss plus `alpha` times the penalty. More than two classes are learnt
    one against the rest. The features should be scaled.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : int
        Epochs in the last call, for the class that took the most.
    t_ : float
        One more than the rows learnt, counted from the start of the last `fit`.
    {attributes}

    Examples
    --------
    >>> from fastml import SGDClassifier
    >>> model = SGDClassifier(random_state=0).fit([[-2], [-1], [1], [2]], [0, 0, 1, 1])
    >>> model.predict([[-3], [3]])
    array([0, 1])
    """

    _rules = SGD._rules | {
        "loss": one_of(*get_args(ClassifierLoss)).means(
            "'hinge' gives an SVM and 'log_loss' logistic regression. 'log_loss' and "
            "'modified_huber' give probabilities. The last four regress on targets of -1 and 1."
        ),
        "class_weight": CLASS_WEIGHT,
    }
    _target_size = 1.0

    def __init__(
        self,
        loss: ClassifierLoss = "hinge",
        *,
        penalty: Penalty = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Seed = None,
        learning_rate: LearningRate = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: ClassWeight = None,
        warm_start: bool = False,
        average: bool | int = False,
        record_path: RecordPath = False,
        max_time: float | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _learn_labels(self, training: Training, examples: Examples, call: Call) -> None:
        self._check_combination("hinge")
        weights = side_weights(self.class_weight, self.classes_, examples.targets)
        self._learn(training, examples, call, count_units(self.classes_), weights)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Probabilities (n_samples, n_classes), with the loss 'log_loss' or 'modified_huber'."""
        if self.loss == "log_loss":
            return np.exp(self.predict_log_proba(X))
        return self._scores(X, _clipped_shares)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithms of `predict_proba(X)`."""
        if self.loss == "log_loss":
            return self._scores(X, lambda scores, _: log_probabilities(scores))
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class SGDRegressor(OnlineRegressor, SGD):
    """A linear regressor that learns a row at a time.

    It descends on the mean loss plus `alpha` times the penalty. The features should be scaled: a
    run that diverges raises a `ValueError`.

    {parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,)
    n_iter_ : int
        Epochs in the last call.
    t_ : float
        One more than the rows learnt, counted from the start of the last `fit`.
    {attributes}

    Examples
    --------
    >>> from fastml import SGDRegressor
    >>> model = SGDRegressor(eta0=0.2, tol=None).fit([[-1], [0], [1], [2]], [1, 3, 5, 7])
    >>> model.predict([[4]]).round(1)
    array([11.])
    """

    _rules = SGD._rules | {
        "loss": one_of(*get_args(RegressorLoss)).means(
            "'squared_error' gives least squares, 'huber' resists outliers, and the other two "
            "give support vector regression."
        ),
    }
    _MULTI_OUTPUT = False

    def __init__(
        self,
        loss: RegressorLoss = "squared_error",
        *,
        penalty: Penalty = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Seed = None,
        learning_rate: LearningRate = "invscaling",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        record_path: RecordPath = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _learn_values(self, training: Training, examples: Examples, call: Call) -> None:
        self._check_combination("epsilon_insensitive")
        size = float(np.abs(examples.targets).max())
        if size * size * len(examples.targets) > 1e300:
            raise ValueError(TOO_LARGE)
        self._target_size = max(size, self._target_size if call.resumes else 0)
        self._learn(training, examples, call, 1)
