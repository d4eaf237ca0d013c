"""The course of a search: its grid, its folds, its choice and its refit."""

import time
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._base import Estimator
from fastml._callbacks import with_callbacks
from fastml._labels import find_classes, require_two_classes
from fastml._parameters import INTEGERS
from fastml._statistics import column_mean_and_variance, dense
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_matrix, check_samples, check_weights
from fastml.svm._kernel_task import scale_gamma
from fastml.svm._search.folds import Fold, Rows, batches_that_share, count_rows, make_folds
from fastml.svm._search.grid import NO_AXIS, Axis, Grid, default_Cs, default_gammas, given_axis
from fastml.svm._search.metadata import Metadata, route, router_for
from fastml.svm._search.path import fit_once
from fastml.svm._search.results import Results
from fastml.svm._search.rules import SEARCH_RULES
from fastml.svm._search.scoring import LONE_METRIC, Scorer, has_callable, has_several, scorers_for
from fastml.svm._search.steps import (
    Preparation,
    Prepared,
    transformed,
    with_machine,
    without_machine,
)
from fastml.svm._search.tasks import run_tasks
from fastml.svm._search.trials import Plan, checked_targets

# This share of the time left is kept for the refit.
_REFIT_SHARE = 0.2
# A fold cannot stop while it prepares its rows, so this multiple of that time is kept as well.
_PREPARATIONS_KEPT = 2
# What a fit sets only for some values of `refit`.
_OPTIONAL_ATTRIBUTES = (
    "best_index_",
    "best_params_",
    "best_score_",
    "best_estimator_",
    "refit_time_",
    "n_iter_",
)


def refits(search: "Search") -> bool:
    if not search.refit:
        raise AttributeError(
            f"This {type(search).__name__} has refit=False, so it has no model to predict with."
        )
    return True


