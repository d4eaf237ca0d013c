"""What the perceptron and the SGD estimators share: penalties, averaging and early stopping."""

from typing import Any, Literal, NamedTuple

import numpy as np

from fastml import _core
from fastml._labels import class_factors
from fastml._parameters import BOOLEAN, NON_NEGATIVE, NONE, number, one_of
from fastml._statistics import validation_split
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Matrix
from fastml._validation import seed_from
from fastml.linear_model._epochs import Examples, History, Schedule
from fastml.linear_model._online import ONLINE_RULES, Call, OnlineModel, Trainee

Penalty = Literal["l2", "l1", "elasticnet"] | None

# Features count as rare if there are this many, and under this share of their values is not zero.
_MANY_FEATURES, _SPARSE_DENSITY = 100, 0.2
_SPARSE_INTERCEPT_STEP = 0.01

DESCENT_RULES = ONLINE_RULES | {
    "penalty": (NONE | one_of("l2", "l1", "elasticnet")).means("Shrinks the weights at each row."),
    "alpha": NON_NEGATIVE.means("The strength of the penalty."),
    "l1_ratio": number("[]", 0, 1).means("The share of l1 in the 'elasticnet' penalty."),
    "early_stopping": BOOLEAN.means("Measure progress on held-out rows."),
    "validation_fraction": number("()", 0, 1).means("The share of rows to hold out."),
}


def intercept_step(X: Matrix) -> float:
    """The intercept's step as a share of a weight's, whatever holds the rows.

    The intercept moves at every mistake and the weight of a rare feature seldom, so among rare
    features full steps would drown the weights. A step s is that of a feature of value sqrt(s).
    """
    is_sparse = X.shape[1] >= _MANY_FEATURES and _core.Online.density(X) < _SPARSE_DENSITY
    return _SPARSE_INTERCEPT_STEP if is_sparse else 1.0


def side_weights(class_weight: ClassWeight, classes: Array, labels: Array) -> Array | None:
    """Each unit's weights for the rest and for its own class."""
    if class_weight is None:
        return None
    factors = class_factors(class_weight, classes, labels, None)
    return factors if len(factors) == 2 else np.column_stack([np.ones_like(factors), factors])


class Split(NamedTuple):
    learnt: Examples
    #: The rows on which each epoch's weights are judged, if any.
    judged: Examples | None = None
    #: The numbers of the rows that are learnt, unless all are.
    rows: Array | None = None


class Descent(OnlineModel):
    penalty: Penalty
    alpha: float
    l1_ratio: Any
    eta0: float
    early_stopping: bool
    validation_fraction: float
    average: bool | int

    def _split(self, examples: Examples, call: Call) -> Split:
        if not self.early_stopping:
            return Split(examples)
        if not call.is_whole_fit:
            raise ValueError("early_stopping should be False with partial_fit.")
        targets = examples.targets
        strata = targets if targets.ndim == 1 else np.zeros(len(targets), np.int8)
        rows, held = validation_split(
            strata, self.validation_fraction, seed_from(self.random_state)
        )
        judged = examples.subset(held)
        if judged.total_weight() == 0:
            raise ValueError("Every held-out row has weight zero; raise validation_fraction.")
        return Split(examples.subset(rows), judged, rows)

    def _descend(
        self, training: Training, schedule: Schedule, trainee: Trainee, **rule: Any
    ) -> tuple[Array, History]:
        """Trains the trainee, and returns the vectors to publish and the record."""
        if self.penalty is not None:
            l1_share = {"l2": 0.0, "l1": 1.0, "elasticnet": self.l1_ratio}[self.penalty]
            rule |= {"l2": self.alpha * (1 - l1_share), "l1": self.alpha * l1_share}
        current, n_unaveraged = trainee.current, 0
        if self.average:
            n_unaveraged = 0 if self._n_averaged else max(0, int(self.average) - int(self.t_))
            rule |= {"averaging": "all", "sums": trainee.sums, "n_averaged": self._n_averaged}
        result = current.copy() if self.average or rule.get("keeps_best") else current
        history = schedule.run(
            training, trainee.examples, current, result, n_unaveraged=n_unaveraged, **rule
        )
        if self.average:
            # Units stop at different epochs: each one's mean is given the longest run's weight.
            n_rows = history.n_epochs() * len(trainee.examples.targets)
            self._n_averaged += max(0, n_rows - n_unaveraged)
        return result, history

    def _keep_descent(
        self, trainee: Trainee, split: Split, result: Array, history: History
    ) -> None:
        self._keep_trainee(trainee, result, history, trainee.examples.X.dtype)
        self._keep_path(history.path(trainee.start) if self.record_path else None, history)
        if history.updates and split.rows is not None:
            self.update_rows_ = split.rows[self.update_rows_]
