"""Divides a search into tasks."""

import warnings
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone

from fastml._training import Training
from fastml._typing import Array, Data
from fastml.svm._dispatch import dispatch, runs_in_process
from fastml.svm._search.folds import Fold
from fastml.svm._search.grid import Candidate
from fastml.svm._search.trials import Plan, Trials, run_trials


def run_tasks(
    training: Training,
    plan: Plan,
    candidates: list[Candidate],
    batches: list[list[Fold]],
    X: Data,
    y: Data,
    weights: Array | None,
) -> Trials:
    """Tries the candidates on every fold, with a task for each gamma and batch of folds."""
    # A large gamma takes longest: it goes first to even out the end, but last if time may run out.
    gammas: list[Any] = list({candidate.gamma for candidate in candidates})
    paths = [
        [candidate for candidate in dict.fromkeys(candidates) if candidate.gamma == gamma]
        for gamma in sorted(gammas, reverse=training.deadline == np.inf)
    ]
    if not runs_in_process():
        plan = plan._replace(machine=clone(plan.machine).set_params(n_jobs=1))
    tasks = [(plan, path, folds, X, y, weights) for path, folds in product(paths, batches)]
    trials: Trials = {}

    def receive(number: int, result: tuple[Trials, str | None]) -> None:
        (finished, complaint), gamma = result, tasks[number][1][0].gamma
        trials.update(finished)
        training.report(len(finished))
        if complaint:
            where = "" if gamma is None else f" at gamma={gamma:g}"
            training.complain(f"had a fit{where} that {complaint}")

    # scikit-learn's steps swap the filters in and out, and on threads can leave the wrong ones.
    with warnings.catch_warnings():
        dispatch(training, run_trials, len(tasks), tasks.__getitem__, receive)
    return trials
