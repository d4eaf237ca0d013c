"""The linear support vector machines."""

from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks

from fastml._labels import weigh_classes
from fastml._linear import LinearClassifier, LinearRegressor
from fastml._parameters import (
    CLASS_WEIGHT,
    NON_NEGATIVE,
    one_of,
)
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_samples, check_targets, check_weights
from fastml.svm._costs import costs_of_rows
from fastml.svm._linear_training import LINEAR_RULES, LinearMachine
from fastml.svm._rules import KERNEL_RULES


class LinearSVC(LinearClassifier, LinearMachine):
    """The linear support vector classifier.

    It minimises ``penalty(w) + C * sum(loss)`` to within a duality gap of `tol`.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Classes whose rows all have weight zero are left out.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0
    objective_, duality_gap_ : ndarray of shape (n_problems,)
        The primal objective, and the gap to the dual relative to it. There is one problem for
        two classes or for 'crammer_singer', else one for each class.
    margin_ : ndarray of shape (1,) or (n_classes,)
        ``1 / |w|``, where w includes a penalised intercept's weight.
    n_iter_ : int
    """

    _rules = LINEAR_RULES | {
        "penalty": one_of("l2", "l1").means(
            "'l1' sets weights to zero, and needs the squared hinge."
        ),
        "loss": one_of("squared_hinge", "hinge").means("Of each row's slack."),
        "multi_class": one_of("ovr", "crammer_singer").means(
            "Each class against the rest, or one joint problem, which has its own loss and penalty."
        ),
        "class_weight": CLASS_WEIGHT,
    }

    penalty: str
    multi_class: str
    class_weight: Any

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: Any = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the machine. A row of weight k counts as k rows."""
        with Training(self, (X, y)) as training:
            self._check_combination()
            X = check_samples(self, X, training.n_threads, reset=True)
            weights = check_weights(sample_weight, X.shape[0])
            self.classes_, factors, labels = weigh_classes(
                y, X.shape[0], weights, self.class_weight
            )
            costs = costs_of_rows(self, self.C, weights, X.shape[0]) * (labels >= 0)
            if self.multi_class == "crammer_singer":
                self._fit_jointly(training, X, np.maximum(labels, 0), costs * factors[labels])
            else:
                self._fit_each_class(training, X, labels, costs, factors)
            squared_norms = (
                np.square(self.coef_).sum(1)
                + self._objective(classifies=True).intercept_penalty * self.intercept_**2
            )
            with np.errstate(divide="ignore"):
                self.margin_ = 1 / np.sqrt(squared_norms)
        return self

    def _check_combination(self) -> None:
        if self.multi_class == "crammer_singer":
            return
        if self.penalty == "l1" and self.loss == "hinge":
            self._refuse("penalty='l1' and loss='hinge'")
        if self.dual != "auto" and self.dual and self.penalty == "l1":
            self._refuse("penalty='l1' and dual=True")
        if not self.dual and self.loss == "hinge":
            self._refuse("loss='hinge' and dual=False")

    def _fit_each_class(
        self, training: Training, X: Matrix, labels: Array, costs: Array, factors: Array
    ) -> None:
        is_binary = len(factors) == 2

        def task(positive: int) -> tuple[Array, Array]:
            is_own = labels == positive
            if self.class_weight is None:
                return is_own * 2.0 - 1, costs
            # As in LIBLINEAR, with more classes a class's weight counts only in its own problem.
            return is_own * 2.0 - 1, costs * np.where(
                is_own, factors[positive], factors[0] if is_binary else 1
            )

        positives = [1] if is_binary else range(len(factors))
        objective = self._objective(classifies=True, l1=self.penalty == "l1")
        self._solve(
            training,
            X,
            objective,
            *self._start((len(positives), X.shape[1] + 1)),
            map(task, positives),
        )

    def _fit_jointly(self, training: Training, X: Matrix, labels: Array, costs: Array) -> None:
        n_classes = len(self.classes_)
        weights, earlier = self._start((1 if n_classes == 2 else n_classes, X.shape[1] + 1))
        objective = self._objective(classifies=True)._replace(squared=False)
        if n_classes > 2:
            tasks = iter([(labels.astype(np.float64), costs)])
            self._solve(
                training, X, objective._replace(n_joint_classes=n_classes), weights, earlier, tasks
            )
        else:
            # The two classes' weights are opposite; their difference is a hinge machine at 2 C.
            self._solve(
                training, X, objective, weights, earlier, iter([(labels * 2.0 - 1, 2 * costs)])
            )
            self.objective_ = self.objective_ / 2


class LinearSVR(LinearRegressor, LinearMachine):
    """Linear support vector regression.

    It minimises ``|w|**2 / 2 + C * sum(loss)`` to within a duality gap of `tol`.

    {parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,), or 0.0
    objective_, duality_gap_ : float
        The primal objective, and the gap to the dual relative to it.
    n_iter_ : int
    """

    _rules = LINEAR_RULES | {
        "epsilon": NON_NEGATIVE.means(KERNEL_RULES["epsilon"].meaning),
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive").means(
            "Of each error beyond `epsilon`."
        ),
    }

    epsilon: float

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: Any = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the machine. A row of weight k counts as k rows."""
        with Training(self, (X, y)) as training:
            if not self.dual and self.loss == "epsilon_insensitive":
                self._refuse("loss='epsilon_insensitive' and dual=False")
            X = check_samples(self, X, training.n_threads, reset=True)
            y = check_targets(y, X.shape[0], multi_output=False)
            costs = costs_of_rows(self, self.C, check_weights(sample_weight, len(y)), len(y))
            objective = self._objective(classifies=False, epsilon=self.epsilon)
            self._solve(
                training, X, objective, *self._start((1, X.shape[1] + 1)), iter([(y, costs)])
            )
            self.coef_ = self.coef_[0]
            self.objective_, self.duality_gap_ = self.objective_.item(), self.duality_gap_.item()
        return self
