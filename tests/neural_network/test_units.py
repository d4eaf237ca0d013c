"""Columns and targets may come in any units."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import huber, kl_div
from sklearn import neural_network
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import r2_score

from bench import datasets
from fastml import MLPClassifier, MLPRegressor
from tests.neural_network.reference import raw_scores
from tests.support import classification, regression_targets, samples

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = samples(600, 4)
TARGET = regression_targets(X, noise=0.1)
RAW = X * [1e-4, 1, 50, 1e6] + [0, 1e4, 0, 3e6]
LOSSES = ["squared_error", "absolute_error", "huber", "poisson"]


def regressor(loss="squared_error", **params):
    defaults = {"max_iter": 40, "batch_size": 32, "learning_rate_init": 0.003, "random_state": 0}
    return MLPRegressor(loss, (24,), **(defaults | params))


def test_house_prices_in_dollars(data_folder):
    X, y, X_test, y_test = datasets.load("cal_housing", 4000)
    standard = MLPRegressor(random_state=0).fit(X, y).score(X_test, y_test)
    dollars = MLPRegressor(random_state=0).fit(X, y * 1.2e5 + 2e5)
    assert dollars.score(X_test, y_test * 1.2e5 + 2e5) == pytest.approx(standard, abs=0.02)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "params", [{}, {"solver": "sgd"}, {"solver": "lbfgs", "max_iter": 8}, {"early_stopping": True}]
)
@pytest.mark.parametrize("unit", [1e-9, 1e5])
def test_other_units_give_the_same_model(loss, params, unit):
    y = TARGET + 6
    base = regressor(loss, tol=1e-2, **params).fit(X, y)
    other = regressor(loss, tol=1e-2, huber_delta=unit, **params).fit(X, y * unit)
    assert other.n_iter_ == base.n_iter_
    assert_allclose(other.predict(X), base.predict(X) * unit, rtol=1e-6)
    power = 2 if loss in ("squared_error", "huber") else 1
    assert other.loss_ == pytest.approx(base.loss_ * unit**power, rel=1e-6, abs=0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_output_is_learnt_from_raw_columns_whatever_its_size(loss, solver, dtype):
    y = (TARGET[:, None] + 6) * [1e-3, 1e5, 1, 1e40, 0] + [0, 0, 1e9, 0, 7]
    model = regressor(loss, solver=solver).fit(RAW.astype(dtype), y)
    predicted = model.predict(RAW.astype(dtype))
    assert r2_score(y[:, :4], predicted[:, :4], multioutput="raw_values").min() > 0.9
    assert_allclose(predicted[:, 4], 7)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("params", [{"solver": "lbfgs"}, {"early_stopping": True}])
def test_weights_and_losses_are_in_the_users_units(loss, params):
    y = (TARGET[:, None] + 6) * [0.5, 30] + [100, 0]
    held = {"X_val": RAW, "y_val": y} if "early_stopping" in params else {}
    model = regressor(loss, alpha=0, huber_delta=2.0, max_iter=1, **params).fit(RAW, y, **held)
    z = raw_scores(model.coefs_, model.intercepts_, RAW, "relu")
    predicted = np.exp(z) if loss == "poisson" else z
    assert_allclose(model.predict(RAW), predicted, rtol=1e-9)
    expected = {
        "squared_error": np.mean((predicted - y) ** 2) / 2,
        "absolute_error": np.mean(abs(predicted - y)),
        "huber": huber(2.0, predicted - y).mean(),
        "poisson": kl_div(y, predicted).sum(1).mean(),
    }[loss]
    assert (model.validation_losses_[0] if held else model.loss_) == pytest.approx(expected)
    if held:
        assert model.validation_scores_[0] == pytest.approx(r2_score(y, predicted))


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
@pytest.mark.parametrize("batch", [1, 600])
def test_outliers_do_not_set_the_units_of_a_robust_loss(loss, batch):
    y, model = TARGET + 1e6 * (np.arange(600) % 50 == 49), regressor(loss)
    for start in np.tile(np.arange(0, 600, batch), 1 if batch == 1 else 30):
        model.partial_fit(X[start : start + batch], y[start : start + batch])
    assert model.score(X, TARGET) > 0.9


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("order", ["one row first", "zeros first", "narrow first"])
@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_a_stream_recovers_from_its_first_batch(loss, order, unit):
    y = np.maximum(TARGET, 0) * unit
    first = {
        "one row first": [y.argmax()],
        "zeros first": np.flatnonzero(y == 0),
        "narrow first": np.argsort(abs(TARGET - 0.01))[:8],
    }[order]
    model = regressor(loss).partial_fit(RAW[first], y[first])
    for start in np.tile(np.arange(0, 600, 60), 25):
        model.partial_fit(RAW[start : start + 60], y[start : start + 60])
    assert model.score(RAW, y) > 0.9


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("X_later", "y_later"),
    [
        (X, (TARGET + 6) * 1e-4),
        (X, (TARGET + 6) * 1e5),
        (X, TARGET + 1e6),
        (X + 1e4, TARGET + 6),
        (X * 1e-4, TARGET + 6),
        (RAW, TARGET + 6),
    ],
)
def test_a_warm_fit_follows_the_data_into_other_units(loss, X_later, y_later):
    model = regressor(loss, warm_start=True).fit(X, TARGET + 6)
    assert model.fit(X_later, y_later).score(X_later, y_later) > 0.95


def test_a_warm_fit_on_a_narrow_part_starts_from_the_same_function():
    y = TARGET * 1e5
    model = regressor(warm_start=True).fit(RAW, y)
    before, part = model.predict(RAW), np.argsort(y)[300:360]
    model.set_params(learning_rate_init=1e-14, max_iter=1).fit(RAW[part], y[part])
    assert_allclose(model.predict(RAW), before, atol=1e-2)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_five_calls_of_one_epoch_give_the_bits_of_one_call(loss, solver, dtype, container):
    X, y = container(RAW.astype(dtype)), (TARGET[:, None] + 6) * [1e5, 0]
    whole = regressor(loss, solver=solver, max_iter=5).fit(X, y)
    pieces = clone(whole).set_params(max_iter=1, warm_start=True)
    for method in ("partial_fit", "partial_fit", "fit", "partial_fit", "fit"):
        pieces = pickle.loads(pickle.dumps(getattr(pieces, method)(X, y)))
    assert pieces.loss_curve_ == whole.loss_curve_
    assert_array_equal(pieces.predict(X), whole.predict(X))


def test_a_classifier_learns_raw_columns_alike_dense_and_sparse():
    X, y = classification(400, 4, 3, density=0.4, noise=0)
    X = X * [1e-6, 1, 50, 1e6] + [0, 1e4, 0, 0]
    kept = copy.deepcopy(X)
    model = MLPClassifier((24,), learning_rate_init=0.01, max_iter=60, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.9
    expected = model.predict_proba(X)
    assert_allclose(model.fit(sparse.csr_array(X), y).predict_proba(X), expected, atol=1e-6)
    assert_array_equal(X, kept)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_a_code_for_missing_values_does_not_hide_its_column(kind):
    is_missing = np.arange(600) % 20 == 0
    coded = np.where(is_missing[:, None], -999, X[:, :1])
    y = X[:, 0] > 0 if kind is MLPClassifier else X[:, 0] * 1e5
    model = kind(random_state=0).fit(coded, y)
    assert model.score(coded[~is_missing], y[~is_missing]) > 0.9


def test_a_huge_code_does_not_swing_a_regressor():
    coded = np.column_stack([X[:, 0], np.where(np.arange(600) % 20 == 0, 999_999, X[:, 1])])
    for seed in range(4):
        assert MLPRegressor(random_state=seed).fit(coded, X[:, 0]).score(coded, X[:, 0]) > 0.8


def test_a_long_tail_is_not_scaled_up_by_its_few_small_values():
    skewed = X[:40, :2].copy()
    skewed[:, 1] = np.pad([0.04, 0.05, 0.08, 34, 117], (0, 35))
    y = np.digitize(X[:40, 0], [-0.5, 0.5])
    ours, theirs = (
        [kind((20,), random_state=seed).fit(skewed, y) for seed in range(4)]
        for kind in (MLPClassifier, neural_network.MLPClassifier)
    )
    assert max(model.loss_curve_[0] for model in ours) < 1.5 * np.log(3)
    assert np.mean([m.loss_ for m in ours]) < 1.5 * np.mean([m.loss_ for m in theirs])


def test_a_long_tail_does_not_hide_the_ordinary_values_below_it():
    skewed = np.column_stack([np.exp(2.2 * X[:, 0]), X[:, 1]])
    y = X[:, 0] + X[:, 1] / 2
    models = [MLPRegressor("squared_error", (20,), random_state=seed) for seed in range(4)]
    assert np.mean([model.fit(skewed, y).score(skewed, y) for model in models]) > 0.88


def test_a_classifier_finds_a_boundary_far_below_a_long_tail():
    skewed = np.exp(2.2 * X[:256, :1])
    y = np.digitize(X[:256, 0], [-0.5, 0.5])
    ours, theirs = (
        np.mean(
            [kind((20,), random_state=seed).fit(skewed, y).score(skewed, y) for seed in range(8)]
        )
        for kind in (MLPClassifier, neural_network.MLPClassifier)
    )
    assert ours > theirs - 0.02


def test_tf_idf_weights_are_not_taken_for_units():
    counts = np.random.default_rng(0).poisson(np.geomspace(3, 0.01, 400), (200, 400))
    X, y = TfidfTransformer().fit_transform(counts), counts[:, 20] > 2
    params = {"solver": "sgd", "momentum": 0, "shuffle": False, "hidden_layer_sizes": (5,)}
    theirs = neural_network.MLPClassifier(**params, random_state=0).partial_fit(
        X, y, classes=[0, 1]
    )
    ours = MLPClassifier(**params)
    ours.coefs_, ours.intercepts_ = copy.deepcopy((theirs.coefs_, theirs.intercepts_))
    ours.partial_fit(X, y, classes=[0, 1])
    assert_allclose(ours.coefs_[0], theirs.partial_fit(X, y).coefs_[0])


def test_threads_change_no_bit_of_a_scaled_fit():
    y = (TARGET[:, None] + 6) * [1e5, 1e-3]
    first, second = (
        MLPRegressor("huber", (64, 64), batch_size=100, max_iter=3, random_state=0, n_jobs=n).fit(
            RAW, y
        )
        for n in (1, 2)
    )
    assert first.loss_curve_ == second.loss_curve_
    assert_array_equal(first.predict(RAW), second.predict(RAW))
