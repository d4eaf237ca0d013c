"""The course of a search: its grids, its folds and its refit."""

import time
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.callback import with_callbacks
from sklearn.metrics import check_scoring
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._base import Estimator
from fastml._labels import find_classes
from fastml._parameters import (
    BOOLEAN,
    CALLABLE,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    RANDOM_STATE,
    Rule,
    integer,
    one_of,
)
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_matrix, check_samples, check_weights, seed_from
from fastml.svm._grid import run_grid, tabulate
from fastml.svm._kernels import KERNELS
from fastml.svm._machine import scale_gamma
from fastml.svm._path import Plan
from fastml.svm._rules import KERNEL_RULES
from fastml.svm._steps import Steps, fit_steps

_DEFAULT_CS = (0.1, 1, 10, 100)
_DEFAULT_GAMMA_FACTORS = (1 / 16, 1 / 4, 1, 4)
_DEFAULT_FOLDS = 5
# This share of the time left is kept for the refit.
_REFIT_SHARE = 0.2
# A fold cannot stop while it prepares its rows, so this multiple of that time is kept as well.
_PREPARATIONS_KEPT = 2

_GRID = NONE | Rule(
    "a sequence of positive floats",
    lambda v: np.ndim(v) == 1 and len(v) and all(map(POSITIVE.accepts, v)),
)
_SEARCH_RULES = KERNEL_RULES | {
    "Cs": _GRID.means(
        "The values of C to try. None takes 0.1 to 100, times the spread of y in regression."
    ),
    "gammas": _GRID.means("The values of gamma to try. None takes 1/16 to 4 times gamma='scale'."),
    "cv": (
        NONE
        | integer(2)
        | Rule(
            "a splitter or an iterable of splits",
            lambda v: not isinstance(v, str) and (hasattr(v, "split") or np.iterable(v)),
        )
    ).means(
        "None takes five shuffled folds, stratified for classes, that keep `groups` together. "
        "Anything else means what it does to GridSearchCV."
    ),
    "scoring": (NONE | Rule("a str", lambda v: isinstance(v, str)) | CALLABLE).means(
        "As in GridSearchCV, for one score."
    ),
    "standardize": BOOLEAN.means(
        "Standardise the columns, in each training fold. Sparse X is not centred."
    ),
    "preprocessor": (NONE | Rule("a transformer", lambda v: hasattr(v, "fit_transform"))).means(
        "Fitted in each training fold, before standardising, and applied in `predict`."
    ),
    "kernel": one_of(*(name for name in KERNELS if name != "precomputed")).means(
        "'linear' has no gamma to choose."
    ),
    "epsilon": (one_of("auto") | NON_NEGATIVE).means(
        "Errors up to this size cost nothing. 'auto' is 0.1. With `standardize`, "
        "that and `tol` are in units of y's spread."
    ),
    "probability": BOOLEAN.means("Calibrate `predict_proba`, in the refit only."),
    "random_state": RANDOM_STATE.means("Seeds the default folds, and those of `probability`."),
}


