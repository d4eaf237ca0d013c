"""The cases on real data: each set, raw and scaled, each class against the rest."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import StandardScaler

from bench.audit.cases import Case
from bench.datasets import REGRESSION, data_folder, load, load_raw

#: The rows taken from each set: as many as the judges get through in about a second.
ROWS = {
    "heart_scale": 270,
    "svmguide1": 3089,
    "a9a": 5000,
    "ijcnn1": 20_000,
    "w8a": 3000,
    "magic": 15_000,
    "letter": 16_000,
    "pendigits": 7000,
    "shuttle": 20_000,
    "covtype": 8000,
    "fashion": 500,
    "news": 300,
    "cal_housing": 16_000,
    "casp": 20_000,
}
_GAUSSIAN_ROWS = 2000
_CLASSIFIERS: list[tuple[str, dict[str, Any]]] = [
    ("LinearSVC", {"C": 1.0}),
    ("LinearSVC", {"C": 1.0, "loss": "hinge"}),
    ("SVC", {"C": 1.0, "kernel": "linear"}),
    ("SVC", {"C": 1.0, "kernel": "rbf"}),
    ("DeltaRuleClassifier", {}),
]
_REGRESSORS: list[tuple[str, dict[str, Any]]] = [
    ("LinearSVR", {"C": 1.0}),
    ("LinearSVR", {"C": 1.0, "loss": "squared_epsilon_insensitive"}),
    ("SVR", {"C": 1.0, "kernel": "linear"}),
    ("SVR", {"C": 1.0, "kernel": "rbf"}),
    ("NuSVR", {"C": 1.0, "kernel": "rbf"}),
    ("DeltaRuleRegressor", {}),
]


@lru_cache(maxsize=2)
def _table(name: str, scaling: str) -> tuple[np.ndarray, np.ndarray, str]:
    if name in ("heart_scale", "svmguide1"):
        X, y = load_svmlight_file(data_folder() / name)
        X = X.toarray() if scaling == "raw" else StandardScaler().fit_transform(X.toarray())
    else:
        X, y = (load_raw(name) if scaling == "raw" else load(name))[:2]
    rows = np.random.default_rng(0).permutation(len(y))[: ROWS[name]]
    X, y = X[rows], y[rows]
    if sparse.issparse(X):
        return X[:, np.unique(X.indices)].toarray(), y, "sparse"
    return X, y, "float64"


@cache
def real_keys() -> list[tuple[str, str, Any, int]]:
    """For each case: the set, its scaling, the positive class and the estimator's number."""
    keys = []
    for name in ROWS:
        classes = [None] if name in REGRESSION else np.unique(_table(name, "raw")[1]).tolist()
        n_models = len(_REGRESSORS if name in REGRESSION else _CLASSIFIERS)
        for scaling in ("raw", "scaled"):
            for positive in classes[1:] if len(classes) == 2 else classes:
                keys += [(name, scaling, positive, number) for number in range(n_models)]
    return keys


def real_estimator(key: tuple[str, str, Any, int]) -> tuple[str, dict[str, Any]]:
    return (_REGRESSORS if key[2] is None else _CLASSIFIERS)[key[3]]


def real_case(key: tuple[str, str, Any, int]) -> Case:
    name, scaling, positive, _ = key
    X, y, container = _table(name, scaling)
    estimator, params = real_estimator(key)
    words = [f"{scaling} {name}"]
    if positive is not None:
        y, words = 1 * (y == positive), [*words, f"class {positive}"]
    if params.get("kernel") == "rbf":
        # The rarest label's rows come first, so that some are among those kept.
        rows = np.argsort(np.arange(len(y)) - len(y) * (y == 1) * (y.sum() < 100))[:_GAUSSIAN_ROWS]
        X, y = X[rows], y[rows]
    return Case(estimator, params, X, y, None, words, container)
