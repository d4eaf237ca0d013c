"""One task of a search: fits and scores some Cs, for one gamma and a batch of folds."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from traceback import format_exc
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing  # public, despite its name

from fastml._budget import Allowance
from fastml._labels import check_labels
from fastml._lazy import lazy
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import FLOATS, check_targets
from fastml.svm._search.folds import Fold, count_rows, rows_at
from fastml.svm._search.grid import Candidate
from fastml.svm._search.path import Path, fit_once
from fastml.svm._search.scaling import standardised
from fastml.svm._search.scoring import Scorer, as_number
from fastml.svm._search.steps import Preparation, Prepared, Steps, transformed, with_machine


class Plan(NamedTuple):
    """What all the tasks of a search share, the data apart."""

    machine: Any  # unfitted: a kernel machine or a linear one
    preparation: Preparation
    is_pairwise: bool  # X has a column for each of its rows
    scorers: dict[str, Scorer]
    raises: bool  # a failure ends the search
    allowance: Allowance

    def calibrates(self) -> bool:
        return getattr(self.machine, "probability", False)

    def rows_of(self, X: Data, rows: Array, fold: Fold) -> Data:
        X = rows_at(X, rows)
        return _safe_indexing(X, fold.train, axis=1) if self.is_pairwise else X


@dataclass
class Trial:
    """One candidate on one fold. A metric whose scorer failed is not among the scores."""

    fit_seconds: float
    score_seconds: float = 0.0
    scores: dict[str, float] = field(default_factory=dict)
    fit_error: str | None = None
    score_errors: list[str] = field(default_factory=list)


#: By candidate and number of the fold. Those that time did not allow are missing.
Trials = dict[tuple[Candidate, int], Trial]


def checked_targets(machine: Any, y: Data, n_rows: Any) -> Array:
    if is_classifier(machine):
        return check_labels(y, n_rows)
    return check_targets(y, n_rows, multi_output=False)


class _Fitter:
    """Fits the steps once, and then a machine for each C and fold."""

    def __init__(
        self,
        plan: Plan,
        training: Training,
        folds: list[Fold],
        X: Data,
        y: Data,
        weights: Array | None,
    ) -> None:
        self.training = training
        self.machine: Any = training.estimator
        if len(folds) > 1:  # they share all the rows, and each weighs its own
            self.rows = Prepared([], X, y, weights)
            fold_weights: list[Any] = [fold.training_weights(weights, len(y)) for fold in folds]
        else:
            (fold,) = folds
            self.rows = plan.preparation.fit(
                plan.rows_of(X, fold.train, fold),
                rows_at(y, fold.train),
                None if weights is None else weights[fold.train],
                fold.fit,
                training.n_threads,
            )
            fold_weights = [self.rows.weights]
        self.fit: Callable[[float], list[Any]] = self._fit_afresh
        if not plan.calibrates() and training.has_time():
            _, X, y, weights = self.rows
            y = checked_targets(self.machine, y, count_rows(X))
            self.fit = Path(training, self.machine, X, y, weights, fold_weights).fit

    def _fit_afresh(self, C: float) -> list[Any]:
        """Calibration costs several fits, beside which a warm start would save little."""
        machine = clone(self.machine).set_params(C=C)
        if self.training.has_time():
            _, X, y, weights = self.rows
            fit_once(machine, self.training, X, y, weights, wants_unfinished=False)
        return [machine] if self.training.has_time() else []


class _Examiner:
    """Scores machines on the rows that a fold holds out."""

    def __init__(self, plan: Plan, fold: Fold, steps: Steps, X: Data, y: Data) -> None:
        self.plan, self.fold, self.steps = plan, fold, steps
        self.X, self.y = plan.rows_of(X, fold.test, fold), rows_at(y, fold.test)

    @lazy
    def _transformed(self) -> Data:
        is_plain = type(self.X) is np.ndarray and self.X.dtype in FLOATS
        if is_plain and self.plan.preparation.preprocessor is None and self.steps:
            return standardised(self.X, dict(self.steps)["scaler"])
        return transformed(self.steps, self.X, self.fold.transform)

    def _scores(self, metric: str, scorer: Scorer, machine: Any) -> dict[str, Any]:
        metadata = self.fold.scorers[metric]
        if scorer.name is None:
            return scorer(metric, with_machine(self.steps, machine), self.X, self.y, metadata)
        if scorer.name == "accuracy" and all(value is None for value in metadata.values()):
            # scikit-learn's checks of the labels would hold the GIL for longer than a small fit.
            is_right = machine.predict(self._transformed) == np.asarray(self.y)
            return {metric: np.count_nonzero(is_right) / len(is_right)}
        return scorer(metric, machine, self._transformed, self.y, metadata)

    def examine(self, machine: Any, fit_seconds: float) -> Trial:
        started, trial = time.perf_counter(), Trial(fit_seconds)
        scores: dict[str, Any] = {}
        for metric, scorer in self.plan.scorers.items():
            try:
                scores |= self._scores(metric, scorer, machine)
            except Exception:
                if self.plan.raises:
                    raise
                trial.score_errors.append(format_exc())
        trial.scores = {metric: as_number(score, metric) for metric, score in scores.items()}
        trial.score_seconds = time.perf_counter() - started
        return trial


def run_trials(
    plan: Plan,
    candidates: list[Candidate],
    folds: list[Fold],
    X: Data,
    y: Data,
    weights: Array | None,
) -> tuple[Trials, str | None]:
    """The trials of candidates with one gamma, and the solver's complaint if it has one."""
    training = Training(copy(plan.machine))
    training.estimator.__dict__.update(candidates[0].parameters())
    training.keep_within(plan.allowance)
    trials: Trials = {}
    fitter: _Fitter | None = None
    examiners: list[_Examiner] = []
    for candidate in sorted(candidates, key=lambda candidate: candidate.C):
        if not training.has_time():
            break
        started, error = time.perf_counter(), None
        try:
            fitter = fitter or _Fitter(plan, training, folds, X, y, weights)
            machines = fitter.fit(candidate.C)
        except Exception:
            if plan.raises:
                raise
            error = format_exc()
        seconds = (time.perf_counter() - started) / len(folds)
        if error or fitter is None:
            trials |= {(candidate, fold.number): Trial(seconds, fit_error=error) for fold in folds}
            continue
        examiners = examiners or [_Examiner(plan, fold, fitter.rows.steps, X, y) for fold in folds]
        for examiner, machine in zip(examiners, machines):
            if training.has_time():
                trials[candidate, examiner.fold.number] = examiner.examine(machine, seconds)
    return trials, training.complaint