class Search(Estimator):
    _rules = SEARCH_RULES
    _attributes = """
    best_estimator_ : the machine, or a Pipeline that ends with one
        Fitted to all the rows. It takes X as `fit` did.
    best_params_, best_score_, best_index_, cv_results_, n_splits_, refit_time_
        As in GridSearchCV. Candidates that `max_time` left unfinished score NaN.
    scorer_, multimetric_
        As in GridSearchCV.
    metric_ : str
        The metric that guides the search and that `score` gives: 'score' if there is only one,
        else the one that `refit` names, or the first.
    n_iter_
        That of the refit.
    n_features_in_, feature_names_in_
        The columns of X, and their names if it had any.
    """
    _machine_type: Any

    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    refit: Any
    error_score: Any
    standardize: bool
    preprocessor: Any
    kernel: str
    tol: float
    random_state: Any

    @with_callbacks
    def fit(
        self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None, **metadata: Any
    ) -> Self:
        """Score every C and gamma on the folds, then fit the best to all the rows.

        With metadata routing, `metadata` goes to the scorers, the splitter and the preprocessor
        that request it. Without, ``preprocessor__name`` goes to the preprocessor's `fit`.
        """
        with Training(self, (X, y, sample_weight)) as training:
            rows, scorers = self._rows(X, y), self._scorers()
            weights = check_weights(sample_weight, len(rows.y))
            routed = self._route("fit", scorers, weights, groups=groups, **metadata)
            weights = routed.machine.get("sample_weight")

            preparation = Preparation(self._preprocessor(), self.standardize, self.kernel)
            named_X = rows.X if hasattr(self, "feature_names_in_") else rows.checked_X
            prepared = preparation.fit(named_X, rows.y, weights, routed.fit, training.n_threads)
            target_scale = self._target_scale(rows.checked_y, weights)
            Cs = default_Cs(target_scale) if self.Cs is None else given_axis(self.Cs)
            grid = Grid(Cs, self._gammas(prepared, training.n_threads))
            machine = self._machine(target_scale, Cs.start)

            folds = make_folds(self, rows, routed)
            plan = self._plan(training, machine, preparation, scorers)
            results = self._search(training, plan, grid, folds, rows, weights)
            results.report_failures()
            self._keep_results(results)
            if self.refit:
                self._refit(training, machine, prepared)
        return self

    def _rows(self, X: Data, y: Data) -> Rows:
        checked_X = self._samples(X, reset=True)
        checked_y = checked_targets(self, y, count_rows(checked_X))
        if is_classifier(self):
            require_two_classes(find_classes(checked_y)[0])
        if not hasattr(y, "iloc") or y.ndim != 1:
            y = checked_y
        elif y.dtype == object:  # a Series keeps its index, but metrics refuse boxed numbers
            y = y.astype(checked_y.dtype)
        return Rows(indexable(X)[0], y, checked_X, checked_y)

    def _preprocessor(self) -> Any:
        return None if isinstance(self.preprocessor, str) else self.preprocessor

    def _scorers(self) -> dict[str, Scorer]:
        return scorers_for(self.scoring, self._machine_type())

    def _route(
        self, method: str, scorers: dict[str, Scorer], sample_weight: Data, /, **metadata: Any
    ) -> Metadata:
        given = metadata | {"sample_weight": sample_weight}
        return route(self, self._own_requests(), method, scorers, given)

    def _samples(self, X: Data, reset: bool = False) -> Data:
        """X as the core reads it, unless a preprocessor comes first."""
        if self._preprocessor() is None:
            return check_samples(self, X, thread_count(self.n_jobs), reset=reset)
        return indexable(validate_data(self, X, reset=reset, skip_check_array=True))[0]

    def _target_scale(self, y: Array, weights: Array | None) -> float:
        return 1.0

    def _machine(self, target_scale: float, Cs: list[float]) -> Any:
        """Unfitted, with the parameters that it shares with the search."""
        machine = self._machine_type()
        shared = machine.get_params().keys() & vars(self).keys() - {"max_time", "verbose"}
        return machine.set_params(**{name: getattr(self, name) for name in shared})

    def _gammas(self, prepared: Prepared, n_threads: int) -> Axis:
        if self.kernel == "linear":
            if self.gammas is not None:
                raise ValueError("The linear kernel has no gamma, so gammas must be None.")
            return NO_AXIS
        if self.gammas is not None:
            return given_axis(self.gammas)
        X = check_matrix(prepared.X, n_threads=n_threads)
        if not self.standardize:
            return default_gammas(scale_gamma(X, prepared.weights, n_threads))
        # gamma='scale' of the centred columns, whether or not the scaler has centred them.
        variance = column_mean_and_variance(X, prepared.weights, n_threads)[1].sum()
        return default_gammas(float(1 / variance) if variance > 1e-12 else 1.0)

    def _plan(
        self, training: Training, machine: Any, preparation: Preparation, scorers: dict[str, Scorer]
    ) -> Plan:
        machine = clone(machine)
        needy = [scorer.name for scorer in scorers.values() if scorer.needs_probabilities()]
        if is_classifier(machine):
            if needy and not machine.probability:
                raise ValueError(f"scoring={needy[0]!r} needs probability=True.")
            may_ask = bool(needy) or has_callable(scorers)
            machine.probability = bool(machine.probability) and may_ask
        if has_several(self.scoring):
            self._deciding_metric(list(scorers))  # refuse a wrong `refit` before any work
        spent = time.perf_counter() - training.started
        for_refit = _REFIT_SHARE * bool(self.refit) * (training.deadline - training.started - spent)
        kept = for_refit + _PREPARATIONS_KEPT * spent if training.deadline < np.inf else 0.0
        is_pairwise, raises = get_tags(self).input_tags.pairwise, self.error_score == "raise"
        return Plan(machine, preparation, is_pairwise, scorers, raises, training.allowance(kept))

    def _batches(
        self, plan: Plan, folds: list[Fold], y: Array, weights: Array | None
    ) -> list[list[Fold]]:
        see_same_rows = self._preprocessor() is None and not self.standardize
        if not see_same_rows or self.kernel == "linear" or plan.calibrates():
            return [[fold] for fold in folds]
        labels = find_classes(y)[1] if is_classifier(self) else np.zeros(len(y), np.intp)
        return batches_that_share(folds, labels, weights)

    def _search(
        self,
        training: Training,
        plan: Plan,
        grid: Grid,
        folds: list[Fold],
        rows: Rows,
        weights: Array | None,
    ) -> Results:
        """Tries the grid, and then what it grows by, round after round."""
        error_score = np.nan if plan.raises else self.error_score
        results = Results([], {}, len(folds), list(plan.scorers), error_score)
        batches = self._batches(plan, folds, rows.checked_y, weights)
        X = rows.X if has_callable(plan.scorers) else rows.checked_X
        candidates = grid.start()
        while candidates:
            results.candidates += candidates
            training.count_steps(len(results.candidates) * results.n_folds, "fit")
            results.trials |= run_tasks(training, plan, candidates, batches, X, rows.y, weights)
            if n_unfinished := np.count_nonzero(~results.is_finished()):
                training.complaint = (
                    f"stopped at max_time={self.max_time} s with {n_unfinished} of "
                    f"{len(results.candidates)} candidates unfinished, and kept the best of the "
                    "rest."
                )
                break
            scores = results.scores(self._deciding_metric(results.metrics()))
            candidates = grid.growth(results.candidates, scores.mean(1))
        return results

    def _deciding_metric(self, metrics: list[str]) -> str:
        if not isinstance(self.refit, str) or not self._is_multimetric(metrics):
            return metrics[0]
        if self.refit not in metrics:
            raise ValueError(f"refit={self.refit!r} is not among the metrics {metrics}.")
        return self.refit

    def _is_multimetric(self, metrics: list[str]) -> bool:
        return has_several(self.scoring) or metrics != [LONE_METRIC]

    def _keep_results(self, results: Results) -> None:
        for name in _OPTIONAL_ATTRIBUTES:
            self.__dict__.pop(name, None)
        self.cv_results_, self.n_splits_ = results.cv_results(), results.n_folds
        self.multimetric_ = self._is_multimetric(results.metrics())
        self.metric_ = self._deciding_metric(results.metrics())
        if self.multimetric_ and not self.refit:
            return
        if callable(self.refit):
            best = self.refit(self.cv_results_)
            if not isinstance(best, INTEGERS):
                raise TypeError(f"refit must return an integer, but gave {best!r}.")
            if not 0 <= best < len(results.candidates):
                raise IndexError(f"refit gave {best}, which is out of range for the candidates.")
        else:
            best = self.cv_results_[f"rank_test_{self.metric_}"].argmin()
            self.best_score_ = float(self.cv_results_[f"mean_test_{self.metric_}"][best])
        self.best_index_, self.best_params_ = int(best), self.cv_results_["params"][best]

    def _refit(self, training: Training, machine: Any, prepared: Prepared) -> None:
        started = time.perf_counter()
        machine.set_params(**self.best_params_)
        fit_once(machine, training, prepared.X, prepared.y, prepared.weights)
        self.best_estimator_ = with_machine(prepared.steps, machine)
        self.refit_time_, self.n_iter_ = time.perf_counter() - started, machine.n_iter_

    def _new_samples(self, X: Data) -> Data:
        """X as `best_estimator_` takes it."""
        check_is_fitted(self, "best_estimator_")
        if self._preprocessor() is not None or hasattr(self, "feature_names_in_"):
            return X
        steps, X = without_machine(self.best_estimator_)[0], self._samples(X)
        return dense(X) if steps and getattr(steps[0][1], "with_mean", False) else X

    def _apply(self, method: str, X: Data) -> Array:
        X = self._new_samples(X)
        return getattr(self.best_estimator_, method)(X)

    @available_if(refits)
    def predict(self, X: Data) -> Array:
        """The predictions of `best_estimator_`."""
        return self._apply("predict", X)

    def score(self, X: Data, y: Data, sample_weight: Data = None, **metadata: Any) -> float:
        """The score of `best_estimator_` by `scoring`; with several metrics, by `metric_`."""
        refits(self)
        check_is_fitted(self, "best_estimator_")
        scorers = self._scorers()
        metric = self.metric_ if self.metric_ in scorers else next(iter(scorers))
        scorer, estimator = scorers[metric], self.best_estimator_
        routed = self._route("score", {metric: scorer}, sample_weight, **metadata)
        if scorer.name is not None:
            steps, estimator = without_machine(estimator)
            X = transformed(steps, self._new_samples(X), routed.transform)
            y = checked_targets(self, y, count_rows(X))
        scores = scorer(metric, estimator, X, y, routed.scorers[metric])
        return float(scores[self.metric_ if self.metric_ in scores else next(iter(scores))])

    @property
    def scorer_(self) -> Any:
        """The scorer, or a dict of them. It is not stored, so that saved state stays plain."""
        check_is_fitted(self, "cv_results_")
        functions = {metric: scorer.function for metric, scorer in self._scorers().items()}
        return functions if has_several(self.scoring) else functions[LONE_METRIC]

    def get_metadata_routing(self) -> MetadataRouter:
        """Routes to the scorers, the splitter and the preprocessor, as GridSearchCV does."""
        return router_for(self, self._own_requests(), self._preprocessor(), self._scorers())

    def _own_requests(self) -> MetadataRequest:
        """From scikit-learn 1.10 on, the callbacks' mixin would wrap them in a router."""
        return BaseEstimator.get_metadata_routing(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.preprocessor, "__sklearn_tags__"):
            tags.input_tags.pairwise = get_tags(self.preprocessor).input_tags.pairwise
        return tags

    def _migrate(self, saved_format: int) -> None:
        self.refit, self.error_score = True, np.nan
        if not hasattr(self, "best_estimator_"):
            return
        self.multimetric_, self.metric_ = False, LONE_METRIC
        steps, machine = without_machine(self.best_estimator_)
        if "scaler" in dict(steps):
            dict(steps)["scaler"].set_output(transform="default")
        if self.preprocessor is None and hasattr(self, "feature_names_in_"):
            (steps[0][1] if steps else machine).feature_names_in_ = self.feature_names_in_
