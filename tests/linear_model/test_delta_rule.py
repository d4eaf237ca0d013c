import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from fastml import DeltaRuleClassifier, DeltaRuleRegressor
from tests.support import D, W, Y, classification, regression_targets, samples

LINE = np.arange(10.0, 201, 10)[:, None]


def awkward_problem(n_rows=3000):
    """Correlated, heavy-tailed columns of very different scales and offsets."""
    Z = samples(n_rows, 5)
    Z[:, 1] += 5 * Z[:, 0]
    Z[:, 2] **= 3
    return Z * [1e-4, 1, 1e3, 1e6, 1] + [0, 1e7, 5, 0, -3], 1e5 * regression_targets(Z) + 1e9


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@given(st.integers(1, 20), st.integers(1, 5), st.sampled_from([1, 2, 7, None]), st.booleans())
def test_a_float_rate_is_the_textbook_rule(
    container, n_columns, n_outputs, batch_size, fit_intercept
):
    X, y, weights = samples(25, n_columns, 0, 0.7), samples(25, n_outputs, 1), np.linspace(0, 1, 25)
    model = DeltaRuleRegressor(
        learning_rate=0.01,
        batch_size=batch_size,
        shuffle=False,
        tol=None,
        max_iter=3,
        fit_intercept=fit_intercept,
        record_path=True,
    )
    model.fit(container(X), y, sample_weight=weights)
    X1 = np.column_stack([X, np.full(25, fit_intercept)])
    w = np.zeros((n_columns + 1, n_outputs))
    size = batch_size or 25
    for epoch in range(3):
        for rows in (slice(start, start + size) for start in range(0, 25, size)):
            w += 0.01 * X1[rows].T @ (weights[rows, None] * (y[rows] - X1[rows] @ w))
        assert_allclose(model.coef_path_[epoch + 1], w[:-1].T, atol=1e-13)
        assert_allclose(model.intercept_path_[epoch + 1], w[-1], atol=1e-13)
        assert model.loss_curve_[epoch] == pytest.approx((weights @ (y - X1 @ w) ** 2).sum())


@pytest.mark.parametrize("batch_size", [None, 1, 4])
@pytest.mark.parametrize("offset", [0, 100])
def test_auto_finds_a_line_on_unscaled_data(batch_size, offset):
    model = DeltaRuleRegressor(batch_size=batch_size).fit(LINE, 2 * LINE[:, 0] + offset)
    assert model.coef_[0] == pytest.approx(2, abs=0.01)
    assert model.intercept_[0] == pytest.approx(offset, abs=1)


@pytest.mark.parametrize("batch_size", [None, 1, 16])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_auto_reaches_least_squares(batch_size, container):
    X, y = awkward_problem()
    standardised = (X - X.mean(0)) / X.std(0)
    best = LinearRegression().fit(standardised, y).score(standardised, y)
    model = DeltaRuleRegressor(batch_size=batch_size).fit(container(X), y)
    assert model.score(X, y) == pytest.approx(best, abs=1e-3)
    assert min(model.loss_curve_) == pytest.approx(np.square(y - model.predict(X)).sum(), rel=1e-6)


@pytest.mark.parametrize("batch_size", [None, 1, 16])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_auto_gives_the_same_for_sparse_and_dense(batch_size, fit_intercept):
    X = np.abs(samples(400, 12, density=0.2))
    y = np.column_stack([regression_targets(X), regression_targets(X, 1)])
    model = DeltaRuleRegressor(
        batch_size=batch_size, fit_intercept=fit_intercept, tol=None, max_iter=4
    )
    assert_allclose(
        model.fit(sparse.csr_array(X), y).predict(X), model.fit(X, y).predict(X), atol=1e-9
    )


@pytest.mark.parametrize("size", [1, 100])
def test_auto_partial_fit_learns_from_a_stream(size):
    X, y = awkward_problem()
    model = DeltaRuleRegressor()
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    assert model.score(X, y) > DeltaRuleRegressor().fit(X, y).score(X, y) - 0.02


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("rate", [1.0, 2e-4])
def test_divergence_names_the_learning_rate(batch_size, rate):
    with pytest.raises(ValueError, match="learning_rate"):
        DeltaRuleRegressor(
            learning_rate=rate * (1 if batch_size is None else 5), batch_size=batch_size
        ).fit(LINE, 2 * LINE[:, 0])


def test_huge_rows_of_no_weight_change_nothing():
    X = samples(40, 3)
    y, weights = regression_targets(X), np.r_[np.zeros(8), np.ones(32)]
    model = DeltaRuleRegressor(learning_rate=0.01, shuffle=False, tol=None, max_iter=2)
    expected = model.fit(X[8:], y[8:]).coef_
    X[:8] *= 1e200
    assert_allclose(model.fit(X, y, sample_weight=weights).coef_, expected)


def test_slow_divergence_is_not_called_convergence():
    critical = 2 / np.linalg.eigvalsh(D.T @ D).max()
    model = DeltaRuleRegressor(
        learning_rate=1.0005 * critical, batch_size=None, fit_intercept=False
    )
    with pytest.raises(ValueError, match="learning_rate"):
        model.fit(D, D.sum(1))


