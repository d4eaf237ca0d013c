"""The linear support vector machines."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from fastml._callbacks import with_callbacks
from fastml._cluster import is_dask
from fastml._cluster.prediction import lazily, scored
from fastml._labels import weigh_classes
from fastml._linear import LinearClassifier, LinearModel, LinearRegressor
from fastml._parameters import CLASS_WEIGHT, NON_NEGATIVE, one_of
from fastml._solvers.problems import Loss, Objective
from fastml._solvers.routes import Options
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Data, Matrix, Seed
from fastml._validation import check_samples, check_targets, check_weights, seed_from
from fastml.svm._figures import margins_of
from fastml.svm._linear_cluster import fit_classes, fit_targets
from fastml.svm._linear_task import Earlier, OneVsRest, fit_linear
from fastml.svm._rules import KERNEL_RULES, LINEAR_RULES
from fastml.svm._scales import costs_of_rows, level_of


def _refuse(combination: str) -> None:
    raise ValueError(f"Unsupported set of arguments: {combination} cannot be combined.")


class LinearMachine(LinearModel):
    C: float
    tol: float
    loss: str
    dual: bool | Literal["auto"]
    fit_intercept: bool
    intercept_scaling: float | None
    max_iter: int
    random_state: Seed
    warm_start: bool
    objective_: Any
    duality_gap_: Any
    n_iter_: int

    def _objective(self, loss: Loss) -> Objective:
        return Objective(
            loss,
            is_squared=self.loss.startswith("squared"),
            intercept_scaling=self.intercept_scaling if self.fit_intercept else 0,
            shows_dual=False,
        )

    def _earlier(self, level: float = 0.0) -> Earlier | None:
        if not (self.warm_start and "coef_" in vars(self)):
            return None
        coef, intercepts = self._weights()
        intercepts = (intercepts - level) * self.fit_intercept
        return Earlier(coef, intercepts, vars(self).get("_multipliers"))

    def _solve(
        self,
        training: Training,
        X: Matrix,
        objective: Objective,
        n_problems: int,
        pose: Callable[[Array], tuple[Array, Array]],
        level: float = 0.0,
    ) -> None:
        """`pose` is as for `fit_linear`, and has subtracted `level` from the targets."""
        seed = 0 if self.random_state is None else seed_from(self.random_state)
        options = Options(self.max_iter, dual=self.dual, seed=seed)
        self.__dict__.update(
            fit_linear(
                training,
                X,
                objective,
                options,
                self.tol,
                n_problems,
                pose,
                self._earlier(level),
                self.warm_start,
            )
        )
        self.intercept_ += level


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
    n_features_in_, feature_names_in_
        The columns of X, and their names if it had any.

    Examples
    --------
    >>> from fastml.svm import LinearSVC
    >>> model = LinearSVC().fit([[100], [101], [105], [106]], [0, 0, 1, 1])
    >>> model.predict([[102], [104]]).tolist()
    [0, 1]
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
    class_weight: ClassWeight

    def __init__(
        self,
        penalty: Literal["l2", "l1"] = "l2",
        loss: Literal["squared_hinge", "hinge"] = "squared_hinge",
        *,
        dual: bool | Literal["auto"] = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: Literal["ovr", "crammer_singer"] = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to X (n_samples, n_features) and the labels y (n_samples,).

        In `sample_weight` (n_samples,), a row of weight k counts as k rows. A Dask array or frame
        is fitted where its blocks lie.
        """
        with Training(self, (X, y, sample_weight)) as training:
            self._check_combination()
            objective = self._objective(Loss.HINGE)._replace(is_l1=self.penalty == "l1")
            if is_dask(X):
                fit_classes(self, training, (X, y, sample_weight), objective, self._earlier())
            else:
                self._fit_in_memory(training, X, y, sample_weight, objective)
            intercept_weights = self.intercept_ / (self.intercept_scaling or np.inf)
            squared_norms = np.einsum("ij,ij->i", self.coef_, self.coef_)
            self.margin_ = margins_of(squared_norms + intercept_weights**2)
        return self

    def decision_function(self, X: Data) -> Array:
        """Scores (n_samples, n_classes); for two classes (n_samples,), positive for the second.

        They are a lazy Dask array if X is a Dask array or frame.
        """
        return lazily(self, "decision_function", X) if is_dask(X) else super().decision_function(X)

    def predict(self, X: Data) -> Array:
        """The classes (n_samples,) with the highest scores; lazy for a Dask array or frame."""
        is_lazy = type(X) is not np.ndarray and is_dask(X)
        return lazily(self, "predict", X) if is_lazy else LinearClassifier.predict(self, X)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The accuracy of `predict(X)`, for any labels y that `fit` takes."""
        if is_dask(X):
            return scored(accuracy_score, y, self.predict(X), sample_weight)
        return super().score(X, y, sample_weight)

    def _check_combination(self) -> None:
        if self.multi_class == "crammer_singer":
            return
        if self.penalty == "l1" and self.loss == "hinge":
            _refuse("penalty='l1' and loss='hinge'")
        if self.dual != "auto" and self.dual and self.penalty == "l1":
            _refuse("penalty='l1' and dual=True")
        if not self.dual and self.loss == "hinge":
            _refuse("loss='hinge' and dual=False")

    def _fit_in_memory(
        self, training: Training, X: Data, y: Data, sample_weight: Data, objective: Objective
    ) -> None:
        X = check_samples(self, X, training.n_threads, reset=True)
        weights = check_weights(sample_weight, X.shape[0])
        self.classes_, factors, labels = weigh_classes(y, X.shape[0], weights, self.class_weight)
        costs = costs_of_rows(self.C, weights, X.shape[0])
        if weights is not None or self.class_weight is not None:
            costs = costs * (labels >= 0)
        if self.multi_class == "crammer_singer":
            self._fit_jointly(training, X, np.maximum(labels, 0), costs * factors[labels])
        else:
            each = OneVsRest(factors)
            pose = partial(each.pose, labels, costs, n_threads=training.n_threads)
            self._solve(training, X, objective, each.n_problems, pose)

    def _fit_jointly(self, training: Training, X: Matrix, labels: Array, costs: Array) -> None:
        hinge = self._objective(Loss.HINGE)._replace(is_squared=False)
        if len(self.classes_) > 2:
            joint = hinge._replace(loss=Loss.CRAMMER_SINGER, n_units=len(self.classes_))
            self._solve(training, X, joint, 1, lambda _: (1.0 * labels, costs))
        else:
            # The two classes' weights are opposite; their difference is a hinge machine at 2 C.
            self._solve(training, X, hinge, 1, lambda _: (2.0 * labels - 1, 2 * costs))
            self.objective_ /= 2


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
    n_features_in_, feature_names_in_
        The columns of X, and their names if it had any.

    Examples
    --------
    >>> from fastml.svm import LinearSVR
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 2, 4, 6, 8]
    >>> LinearSVR().fit(X, y).coef_.round(2)
    array([2.])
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
        loss: Literal["epsilon_insensitive", "squared_epsilon_insensitive"] = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | Literal["auto"] = "auto",
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to X (n_samples, n_features) and the targets y (n_samples,).

        In `sample_weight` (n_samples,), a row of weight k counts as k rows. A Dask array or frame
        is fitted where its blocks lie.
        """
        with Training(self, (X, y, sample_weight)) as training:
            if not self.dual and self.loss == "epsilon_insensitive":
                _refuse("loss='epsilon_insensitive' and dual=False")
            objective = self._objective(Loss.TUBE)._replace(epsilon=self.epsilon)
            if is_dask(X):
                fit_targets(self, training, (X, y, sample_weight), objective, self._earlier())
            else:
                self._fit_in_memory(training, X, y, sample_weight, objective)
            self.coef_ = self.coef_[0]
            self.objective_, self.duality_gap_ = self.objective_.item(), self.duality_gap_.item()
        return self

    def predict(self, X: Data) -> Array:
        """X @ coef_ + intercept_, (n_samples,); lazy for a Dask array or frame."""
        return lazily(self, "predict", X) if is_dask(X) else super().predict(X)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The R² of `predict(X)`."""
        if is_dask(X):
            return scored(r2_score, y, self.predict(X), sample_weight)
        return super().score(X, y, sample_weight)

    def _fit_in_memory(
        self, training: Training, X: Data, y: Data, sample_weight: Data, objective: Objective
    ) -> None:
        X = check_samples(self, X, training.n_threads, reset=True)
        y = check_targets(y, X.shape[0], multi_output=False)
        weights = check_weights(sample_weight, len(y))
        costs = costs_of_rows(self.C, weights, len(y))
        level = level_of(y, weights) if objective.intercept_scaling is None else 0.0
        self._solve(training, X, objective, 1, lambda _: (y - level, costs), level)
