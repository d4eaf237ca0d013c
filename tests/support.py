"""Data, oracles and shorthands that several test modules use."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from packaging.version import Version
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier

D = np.random.RandomState(0).normal(size=(60, 3))
Y = D[:, 0] + 0.5 * np.random.RandomState(1).normal(size=60) > 0
T = np.array([[0.0], [1], [5], [6], [10], [11]])
T_LABELS = np.array([0, 0, 1, 1, 2, 2])
W = np.arange(60) % 3


def needs_sklearn(version, reason):
    """Skips a test whose oracle in scikit-learn is younger than the least version that we take."""
    is_older = Version(sklearn.__version__) < Version(version)
    return pytest.mark.skipif(is_older, reason=f"scikit-learn {version} {reason}")


def samples(n_rows, n_columns, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)


def classification(n_rows, n_columns, n_classes=2, seed=0, density=1.0, noise=0.3):
    """Noisy linear classes of equal size."""
    X = samples(n_rows, n_columns, seed, density)
    ranks = np.argsort(np.argsort(regression_targets(X, seed, noise)))
    return X, ranks * n_classes // n_rows


def regression_targets(X, seed=0, noise=0.3):
    rng = np.random.default_rng(seed + 1000)
    signal = X @ rng.normal(size=X.shape[1])
    return signal / (signal.std() or 1) + noise * rng.normal(size=len(X))


def problem_for(model, n_rows=60, n_columns=4, n_classes=2, seed=0, density=1.0):
    """Data that the model can fit, whatever its kind."""
    if not is_classifier(model):
        X = samples(n_rows, n_columns, seed, density)
        return X, regression_targets(X, seed)
    X, y = classification(n_rows, n_columns, n_classes, seed, density)
    if type(model).__name__ == "HardMarginSVC":
        X[:, 0] = y + np.clip(X[:, 0], -2, 2) / 10
    return X, y


def scores(model, X):
    """The finest output that the model has."""
    for method in ("decision_function", "predict_proba", "predict"):
        if hasattr(model, method):
            return getattr(model, method)(X)


def assert_same_model(first, second, X, X_for_second=None, atol=1e-3):
    assert_allclose(
        scores(first, X), scores(second, X if X_for_second is None else X_for_second), atol=atol
    )


def gram(X, Z, kernel="rbf", gamma=1.0, coef0=0.0, degree=3):
    X, Z = np.asarray(X, np.float64), np.asarray(Z, np.float64)
    return {
        "rbf": lambda: np.exp(-gamma * cdist(X, Z, "sqeuclidean")),
        "laplacian": lambda: np.exp(-gamma * cdist(X, Z, "cityblock")),
        "linear": lambda: X @ Z.T,
        "poly": lambda: (gamma * X @ Z.T + coef0) ** degree,
        "sigmoid": lambda: np.tanh(gamma * X @ Z.T + coef0),
    }[kernel]()


def run_python(code, env=None):
    """The output of a fresh interpreter, which must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
