"""The delta rule of Widrow and Hoff: gradient descent on the sum of squared errors."""

from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks
from sklearn.utils import Tags

from fastml._labels import weigh_by_class
from fastml._linear import LinearRegressor
from fastml._training import Training
from fastml._typing import Data
from fastml._validation import check_targets, check_weights
from fastml.linear_model._classifier import OnlineClassifier
from fastml.linear_model._delta_descent import DeltaRule
from fastml.linear_model._online import (
    NO_START,
    Examples,
    Start,
    count_units,
)


class DeltaRuleRegressor(LinearRegressor, DeltaRule):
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
    """

    def __init__(
        self,
        *,
        learning_rate: Any = "auto",
        batch_size: int | None = 1,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-5,
        n_iter_no_change: Any = "auto",
        shuffle: bool = True,
        random_state: Any = 0,
        warm_start: bool = False,
        record_path: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    @with_callbacks
    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Learn from the rows of X, starting from `coef_init` and `intercept_init` if given."""
        with Training(self, (X, y, sample_weight)) as training:
            resumes = self.warm_start and self._is_fitted()
            examples, flat = self._examples(training, X, y, sample_weight, resumes)
            self._learn(training, examples, resumes, True, Start(coef_init, intercept_init), flat)
        return self

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn from one epoch over these rows."""
        with Training(self) as training:
            resumes = self._is_fitted()
            examples, flat = self._examples(training, X, y, sample_weight, resumes)
            self._learn(training, examples, resumes, False, NO_START, flat)
        return self

    def _examples(
        self, training: Training, X: Data, y: Data, sample_weight: Data, resumes: bool
    ) -> tuple[Examples, bool]:
        X = self._training_samples(training, X, resumes)
        y = check_targets(y, X.shape[0], multi_output=True)
        return Examples(X, y.reshape(len(y), -1), check_weights(sample_weight, len(y))), y.ndim == 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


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
    """

    def __init__(
        self,
        *,
        learning_rate: Any = "auto",
        batch_size: int | None = 1,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-5,
        n_iter_no_change: Any = "auto",
        shuffle: bool = True,
        random_state: Any = 0,
        class_weight: Any = None,
        warm_start: bool = False,
        record_path: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _learn_labels(
        self, training: Training, examples: Examples, resumes: bool, whole_fit: bool, given: Start
    ) -> None:
        X, labels = examples.X, examples.targets
        weights = weigh_by_class(self.class_weight, self.classes_, labels, examples.weights)
        own_classes = np.arange(len(self.classes_))[-count_units(self.classes_) :]
        signs = np.where(labels[:, None] == own_classes, 1.0, -1.0)
        self._learn(training, Examples(X, signs, weights), resumes, whole_fit, given)
