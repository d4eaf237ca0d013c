"""Rosenblatt's perceptron."""

from typing import Any, Literal

import numpy as np

from fastml import _core
from fastml._labels import class_factors, weigh_by_class
from fastml._parameters import (
    BOOLEAN,
    CLASS_WEIGHT,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    number,
    one_of,
)
from fastml._statistics import validation_split
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Matrix, Seed
from fastml._validation import seed_from
from fastml.linear_model._best_epoch import best_epoch
from fastml.linear_model._epochs import Examples
from fastml.linear_model._online import (
    ONLINE_RULES,
    PATIENCE_EPOCHS,
    Call,
    OnlineClassifier,
    Patience,
    count_units,
)

Penalty = Literal["l2", "l1", "elasticnet"] | None

# The most weights that a fit keeps of its epochs in order to pick one. Data so wide as to need more
# are seldom inseparable.
_MAX_PATH_VALUES = 1 << 22
# Each costs a pass over the rows, so a fit judges no more than its patience adds to the usual.
_MAX_JUDGED_EPOCHS = 12
# Features count as rare if there are this many, and under this share of their values is not zero.
_MANY_FEATURES, _SPARSE_DENSITY = 100, 0.2
_SPARSE_INTERCEPT_STEP = 0.01


def intercept_step(X: Matrix) -> float:
    """The intercept's step as a share of a weight's, whatever holds the rows.

    The intercept moves at every mistake and the weight of a rare feature seldom, so among rare
    features full steps would drown the weights. A step s is that of a feature of value sqrt(s).
    """
    is_sparse = X.shape[1] >= _MANY_FEATURES and _core.Online.density(X) < _SPARSE_DENSITY
    return _SPARSE_INTERCEPT_STEP if is_sparse else 1.0


