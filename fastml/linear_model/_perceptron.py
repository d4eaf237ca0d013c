"""Rosenblatt's perceptron."""

import numpy as np

from fastml._labels import weigh_by_class
from fastml._parameters import BOOLEAN, CLASS_WEIGHT, NON_NEGATIVE, NONE, POSITIVE
from fastml._training import Training
from fastml._typing import ClassWeight, Seed
from fastml.linear_model._best_epoch import best_epoch
from fastml.linear_model._descent import (
    DESCENT_RULES,
    Descent,
    Penalty,
    intercept_step,
    side_weights,
)
from fastml.linear_model._epochs import MISTAKES, Examples
from fastml.linear_model._online import (
    PATIENCE_EPOCHS,
    Call,
    OnlineClassifier,
    Patience,
    RecordPath,
    count_units,
)

# The most weights that a fit keeps of its epochs in order to pick one. Data so wide as to need more
# are seldom inseparable.
_MAX_PATH_VALUES = 1 << 22
# Each costs a pass over the rows, so a fit judges no more than its patience adds to the usual.
_MAX_JUDGED_EPOCHS = 12


class Perceptron(OnlineClassifier, Descent):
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
    {attributes}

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

    _rules = DESCENT_RULES | {
        "tol": (NONE | NON_NEGATIVE).means(
            "The fall in the rate of mistakes that counts as progress. None runs `max_iter` epochs."
        ),
        "eta0": POSITIVE.means("The learning rate."),
        "class_weight": CLASS_WEIGHT,
        "average": BOOLEAN.means("Predict with the mean of the weights over all rows seen."),
        "pocket": BOOLEAN.means(
            "Keep the weights of the epoch that ended with the fewest errors: on the held-out rows "
            "with `early_stopping`, else on the training rows. `partial_fit` refuses it."
        ),
    }
    _PATIENCE_ROWS = 10_000

    pocket: bool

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
        record_path: RecordPath = False,
        max_time: float | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _migrate(self, saved_format: int) -> None:
        super()._migrate(saved_format)
        self.__dict__.pop("_iterate_sums", None)

    def _learn_labels(self, training: Training, examples: Examples, call: Call) -> None:
        if self.pocket and not call.is_whole_fit:
            raise ValueError("pocket should be False with partial_fit.")
        split = self._split(examples, call)
        judged = split.judged or (examples if self.pocket else None)
        n_rows, n_units = len(split.learnt.targets), count_units(self.classes_)
        trainee = self._trainee(split.learnt, n_units, call, bool(self.average))
        schedule = self._schedule(call, n_rows, training.n_threads)
        ends_well = self.n_iter_no_change == "auto" and judged is None and not self.average
        n_judged = min(_MAX_JUDGED_EPOCHS, schedule.patience - PATIENCE_EPOCHS)
        picks_epoch = ends_well and n_judged > 1 and schedule.tol is not None
        picks_epoch &= self.max_iter * trainee.current.size <= _MAX_PATH_VALUES
        if picks_epoch:
            schedule = schedule._replace(records_path=True)
            trainee = trainee._replace(start=trainee.start.copy())
        total_weight = float((judged or examples).total_weight())
        result, history = self._descend(
            training,
            schedule,
            trainee,
            loss=MISTAKES,
            rate=self.eta0,
            intercept_step=intercept_step(examples.X),
            class_weights=side_weights(self.class_weight, self.classes_, examples.targets),
            judged=judged,
            loss_scales=np.full(n_units, total_weight) if call.is_whole_fit else None,
            keeps_best=self.pocket,
            ends_well=ends_well,
        )
        if (
            picks_epoch
            and {"stalled", "max_iter"} & set(history.statuses)
            and not training.timed_out
        ):
            weights = weigh_by_class(self.class_weight, self.classes_, *examples[1:3])
            weighted = examples._replace(weights=weights)
            result[:] = best_epoch(history, trainee.start, weighted, n_judged, training.n_threads)
        self._keep_descent(trainee, split, result, history)
        self._count_epochs(training, call, history, n_rows)
        self.mistakes_ = history.total(1).astype(np.int64)
        self.converged_ = bool(self.n_iter_ and self.mistakes_[-1] == 0)
