"""Rosenblatt's perceptron."""

from typing import Any

import numpy as np

from fastml._labels import class_factors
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
from fastml._typing import Array
from fastml._validation import seed_from
from fastml.linear_model._classifier import OnlineClassifier
from fastml.linear_model._online import ONLINE_RULES, Examples, Start, count_units


class Perceptron(OnlineClassifier):
    """The perceptron: on each mistake, ``w += eta0 * y * x``.

    It runs until an epoch has no mistakes, or until their rate has stopped falling. More than two
    classes are learnt one against the rest.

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

    penalty: str | None
    alpha: float
    l1_ratio: float
    eta0: float
    early_stopping: bool
    validation_fraction: float
    average: bool
    pocket: bool
    _iterate_sums: Array | None
    _n_averaged: float

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: bool = False,
        pocket: bool = False,
        record_path: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _side_weights(self, examples: Examples) -> Array | None:
        """Each unit's weights for the rest and for its own class."""
        if self.class_weight is None:
            return None
        factors = class_factors(self.class_weight, self.classes_, examples.targets, None)
        return factors if len(factors) == 2 else np.column_stack([np.ones_like(factors), factors])

    def _penalty_steps(self) -> dict[str, float]:
        if self.penalty is None:
            return {}
        l1_share = {"l2": 0.0, "l1": 1.0, "elasticnet": self.l1_ratio}[self.penalty]
        strength = self.eta0 * self.alpha
        return {"decay": max(0.0, 1 - (1 - l1_share) * strength), "l1_step": l1_share * strength}

    def _prepare_average(self, current: Array, resumes: bool) -> None:
        if self.average and resumes and self._iterate_sums is not None:
            self._iterate_sums = self._iterate_sums.copy()
        else:
            self._iterate_sums = np.zeros_like(current) if self.average else None
            self._n_averaged = 0.0

    def _learn_labels(
        self, training: Training, examples: Examples, resumes: bool, whole_fit: bool, given: Start
    ) -> None:
        if not whole_fit and (self.early_stopping or self.pocket):
            raise ValueError("early_stopping and pocket should be False with partial_fit.")
        current = self._starting_vectors(count_units(self.classes_), resumes, given)
        side_weights = self._side_weights(examples)
        judged = examples if self.pocket else None
        if self.early_stopping:
            parts = validation_split(
                examples.targets, self.validation_fraction, seed_from(self.random_state)
            )
            examples, judged = map(examples.subset, parts)
        total_weight = (judged or examples).total_weight()
        if total_weight == 0:
            raise ValueError("Every held-out row has weight zero; raise validation_fraction.")
        self._prepare_average(current, resumes)
        start = current.copy() if self.record_path else None
        result = current.copy() if self.average or self.pocket else current
        history = self._run(
            training,
            examples,
            current,
            result,
            whole_fit,
            rule="perceptron",
            rate=self.eta0,
            class_weights=side_weights,
            judged=judged,
            loss_scales=np.full(len(current), total_weight, np.float64) if whole_fit else None,
            keeps_best=self.pocket,
            averaging="all" if self.average else None,
            sums=self._iterate_sums,
            n_averaged=self._n_averaged,
            **self._penalty_steps(),
        )
        path = None if start is None else history.path(start)
        self._publish(training, history, examples, result, path, whole_fit)
        self._iterates = None if result is current else current
        if self._iterate_sums is not None:
            # Units stop at different epochs: each one's mean is given the longest run's weight.
            self._n_averaged += self.n_iter_ * len(examples.targets)
            self._iterate_sums = result * self._n_averaged
        self.mistakes_ = history.total(1).astype(np.int64)
        self.converged_ = bool(self.n_iter_ and self.mistakes_[-1] == 0)