class Perceptron(OnlineClassifier):
    """The perceptron: on each mistake, ``w += eta0 * y * x``.

    It runs until an epoch has no mistakes, or until their rate has stopped falling. More than two
    classes are learnt one against the rest. If X has 100 columns or more and over four fifths of it
    are zeros, the intercept takes a hundredth of the step. On small data, a default fit that does
    not converge keeps the best of up to a dozen of its epochs, the last among them.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    converged_ : bool
        Whether the last epoch had no mistakes.
    mistakes_ : ndarray of shape (n_iter_,)
        The updates in each epoch of the last call, summed over the classes.
    n_iter_ : int
        Epochs in the last call.
    t_ : float
        One more than the rows seen.
    coef_path_, intercept_path_ : ndarray
        With `record_path`: `coef_` and `intercept_` before the first epoch and after each one,
        stacked on a first axis.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        If X had string column names.

    Examples
    --------
    >>> from fastml import Perceptron
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    >>> model = Perceptron().fit(X, y)
    >>> model.converged_
    True
    >>> model.predict(X)
    array([0, 0, 0, 1])
    """

    _rules = ONLINE_RULES | {
        "penalty": (NONE | one_of("l2", "l1", "elasticnet")).means(
            "Shrinks the weights at each row."
        ),
        "alpha": NON_NEGATIVE.means("The strength of the penalty."),
        "l1_ratio": number("[]", 0, 1).means("The share of l1 in the 'elasticnet' penalty."),
        "tol": (NONE | NON_NEGATIVE).means(
            "The fall in the rate of mistakes that counts as progress. None runs `max_iter` epochs."
        ),
        "eta0": POSITIVE.means("The learning rate."),
        "early_stopping": BOOLEAN.means("Measure progress on held-out rows."),
        "validation_fraction": number("()", 0, 1).means("The share of rows to hold out."),
        "class_weight": CLASS_WEIGHT,
        "average": BOOLEAN.means("Predict with the mean of the weights over all rows seen."),
        "pocket": BOOLEAN.means(
            "Keep the weights of the epoch that ended with the fewest errors: on the held-out rows "
            "with `early_stopping`, else on the training rows. `partial_fit` refuses it."
        ),
    }
    _PATIENCE_ROWS = 10_000

    penalty: Penalty
    alpha: float
    l1_ratio: float
    eta0: float
    early_stopping: bool
    validation_fraction: float
    average: bool
    pocket: bool
    #: The iterates of which `coef_` is the mean.
    _n_averaged: float = 0.0

    def __init__(
        self,
        *,
        penalty: Penalty = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: Patience = "auto",
        class_weight: ClassWeight = None,
        warm_start: bool = False,
        average: bool = False,
        pocket: bool = False,
        record_path: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _migrate(self, saved_format: int) -> None:
        super()._migrate(saved_format)
        self.__dict__.pop("_iterate_sums", None)

    def _check_state(self) -> None:
        super()._check_state()
        NON_NEGATIVE.check("_n_averaged", self._n_averaged, type(self).__name__)

    def _side_weights(self, examples: Examples) -> Array | None:
        """Each unit's weights for the rest and for its own class."""
        if self.class_weight is None:
            return None
        factors = class_factors(self.class_weight, self.classes_, examples.targets, None)
        return factors if len(factors) == 2 else np.column_stack([np.ones_like(factors), factors])

    def _penalty_steps(self) -> dict[str, Any]:
        if self.penalty is None:
            return {}
        l1_share = {"l2": 0.0, "l1": 1.0, "elasticnet": self.l1_ratio}[self.penalty]
        strength = self.eta0 * self.alpha
        return {"decay": max(0.0, 1 - (1 - l1_share) * strength), "l1_step": l1_share * strength}

    def _hold_out(self, examples: Examples) -> tuple[Examples, Examples | None]:
        """The rows to learn from, and those on which each epoch's weights are judged, if any."""
        if not self.early_stopping:
            return examples, examples if self.pocket else None
        seed = seed_from(self.random_state)
        kept, held = validation_split(examples.targets, self.validation_fraction, seed)
        return examples.subset(kept), examples.subset(held)

    def _resumed_sums(self, shape: tuple[int, ...]) -> Array | None:
        """The sum of the iterates so far, if they are to be averaged."""
        if self.average and self._published is not None:
            return np.multiply(self._published, self._n_averaged, out=np.empty(shape))
        self._n_averaged = 0.0
        return np.zeros(shape) if self.average else None

    def _learn_labels(self, training: Training, examples: Examples, call: Call) -> None:
        if not call.is_whole_fit and (self.early_stopping or self.pocket):
            raise ValueError("early_stopping and pocket should be False with partial_fit.")
        current = self._starting_vectors(count_units(self.classes_), call)
        may_pick = call.is_whole_fit and self.max_iter * current.size <= _MAX_PATH_VALUES
        start = current.copy() if self.record_path or may_pick else current
        if self._iterates is not None:
            current[:] = self._iterates
        result = current.copy() if self.average or self.pocket else current
        sums = self._resumed_sums(current.shape)
        side_weights, step = self._side_weights(examples), intercept_step(examples.X)
        examples, judged = self._hold_out(examples)
        n_rows, total_weight = len(examples.targets), float((judged or examples).total_weight())
        if total_weight == 0:
            raise ValueError("Every held-out row has weight zero; raise validation_fraction.")
        schedule = self._schedule(call, n_rows, training.n_threads)
        ends_well = self.n_iter_no_change == "auto" and judged is None and not self.average
        n_judged = min(_MAX_JUDGED_EPOCHS, schedule.patience - PATIENCE_EPOCHS)
        picks_epoch = may_pick and ends_well and n_judged > 1 and schedule.tol is not None
        if picks_epoch:
            schedule = schedule._replace(records_path=True)
        history = schedule.run(
            training,
            examples,
            current,
            result,
            rule="perceptron",
            rate=self.eta0,
            intercept_step=step,
            class_weights=side_weights,
            judged=judged,
            loss_scales=np.full(len(current), total_weight) if call.is_whole_fit else None,
            keeps_best=self.pocket,
            ends_well=ends_well,
            averaging="all" if self.average else None,
            sums=sums,
            n_averaged=self._n_averaged,
            **self._penalty_steps(),
        )
        if (
            picks_epoch
            and {"stalled", "max_iter"} & set(history.statuses)
            and not training.timed_out
        ):
            weights = weigh_by_class(self.class_weight, self.classes_, *examples[1:3])
            result[:] = best_epoch(
                history, start, examples._replace(weights=weights), n_judged, training.n_threads
            )
        self._keep_weights(result, None if result is current else current, examples.X.dtype)
        self._keep_path(history.path(start) if self.record_path else None)
        self._count_epochs(training, call, history, n_rows)
        if self.average:
            # Units stop at different epochs: each one's mean is given the longest run's weight.
            self._n_averaged += self.n_iter_ * n_rows
        self.mistakes_ = history.total(1).astype(np.int64)
        self.converged_ = bool(self.n_iter_ and self.mistakes_[-1] == 0)
