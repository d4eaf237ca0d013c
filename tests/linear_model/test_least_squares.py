"""The delta rule with learning_rate="auto" ends at the least-squares fit, or says why not."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastml import DeltaRuleClassifier, DeltaRuleRegressor
from fastml.linear_model import _least_squares
from tests.support import D, regression_targets, samples


def excess(outputs, X, y, weights=None, fit_intercept=True):
    """The squared error beyond that of NumPy's least squares, as a share of the targets' own."""
    weights = np.ones(len(y)) if weights is None else weights
    roots, size = np.sqrt(weights)[:, None], np.abs(y).max()
    X, y = X.astype(np.float64), y.reshape(len(y), -1) / size
    errors = roots * (y - outputs.reshape(y.shape) / size)
    if fit_intercept:
        X = X - X[weights.argmax()]
        X, y = X - np.average(X, 0, weights), y - np.average(y, 0, weights)
    X, y = roots * X, roots * y
    X /= np.where(X.any(0), np.linalg.norm(X, axis=0), 1)
    least = np.square(y - X @ np.linalg.lstsq(X, y)[0]).sum(0)
    return ((np.square(errors).sum(0) - least) / np.square(y).sum(0)).max()


def problem(kind, n_rows, n_columns):
    rng = np.random.default_rng(n_rows)
    X = samples(n_rows, n_columns)
    y, weights = regression_targets(X), None
    if kind == "badly conditioned":
        X = X * np.logspace(0, -8, n_columns) @ np.linalg.qr(samples(n_columns, n_columns, 1))[0]
    elif kind == "nearly collinear":
        X[:, 1] = X[:, 0] + 1e-10 * X[:, 1]
    elif kind == "offset":
        X = (X + 1e8) * np.logspace(-6, 6, n_columns)
    elif kind == "offset float32":
        X = (X + 1e6).astype(np.float32)
    elif kind == "duplicate and constant":
        X[:, 1], X[:, 2], X[:, 3] = 3.1 * X[:, 0], 0.3, 0
    elif kind == "one-hot":
        X = np.eye(n_columns)[np.arange(n_rows) // 2 % n_columns] + (n_rows == 2) * X
    elif kind == "equal rows":
        X[1::3] = X[0]
        X[-1] += 1
    elif kind == "uneven weights":
        weights = np.exp(4 * rng.normal(size=n_rows)) * (np.arange(n_rows) % 5 < 4)
    elif kind == "outputs of any size":
        y = np.column_stack([1e12 * y, regression_targets(X, 1) + 1e6])
    elif kind == "tiny targets":
        y *= 1e-200
    return X, y, weights


@pytest.mark.parametrize("batch_size", [1, 5, None])
def test_a_parabola_far_from_the_origin(batch_size):
    x = np.arange(100.0, 121)
    X, y = np.column_stack([x, x**2]), (x - 110) ** 2
    assert DeltaRuleRegressor(batch_size=batch_size).fit(X, y).score(X, y) > 1 - 1e-9
    scores = DeltaRuleClassifier(batch_size=batch_size).fit(X, y > 30).decision_function(X)
    assert excess(scores, X, np.where(y > 30, 1.0, -1)) < 1e-9


@pytest.mark.parametrize(
    "kind",
    [
        "badly conditioned",
        "nearly collinear",
        "offset",
        "offset float32",
        "duplicate and constant",
        "one-hot",
        "equal rows",
        "uneven weights",
        "outputs of any size",
        "tiny targets",
    ],
)
@pytest.mark.parametrize("shape", [(2, 4), (30, 8), (12, 40), (400, 150), (5000, 5)])
@pytest.mark.parametrize(
    ("batch_size", "container", "fit_intercept"),
    [(1, np.asarray, True), (7, sparse.csr_array, True), (None, np.asarray, False)],
)
@pytest.mark.slow
def test_ends_within_tol(kind, shape, batch_size, container, fit_intercept):
    X, y, weights = problem(kind, *shape)
    model = DeltaRuleRegressor(batch_size=batch_size, fit_intercept=fit_intercept)
    model.fit(container(X), y, sample_weight=weights)
    assert excess(model.predict(X), X, y, weights, fit_intercept) < model.tol


@pytest.mark.parametrize("shape", [(300, 60), (60, 300), (150, 160)])
@pytest.mark.parametrize("kind", ["equal rows", "one-hot", "duplicate and constant"])
def test_conjugate_gradients_alone_prove_their_bound(shape, kind, monkeypatch):
    monkeypatch.setattr(_least_squares.LeastSquares, "_count_conjugate_epochs", lambda _, n: n)
    X, y, _ = problem(kind, *shape)
    model = DeltaRuleRegressor().fit(sparse.csr_array(X), y)
    assert excess(model.predict(X), X, y) < model.tol


@pytest.mark.parametrize("batch_size", [1, None])
def test_a_warm_start_on_changed_data(batch_size):
    X, y, _ = problem("duplicate and constant", 100, 6)
    model = DeltaRuleRegressor(batch_size=batch_size, warm_start=True)
    model.fit(1e-9 * samples(100, 6, 1), 1e9 * y).fit(X + 1e4, y)
    assert excess(model.predict(X + 1e4), X, y) < model.tol


def test_equal_columns_share_their_weight_and_a_rounded_constant_gets_none():
    X = np.column_stack([D[:, 0], D[:, 0], np.where(D[:, 1] > 0, 0.3, 0.1 + 0.2)])
    y = 2 * D[:, 0] + 0.1 * D[:, 1]
    slope = np.polyfit(D[:, 0], y, 1)[0]
    assert DeltaRuleRegressor().fit(X, y).coef_ == pytest.approx([slope / 2, slope / 2, 0])


def test_a_model_that_float64_cannot_hold_is_not_called_converged():
    with pytest.warns(ConvergenceWarning, match="float64 rounds"):
        DeltaRuleRegressor(tol=1e-8).fit(D + 1e14, D @ [1.1, 2.3, 3.7])


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
def test_a_fit_cut_short_warns_and_is_no_worse_than_a_constant(limit):
    X, y, _ = problem("offset", 30_000, 5)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = DeltaRuleRegressor(**limit).fit(X, y + 1e6)
    assert model.score(X, y + 1e6) > -1e-9
    assert len(model.loss_curve_) == model.n_iter_


def test_conjugate_gradients_do_not_keep_a_fit_to_rounding(monkeypatch):
    monkeypatch.setattr(_least_squares.LeastSquares, "_count_conjugate_epochs", lambda *_: 500)
    X, y = D @ samples(3, 8, 1), regression_targets(D)
    model = DeltaRuleRegressor().fit(X + 1e6, y)
    assert abs(excess(model.predict(X + 1e6), D, y)) < model.tol
