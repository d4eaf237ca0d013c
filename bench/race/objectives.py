"""Recomputes a fitted model's objective in float64, the same way for every library."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from bench.race.rows import Row

BLOCK_ROWS = 2000


def _dense(array: Any) -> np.ndarray:
    return np.asarray(array.toarray() if sparse.issparse(array) else array, dtype=np.float64)


def _squared_norm(row: Row, X: Any, support: np.ndarray, coef: np.ndarray) -> float:
    """coef' K coef over the rows `support` of X."""
    support, coef = support[coef != 0], coef[coef != 0]
    kernel = row.params.get("kernel", "rbf")
    if kernel == "precomputed":
        return coef @ X[np.ix_(support, support)] @ coef
    # Standardised columns make gamma="scale" equal to the default, 1 / n_features.
    params = {"coef0": 0, **row.params}
    vectors = X[support].astype(np.float64)
    blocks = (slice(start, start + BLOCK_ROWS) for start in range(0, len(coef), BLOCK_ROWS))
    return sum(
        coef[block]
        @ pairwise_kernels(vectors[block], vectors, kernel, filter_params=True, **params)
        @ coef
        for block in blocks
    )


def _kernel_dual(row: Row, model: Any, X: Any, y: np.ndarray) -> float:
    support, coef = np.asarray(model.support_, dtype=int), _dense(model.dual_coef_)
    if row.estimator != "SVC":
        value = _squared_norm(row, X, support, coef[0]) / 2
        if row.estimator == "OneClassSVM":
            return value
        return value - y[support] @ coef[0] + getattr(model, "epsilon", 0) * np.abs(coef).sum()
    labels = np.searchsorted(model.classes_, y[support])
    value = -np.abs(coef).sum()
    for i, j in combinations(range(len(model.classes_)), 2):
        pair = np.where(labels == i, coef[j - 1], 0) + np.where(labels == j, coef[i], 0)
        value += _squared_norm(row, X, support, pair) / 2
    return value


def _linear_primal(row: Row, model: Any, X: Any, y: np.ndarray) -> float:
    coef = np.atleast_2d(_dense(model.coef_))
    scores = X @ coef.T + model.intercept_
    penalty = np.abs(coef).sum() if row.params.get("penalty") == "l1" else np.sum(coef**2) / 2
    if row.estimator == "LinearSVR":
        slack = np.abs(scores[:, 0] - y)
    else:
        is_own = y[:, None] == model.classes_[-len(coef) :]
        margins = np.where(is_own, scores, -scores)
        if row.estimator == "HardMarginSVC":
            return penalty / margins.min() ** 2  # rescaled so that every constraint holds
        if row.params.get("multi_class") == "crammer_singer":
            return penalty + np.sum((scores + ~is_own).max(1) - scores[is_own])
        slack = np.maximum(0, 1 - margins)
    return penalty + np.sum(slack**2 if model.loss.startswith("squared") else slack)


def objective(row: Row, model: Any, X: Any, y: np.ndarray) -> float | None:
    """Lower is better; None where fits do not minimise one comparable quantity."""
    if row.estimator in ("SVC", "SVR", "NuSVR", "OneClassSVM"):
        return float(_kernel_dual(row, model, X, y))
    if row.estimator in ("LinearSVC", "LinearSVR", "HardMarginSVC"):
        return float(_linear_primal(row, model, X, y))
    return None
