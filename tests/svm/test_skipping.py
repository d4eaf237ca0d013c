"""Skipping the kernel values that cannot matter changes neither the optimum nor the scores."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone, is_regressor

from fastml import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from fastml._models import decision
from fastml._solvers import routes, rows, skipping
from fastml._solvers.kernels import KERNELS
from tests.estimators import each
from tests.support import gram
from tests.svm.optimality import kkt_violation


@pytest.fixture(autouse=True)
def solves(monkeypatch):
    """Makes small data take the large data's way, and lists the solves that do."""
    monkeypatch.setattr(routes, "MIN_SKIPPING_ROWS", 0)
    monkeypatch.setattr(routes, "MIN_LOCAL_START_ROWS", 0)
    monkeypatch.setattr(skipping, "_LOCAL_ROWS", 700)
    monkeypatch.setattr(decision, "MIN_SKIPPING_VECTORS", 0)
    calls, solve = [], skipping.SkippingSmo.solve
    monkeypatch.setattr(
        skipping.SkippingSmo, "solve", lambda *args: calls.append(1) or solve(*args)
    )
    return calls


def plane(n_rows, seed=0):
    """A strip that is many kernel widths long."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2)) * [300, 4]
    return X, np.sin(X[:, 0]) + np.cos(X[:, 1]) + rng.normal(0, 0.3, n_rows)


def categories(n_rows, seed=0):
    """One-hot columns, standardised, so that the rare ones lie far from the origin."""
    rng = np.random.default_rng(seed)
    shares = 0.9 ** np.arange(30) / (0.9 ** np.arange(30)).sum()
    codes, X = rng.choice(30, n_rows, p=shares), rng.normal(size=(n_rows, 3))
    y = np.sin(2 * X[:, 0] + codes) + X[:, 1] / 2 + rng.normal(0, 0.3, n_rows)
    return np.hstack([X, 3 * np.eye(30)[codes] / np.sqrt(shares)]), y


def targets_for(model, y):
    return y if is_regressor(model) else y > 0


@each([SVC(C=10), NuSVC(), SVR(C=3), NuSVR(), OneClassSVM(nu=0.3), SVC(kernel="laplacian")])
@pytest.mark.parametrize("data", [plane, categories])
@pytest.mark.parametrize(("precision", "tol"), [("auto", 1e-3), ("float64", 1e-6)])
@pytest.mark.slow
def test_the_optimum_is_reached_and_scored_exactly(model, data, precision, tol, solves):
    X, y = data(4500)
    y, T = targets_for(model, y), data(300, seed=1)[0]
    model.set_params(gamma=2 if model.kernel == "laplacian" else 1, precision=precision, tol=tol)
    assert kkt_violation(model.fit(X, y), X, y) <= tol
    assert solves
    values = gram(T, model.support_vectors_, model.kernel, model.gamma) @ model.dual_coef_[0]
    scores = model.predict(T) if is_regressor(model) else model.decision_function(T)
    assert_allclose(scores, values + model.intercept_, rtol=0, atol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
def test_several_classes_with_weights_give_libsvm_s_model(container, solves):
    (X, y), T = categories(3000), categories(2000, seed=1)[0]
    X, y, weights = np.float32(X).astype(float), np.digitize(y, [-0.7, 0, 0.7]), np.arange(3000) % 3
    options = {"gamma": 1, "tol": 1e-6, "decision_function_shape": "ovo"}
    ours = SVC(**options).fit(container(X), y, sample_weight=weights)
    used = weights > 0
    theirs = svm.SVC(**options).fit(X[used], y[used], sample_weight=weights[used])
    assert solves
    assert_allclose(ours.decision_function(T), theirs.decision_function(T), atol=1e-4)
    scores = ours.set_params(decision_function_shape="ovr").decision_function(T)
    assert_array_equal(ours.predict(T), scores.argmax(1))
    assert_array_equal(pickle.loads(pickle.dumps(ours)).decision_function(T), scores)


def test_a_label_that_only_far_vectors_decide_is_still_right():
    X, y = plane(3000)
    model = SVC(gamma=1).fit(X, y > 0)
    model.intercept_ = np.array([-1e-13])
    T = np.column_stack([np.linspace(0, 300, 4000), np.full(4000, 8.5)])
    scores = gram(T, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    is_clear = np.abs(scores) > 1e-14
    assert 0.1 < np.mean(scores > 0) < 0.9
    assert_array_equal(model.predict(T)[is_clear], scores[is_clear] > 0)


@each([SVC(C=10, gamma=1, probability=True, random_state=0), SVR(gamma=1)])
@pytest.mark.parametrize("data", [plane, categories])
def test_any_number_of_threads_gives_the_same_bits(model, data):
    X, y = data(5000)
    fits = [clone(model).set_params(n_jobs=n).fit(X, targets_for(model, y)) for n in (1, 2, 7)]
    first, *others = (getattr(fit, "predict_proba", fit.predict)(X) for fit in fits)
    for other in others:
        assert_array_equal(other, first)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize(("offset", "outlier"), [(0, 0), (1e9, 0), (0, 1e30), (-3e4, -1e7)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.slow
def test_no_kernel_value_exceeds_its_cells_bound(kernel, offset, outlier, container):
    X = categories(2500)[0] + offset
    X[::211, 1] += outlier
    laid_out = rows.Rows(container(X), KERNELS[kernel](0.3, 0, 1), 2, cell_rows=40)
    numbers = laid_out.grouping.numbers
    bounds = laid_out.cell_bounds[np.ix_(numbers, numbers)]
    assert (gram(X, X, kernel, 0.3) <= bounds).all()
    assert np.mean(bounds < 0.01) > 0.5


def test_data_with_nothing_to_skip_takes_the_plain_way(solves):
    X = np.random.default_rng(0).normal(size=(1500, 40))
    for gamma in (0.02, 5):  # no value is small; all are, but the boxes overlap
        SVC(gamma=gamma).fit(X, X[:, 0] > 0)
    assert not solves