def test_full_batch_weights_equal_repeated_rows():
    model = DeltaRuleClassifier(batch_size=None, class_weight="balanced")
    weighted = model.fit(D, Y, sample_weight=W).decision_function(D)
    assert_allclose(
        weighted, model.fit(D.repeat(W, 0), Y.repeat(W)).decision_function(D), atol=1e-9
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_is_least_squares_on_signs(n_classes):
    X, y = classification(500, 4, n_classes, noise=1)
    signs = np.where(y[:, None] == np.arange(n_classes), 1, -1)
    expected = LinearRegression().fit(X, signs[:, 1] if n_classes == 2 else signs).predict(X)
    assert_allclose(DeltaRuleClassifier().fit(X, y).decision_function(X), expected, atol=0.02)


@pytest.mark.parametrize("learning_rate", ["auto", 0.01])
def test_starts_from_coef_init_and_from_the_last_fit(learning_rate):
    y = D @ [1, 2, 3] + 4
    model = DeltaRuleRegressor(learning_rate=learning_rate, max_iter=1, tol=None, warm_start=True)
    assert model.fit(D, y, coef_init=[1, 2, 3], intercept_init=4).loss_curve_[0] < 1e-20
    assert model.fit(D, y).loss_curve_[1] < 1e-20


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_fixed_rate_that_stalls_far_from_least_squares_warns(batch_size):
    X = D * [1, 1, 1e-3]
    model = DeltaRuleRegressor(learning_rate=0.005, batch_size=batch_size)
    model.fit(X, D[:, 0] + 0.1 * Y)
    with pytest.warns(ConvergenceWarning, match="short of the least-squares fit"):
        model.fit(X, D[:, 0] + D[:, 2])


@pytest.mark.parametrize("learning_rate", ["auto", 0.01])
def test_a_given_patience_is_obeyed(learning_rate):
    """So loose a tol makes the first epoch the last with progress."""
    for patience in (1, 2, 5, 30):
        model = DeltaRuleRegressor(learning_rate=learning_rate, n_iter_no_change=patience, tol=9)
        assert model.fit(D, Y).n_iter_ == 1 + patience + (learning_rate == "auto")


@pytest.mark.parametrize("learning_rate", ["auto", 0.002])
@pytest.mark.parametrize("batch_size", [None, 1, 8])
@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_histories_keep_step_and_end_at_the_model(learning_rate, batch_size, tol, container):
    X, y = container(D), np.column_stack([regression_targets(D), 50 * regression_targets(D, 1)])
    model = DeltaRuleRegressor(
        learning_rate=learning_rate,
        batch_size=batch_size,
        tol=tol,
        max_iter=100,
        warm_start=True,
        record_path=True,
    )
    n_epochs = 0
    for train in (model.partial_fit, model.fit, model.fit, model.partial_fit, model.partial_fit):
        n_epochs += train(X, y, sample_weight=W).n_iter_
        outputs = D @ model.coef_path_.swapaxes(1, 2) + model.intercept_path_[:, None]
        assert len(model.loss_curve_) == n_epochs == (model.t_ - 1) / len(D)
        assert_allclose(model.loss_curve_, np.square(y - outputs[1:]).sum(2) @ W)
        assert_allclose(outputs[-1], model.predict(X), atol=1e-10)


def changing_stream(change, n_rows=20_000):
    rng = np.random.default_rng(0)
    X, first, half = rng.normal(size=(n_rows, 4)), n_rows // 100, n_rows // 2
    if change == "constant up to rounding":
        X[:first, 0] = rng.choice([0.3, 0.1 + 0.2], first)
    elif change == "constant up to float32":
        X[:first, 0] = 0.3 + 3e-8 * rng.integers(2, size=first)
    elif change == "appears late":
        X[: n_rows * 4 // 5, 0] = 0
    elif change == "jumps in scale":
        X[:half, :2] *= 1e-7
    elif change == "grows steadily":
        X[:, 0] *= np.logspace(-12, 0, n_rows)
    return X, X @ [1, 2, -1, 1] + 0.3 * rng.normal(size=n_rows)


@pytest.mark.parametrize(
    "change",
    [
        "constant up to rounding",
        "constant up to float32",
        "appears late",
        "jumps in scale",
        "grows steadily",
    ],
)
@pytest.mark.parametrize(
    ("n_rows", "size", "container", "unit"),
    [(20_000, 100, np.asarray, 1), (8000, 50, sparse.csr_array, 1e-20), (2000, 1, np.asarray, 1e9)],
)
@pytest.mark.slow
def test_a_stream_whose_columns_change_ends_near_least_squares(
    change, n_rows, size, container, unit
):
    X, y = changing_stream(change, n_rows)
    model = DeltaRuleRegressor()
    for start in range(0, n_rows, size):
        model.partial_fit(container(X[start : start + size]), unit * y[start : start + size])
    assert model.score(X, unit * y) > LinearRegression().fit(X, y).score(X, y) - 0.01


def test_unshuffled_batches_of_like_rows_do_not_overshoot():
    X = samples(1500, 6)
    X[:64, 0] = 1e6
    y = X @ [1e-5, 1, 1, 1, 1, 1]
    assert DeltaRuleRegressor(batch_size=64, shuffle=False).partial_fit(X, y).score(X, y) > 0


def test_the_path_can_keep_every_batch():
    X, y = np.arange(1.0, 8)[:, None], np.ones(7)
    model = DeltaRuleRegressor(record_path="updates", batch_size=3, shuffle=False)
    with pytest.raises(ValueError, match="needs a number"):
        model.partial_fit(X, y)
    model.set_params(learning_rate=0.001).partial_fit(X, y)
    assert model.update_rows_.tolist() == [2, 5, 6]
    assert_allclose(model.coef_path_[[0, 1, 3], 0], [0, 0.006, model.coef_[0]])
