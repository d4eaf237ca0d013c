"""Shortcuts in precision change no label and no reported figure."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from bench.datasets import load
from fastml import SVC, SVR, NuSVC, OneClassSVM
from tests.support import classification, regression_targets, samples


def few_values(kind, n_rows, n_columns):
    X = samples(n_rows, n_columns)
    return {
        "binary": 1.0 * (X > 0.1),
        "levels": np.rint(X + 1).clip(0, 3),
        "copies": X[np.arange(n_rows) % 40] + 1e-3 * (np.arange(n_rows) > n_rows / 2)[:, None] * X,
        "plain": X,
    }[kind]


@pytest.mark.parametrize("n_columns", [20, 128, 300])
@pytest.mark.parametrize("kind", ["binary", "levels", "copies", "plain"])
@pytest.mark.slow
def test_labels_follow_the_scores_when_rounding_errors_agree(kind, n_columns):
    X = few_values(kind, 3000, n_columns)
    region = OneClassSVM().fit(X)
    assert_array_equal(region.predict(X) > 0, region.decision_function(X) >= 0)
    machine = SVC(C=0.3).fit(X, np.random.default_rng(0).random(3000) < 0.5)
    assert_array_equal(machine.predict(X), machine.decision_function(X) > 0)


@pytest.mark.parametrize("gamma", [1e-4, 1e-2])
def test_labels_of_many_classes_follow_the_scores_when_long_sums_cancel(gamma):
    X, y = classification(6000, 8, 4, noise=3)
    model = SVC(C=10, gamma=gamma).fit(X, y)
    assert_array_equal(model.predict(X), model.decision_function(X).argmax(1))


def test_many_rows_of_a_precomputed_kernel_are_labelled_by_their_scores():
    X, y = classification(1200, 4, noise=2)
    model = SVC(kernel="precomputed").fit(rbf_kernel(X), y)
    assert_array_equal(model.predict(rbf_kernel(X)), model.decision_function(rbf_kernel(X)) > 0)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("kind", ["binary", "plain"])
@pytest.mark.parametrize("model", [SVC(C=10), NuSVC(), SVR(C=10), OneClassSVM()], indirect=True)
def test_reported_figures_are_those_of_the_model_in_float64(model, kind, is_saved):
    X = few_values(kind, 1500, 128)
    targets = regression_targets(X)
    y = targets if isinstance(model, SVR) else np.where(targets > np.median(targets), 1, -1)
    model.set_params(gamma=0.01).fit(X, y)
    model = pickle.loads(pickle.dumps(model)) if is_saved else model
    coef = model.dual_coef_[0]
    squared_norm = coef @ rbf_kernel(model.support_vectors_, gamma=0.01) @ coef
    linear = coef @ y[model.support_] - getattr(model, "epsilon", 0) * np.abs(coef).sum()
    objective = squared_norm / 2 - linear * (not isinstance(model, OneClassSVM))
    assert_allclose(model.objective_, objective, rtol=1e-10)
    if type(model) is SVC:
        primal = squared_norm / 2 + 10 * np.maximum(0, 1 - y * model.decision_function(X)).sum()
        assert_allclose(model.margin_, squared_norm**-0.5, rtol=1e-10)
        assert_allclose(model.duality_gap_, 1 + objective / primal, rtol=0.03)


def test_a_second_fit_forgets_the_figures_of_the_first():
    X, y = classification(600, 5)
    model = SVC()
    first = model.fit(X, y).objective_
    assert model.set_params(C=10).fit(X, y).objective_ < 2 * first


@pytest.mark.usefixtures("data_folder")
def test_the_objective_on_shirts_is_the_optimum():
    X, y, _, _ = load("shirt", 20_000, np.float32)
    assert SVC(C=10, gamma=0.01).fit(X, y).objective_[0] == pytest.approx(-15846.41, abs=0.02)


@pytest.mark.parametrize("kernel", ["poly", "rbf", "sigmoid", "laplacian"])
@pytest.mark.parametrize("shape", [(700, 33), (131, 7), (259, 130)])
def test_predictions_have_the_same_bits_on_any_number_of_threads(kernel, shape):
    X = samples(*shape)
    model = SVR(kernel=kernel).fit(X, regression_targets(X))
    alone = model.set_params(n_jobs=1).predict(X)
    for n_jobs in (2, 3, 8, 64):
        assert_array_equal(model.set_params(n_jobs=n_jobs).predict(X), alone)