class Search(Estimator):
    _rules = _SEARCH_RULES
    _machine_type: Any

    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    standardize: bool
    preprocessor: Any
    kernel: str
    tol: float
    random_state: Any

    def _targets(self, y: Data, n_rows: int) -> Array:
        raise NotImplementedError

    def _target_scale(self, y: Array, weights: Array | None) -> float:
        return 1.0

    def _machine_parameters(self, target_scale: float) -> dict[str, Any]:
        shared = self._machine_type().get_params().keys() - {"max_time", "verbose"}
        return {
            name: value for name, value in self.get_params(deep=False).items() if name in shared
        }

    @with_callbacks
    def fit(self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None) -> Self:
        """Score every C and gamma on the folds, then fit the best to all the rows."""
        with Training(self, (X, y)) as training:
            X = self._samples(X, reset=True)
            n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
            y, weights = self._targets(y, n_rows), check_weights(sample_weight, n_rows)
            steps, prepared = fit_steps(
                self.preprocessor, self.standardize, X, y, weights, training.n_threads
            )
            target_scale = self._target_scale(y, weights)
            Cs = (
                [C * target_scale for C in _DEFAULT_CS]
                if self.Cs is None
                else list(map(float, self.Cs))
            )
            parameters = self._machine_parameters(target_scale)
            self._search(
                training, parameters, Cs, self._gammas(prepared, weights), X, y, weights, groups
            )
            self._refit(training, parameters, steps, prepared, y, weights)
        return self

    def _samples(self, X: Data, reset: bool = False) -> Data:
        if self.preprocessor is None:
            return check_samples(self, X, thread_count(self.n_jobs), reset=reset)
        return indexable(validate_data(self, X, reset=reset, skip_check_array=True))[0]

    def _gammas(self, X: Data, weights: Array | None) -> list[float]:
        if self.kernel == "linear":
            if self.gammas is not None:
                raise ValueError("The linear kernel has no gamma, so gammas must be None.")
            return [0.0]
        if self.gammas is not None:
            return list(map(float, self.gammas))
        scale = scale_gamma(check_matrix(X), weights, thread_count(self.n_jobs))
        return [factor * scale for factor in _DEFAULT_GAMMA_FACTORS]

    def _folds(self, X: Data, y: Array, groups: Data) -> list[tuple[Array, Array]]:
        if self.cv is not None:
            return list(check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups))
        limits = [
            _DEFAULT_FOLDS,
            np.bincount(find_classes(y)[1]).min() if is_classifier(self) else len(y) // 2,
        ]
        if groups is not None:
            limits.append(len(np.unique(groups)))
        kinds = (
            (StratifiedKFold, StratifiedGroupKFold) if is_classifier(self) else (KFold, GroupKFold)
        )
        splitter = kinds[groups is not None](
            max(2, min(limits)), shuffle=True, random_state=seed_from(self.random_state)
        )
        return list(splitter.split(X, y, groups))

    def _search(
        self,
        training: Training,
        parameters: dict[str, Any],
        Cs: list[float],
        gammas: list[float],
        X: Data,
        y: Array,
        weights: Array | None,
        groups: Data,
    ) -> None:
        folds = self._folds(X, y, groups)
        options = {name: value for name, value in parameters.items() if name != "probability"}
        machine = self._machine_type(**options)
        now = time.perf_counter()
        seconds = (1 - _REFIT_SHARE) * (training.deadline - now)
        deadline = time.time() + seconds - _PREPARATIONS_KEPT * (now - training.started)
        plan = Plan(
            machine,
            Cs,
            self.preprocessor,
            self.standardize,
            check_scoring(machine, self.scoring),
            deadline,
            [],
        )
        figures = run_grid(training, plan, gammas, folds, X, y, weights).reshape(-1, len(folds), 3)
        candidates = [
            {"C": C} if self.kernel == "linear" else {"C": C, "gamma": gamma}
            for C in Cs
            for gamma in gammas
        ]
        self.cv_results_, self.n_splits_ = tabulate(candidates, figures), len(folds)
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        self.best_params_ = candidates[self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        if n_unfinished := np.isnan(figures[..., 1]).any(1).sum():
            training.complaint = (
                f"stopped at max_time={self.max_time} s with {n_unfinished} of {len(candidates)} "
                "candidates unfinished, and kept the best of the rest."
            )
        elif np.isnan(self.best_score_):
            raise ValueError(
                "Every candidate scored NaN: the folds are too small for this scoring."
            )

    def _refit(
        self,
        training: Training,
        parameters: dict[str, Any],
        steps: Steps,
        X: Data,
        y: Array,
        weights: Array | None,
    ) -> None:
        machine = self._machine_type(**parameters, **self.best_params_)
        started = time.perf_counter()
        machine._fit(training, X, y, weights)
        self.best_estimator_ = Pipeline([*steps, ("svm", machine)]) if steps else machine
        self.refit_time_, self.n_iter_ = time.perf_counter() - started, machine.n_iter_

    def _apply(self, method: str, X: Data) -> Array:
        check_is_fitted(self, "best_estimator_")
        return getattr(self.best_estimator_, method)(self._samples(X))

    def predict(self, X: Data) -> Array:
        """The predictions of `best_estimator_`."""
        return self._apply("predict", X)
