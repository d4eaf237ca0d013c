"""Fits scikit-learn's twin of a case, for its model and its time."""

from dataclasses import replace
from time import process_time
from typing import Any

import numpy as np
from sklearn import linear_model, neural_network, svm
from sklearn.metrics.pairwise import laplacian_kernel

from bench.audit.cases import KERNEL_MACHINES, SEARCHES, Case
from bench.audit.kernel_machines import Kernel, target_unit

#: LIBSVM may never end, so it first gets this many iterations for each row, and at most as many
#: as visit that many rows in all.
_ITERATIONS_PER_ROW, _MOST_VISITS = 20, 1_000_000


def twin(case: Case, model: Any) -> Any:
    """Unfitted, or None if scikit-learn has no such estimator."""
    name = case.estimator
    ours_only = ("max_time", "max_iter", "precision")
    params = {key: value for key, value in case.params.items() if key not in ours_only}
    if name.startswith("Linear") and name not in SEARCHES:
        # Crammer and Singer's solver ignores max_iter there, and may run for hours.
        is_endless = params.get("multi_class") == "crammer_singer"
        return None if is_endless else getattr(svm, name)(random_state=0, **params)
    if name in KERNEL_MACHINES and hasattr(svm, name):
        params["gamma"] = gamma = float(Kernel(case, model).gamma)
        if case.is_regression:  # or on small targets it would return a constant at once
            params["tol"] = 1e-3 * target_unit(case)
        if params["kernel"] == "laplacian":
            params["kernel"] = lambda X, Z: laplacian_kernel(X, Z, gamma)
        if params.get("class_weight") == "balanced":
            totals = np.bincount(case.y, case.weights)
            params["class_weight"] = dict(enumerate(totals.mean() / totals))
        max_iter = min(1000 + _ITERATIONS_PER_ROW * len(case.y), _MOST_VISITS // len(case.y))
        return getattr(svm, name)(max_iter=max_iter, **params)
    if name == "Perceptron" or name.startswith("SGD"):
        return getattr(linear_model, name)(**params)
    return getattr(neural_network, name)(**params) if name.startswith("MLP") else None


def with_our_rule(case: Case) -> Case:
    """scikit-learn's online learners slow their intercept in any sparse container. Ours do so only
    on wide rows that are mostly zeros, so other rows are given to the twin dense."""
    is_wide_and_sparse = case.X.shape[1] >= 100 and np.mean(case.X != 0) < 0.2
    if case.container != "sparse" or is_wide_and_sparse or case.estimator.startswith("MLP"):
        return case
    return replace(case, container="float64")


def fit(case: Case, peer: Any, enough_seconds: float = 0) -> tuple[Any, float]:
    """The fitted twin, or None if it fails, and its time. LIBSVM gets at least `enough_seconds`."""
    # Its kernel machines number their support vectors wrongly around rows of weight zero.
    rows = np.flatnonzero(case.row_weights)
    X, weights = case.samples()[rows], None if case.weights is None else case.weights[rows]
    while True:
        started = process_time()
        try:
            peer.fit(X, case.y[rows], sample_weight=weights)
        except ValueError:
            return None, np.inf
        seconds = process_time() - started
        if not getattr(peer, "fit_status_", 0) or seconds >= enough_seconds:
            break
        peer.max_iter = min(4 * peer.max_iter, 2**31 - 1)
    if hasattr(peer, "support_"):
        peer.support_ = rows[peer.support_]
    return peer, seconds
