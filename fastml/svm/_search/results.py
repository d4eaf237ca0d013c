"""Tabulates the trials of a search as GridSearchCV does, and reports those that failed."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from fastml._typing import Array
from fastml.svm._search.grid import Candidate
from fastml.svm._search.scoring import LONE_METRIC
from fastml.svm._search.trials import Trial, Trials


@dataclass
class Results:
    candidates: list[Candidate]
    trials: Trials
    n_folds: int
    #: The names of the scorers.
    declared: list[str]
    error_score: float

    def metrics(self) -> list[str]:
        """A lone callable that returns a dict names its own."""
        if self.declared != [LONE_METRIC]:
            return self.declared
        trials = (self.trials.get((c, f)) for c in self.candidates for f in range(self.n_folds))
        names = dict.fromkeys(name for trial in trials if trial for name in trial.scores)
        return list(names) or self.declared

    def _table(self, figure: Callable[[Trial], float]) -> Array:
        """Of shape (n_candidates, n_folds), with NaN for the trials that did not finish."""
        rows = ([self.trials.get((c, f)) for f in range(self.n_folds)] for c in self.candidates)
        return np.array([[figure(trial) if trial else np.nan for trial in row] for row in rows])

    def scores(self, metric: str) -> Array:
        return self._table(lambda trial: trial.scores.get(metric, self.error_score))

    def is_finished(self) -> Array:
        return (self._table(lambda _: 1) == 1).all(1)

    def cv_results(self) -> dict[str, Any]:
        parameters = [candidate.parameters() for candidate in self.candidates]
        results: dict[str, Any] = _summary("fit_time", self._table(lambda t: t.fit_seconds))
        results |= _summary("score_time", self._table(lambda t: t.score_seconds))
        for name in parameters[0]:
            results[f"param_{name}"] = np.array([each[name] for each in parameters])
        results["params"] = parameters
        for metric in self.metrics():
            scores = self.scores(metric)
            for fold in range(self.n_folds):
                results[f"split{fold}_test_{metric}"] = scores[:, fold].copy()
            results |= _summary(f"test_{metric}", scores)
            means = results[f"mean_test_{metric}"]
            losses = np.where(np.isnan(means), np.inf, -means)
            results[f"rank_test_{metric}"] = rankdata(losses, "min").astype(np.int32)
        return results

    def report_failures(self) -> None:
        """Raises if every fit failed, and otherwise warns of each kind of failure."""
        trials = self.trials.values()
        fit_errors = [trial.fit_error for trial in trials if trial.fit_error]
        score_errors = [error for trial in trials for error in trial.score_errors]
        if fit_errors and len(fit_errors) == len(trials):
            raise ValueError(f"All the {len(trials)} fits failed.{_details(fit_errors)}")
        outcome = f"They score {self.error_score}; error_score='raise' would stop at the first."
        if fit_errors:
            count = f"{len(fit_errors)} fits failed out of a total of {len(trials)}."
            _warn(f"{count} {outcome}{_details(fit_errors)}", FitFailedWarning)
        if score_errors:
            _warn(f"Scoring failed {len(score_errors)} times. {outcome}{_details(score_errors)}")
        for metric in self.metrics():
            is_finite = np.isfinite(self.scores(metric)[self.is_finished()]).all(1)
            if not is_finite.all():
                _warn(
                    f"One or more of the test scores are non-finite: mean_test_{metric} for "
                    f"{np.count_nonzero(~is_finite)} of {len(self.candidates)} candidates. If "
                    "all are NaN, the first candidate is kept."
                )


def _summary(name: str, table: Array) -> dict[str, Any]:
    with np.errstate(invalid="ignore"):  # a score may be infinite
        return {f"mean_{name}": table.mean(1), f"std_{name}": table.std(1)}


def _details(errors: list[str]) -> str:
    return "".join(f"\n\n{count} of them:\n{error}" for error, count in Counter(errors).items())


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=5)  # the caller of `fit`
