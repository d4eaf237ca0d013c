"""Judges the delta rule by least squares, and the stochastic learners beside scikit-learn's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.audit.cases import Case
from bench.audit.checks import EPSILON, require_at_most, scores_of

#: A score may fall this far short of scikit-learn's, besides the noise between seeds.
_SCORE_ALLOWANCE = 0.03
_STANDARD_ERRORS = 3.5
#: Directions of the standardised columns that are weaker than this count as rounding.
_RANK_CUTOFF = 1e-9


def judge_delta_rule(case: Case, model: Any, peer: Any, has_warned: bool) -> None:
    weights, outputs = case.row_weights, scores_of(model, case.samples())
    targets = case.y[:, None]
    if not case.is_regression:
        targets = np.where(targets == model.classes_[-outputs.shape[1] :], 1.0, -1.0)
    root = np.sqrt(weights)[:, None]
    X = case.X - case.X[weights.argmax()]
    X = root * (X - np.average(X, 0, weights))
    spreads = np.linalg.norm(X, axis=0)
    X = X / np.where(spreads > 1e-13 * np.linalg.norm(root * case.X, axis=0), spreads, np.inf)
    centred = root * (targets - np.average(targets, 0, weights))
    least = np.square(centred - X @ np.linalg.lstsq(X, centred, _RANK_CUTOFF)[0]).sum(0)
    sizes = np.abs(case.X) @ np.abs(np.atleast_2d(model.coef_)).T + np.abs(targets)
    errors = (np.abs(targets - outputs) - 16 * EPSILON * sizes).clip(0)
    ours, constant = weights @ errors**2, np.square(centred).sum(0)
    if not has_warned and constant.all():
        excess = ((ours - least) / constant).max()
        require_at_most("the squared error beyond least squares'", excess, 1.1 * model.tol)


def judge_scores(ours: Callable[[int], float], theirs: Callable[[int], float]) -> None:
    """Both give the training score for a seed. Doubt after a few seeds is settled by more."""
    for n_seeds in (2, 20):
        scores = np.array([[score(seed) for seed in range(n_seeds)] for score in (ours, theirs)])
        scores = scores.clip(-1)  # beyond that, an R² is only a measure of the units
        shortfall = scores[1].mean() - scores[0].mean()
        if shortfall <= _SCORE_ALLOWANCE:
            return
    noise = _STANDARD_ERRORS * np.sqrt(scores.var(1, ddof=1).sum() / n_seeds)
    require_at_most(
        "the score's shortfall from scikit-learn's", shortfall, _SCORE_ALLOWANCE + noise
    )
