"""Kernel machines end at their optimum, on every path of the solver."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml import SVC, SVR
from tests.support import (
    D,
    Y,
    assert_same_model,
    classification,
    problem_for,
    regression_targets,
    samples,
)
from tests.svm.optimality import coefficients, kkt_violation, model_gram

MACHINES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def machine(name, library=fastml, **params):
    return getattr(library, name)(**({"nu": 0.587} if name.startswith("Nu") else {}), **params)


@pytest.mark.parametrize("name", MACHINES)
@settings(max_examples=25)
@given(
    st.sampled_from([8, 61, 300, 1500]),
    st.integers(2, 9),
    st.sampled_from(["rbf", "laplacian", "poly"]),
    st.sampled_from([1e-3, 1e-6]),
    st.booleans(),
    st.integers(0, 99),
)
def test_kkt_conditions_hold_in_float64(name, n_rows, n_columns, kernel, tol, shrinking, seed):
    model = machine(name, kernel=kernel, coef0=1, degree=2, tol=tol, shrinking=shrinking)
    X, y = problem_for(model, n_rows, n_columns, seed=seed)
    weights = np.random.default_rng(seed).uniform(0.8, 1.6, n_rows)
    assert kkt_violation(model.fit(X, y, sample_weight=weights), X, y, weights) <= tol * 1.001


@pytest.mark.parametrize("name", MACHINES)
@settings(max_examples=12)
@given(
    st.sampled_from([30, 400]),
    st.sampled_from(["rbf", "poly", "linear", "sigmoid"]),
    st.integers(2, 4),
    st.integers(0, 99),
)
def test_agrees_with_libsvm(name, n_rows, kernel, n_classes, seed):
    params = {
        "kernel": kernel,
        "coef0": -0.1 if kernel == "sigmoid" else 1,
        "gamma": 0.01 if kernel == "sigmoid" else "scale",
        "tol": 1e-7,
    }
    ours, theirs = machine(name, **params), machine(name, svm, **params)
    X, y = problem_for(ours, n_rows, 5, n_classes, seed)
    if name == "OneClassSVM":
        X += 2
    for model in (ours, theirs):
        model.decision_function_shape = "ovo"
        model.fit(X, y)
    assert_same_model(ours, theirs, X, atol=2e-3)


@pytest.mark.parametrize(
    ("n_columns", "density", "params"),
    [
        (6, 1, {"C": 100}),
        (130, 1, {}),
        (131, 1, {"cache_size": 1}),
        (130, 1, {"cache_size": 1e-4, "precision": "float64"}),
        (130, 1, {"kernel": "poly", "coef0": 1, "precision": "float32"}),
        (130, 1, {"kernel": "laplacian", "gamma": 0.01}),
        (100, 0.1, {}),
        (3000, 0.03, {"cache_size": 5}),
        (3000, 0.03, {"kernel": "laplacian", "gamma": 0.01}),
    ],
)
@pytest.mark.parametrize("name", ["SVC", "SVR"])
@pytest.mark.slow
def test_caching_quantising_and_sparse_paths_reach_the_optimum(name, n_columns, density, params):
    model = machine(name, **{"C": 5, **params})
    X, y = problem_for(model, 1700, n_columns, density=density)
    model.fit(sparse.csr_array(X) if n_columns > 1000 else X, y)
    assert kkt_violation(model, X, y) <= 1e-3


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
@pytest.mark.parametrize("n_rows", [95, 96, 97, 290])
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_few_long_rows_reach_the_optimum(name, n_rows, kernel, monkeypatch):
    monkeypatch.setattr("fastml._solvers.rows.BLOCK_COST", 130 * 96 * 100)
    model = machine(name, C=5, kernel=kernel)
    X, y = problem_for(model, n_rows, 100)
    assert kkt_violation(model.fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
@pytest.mark.parametrize("n_rows", [96, 97, 129, 290])
@pytest.mark.parametrize("name", MACHINES)
def test_every_machine_reaches_the_optimum_on_long_rows(name, n_rows, kernel):
    model = machine(name, kernel=kernel)
    X, y = problem_for(model, n_rows, 100)
    assert kkt_violation(model.fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("n_rows", [95, 96, 97, 290])
def test_a_table_for_small_pairs_agrees_with_libsvm(n_rows, monkeypatch):
    monkeypatch.setattr("fastml._solvers.rows.BLOCK_COST", 130 * 96 * 100)
    X, y = classification(n_rows, 100, 4)
    ours, theirs = (library.SVC(C=5, tol=1e-6).fit(X, y) for library in (fastml, svm))
    assert_same_model(ours, theirs, X)


@pytest.mark.parametrize(
    ("n_columns", "density", "params"),
    [
        (130, 1, {}),
        (130, 1, {"precision": "float64", "kernel": "laplacian"}),
        (131, 1, {"cache_size": 3}),  # has room for the tables of only some pairs
        (131, 1, {"cache_size": 2}),  # has room for the values of only some classes
        (2000, 0.05, {}),
    ],
)
def test_pairs_that_share_their_classes_values_agree_with_libsvm(n_columns, density, params):
    y = np.random.default_rng(0).permutation(np.arange(5).repeat([3, 128, 257, 330, 401]))
    X = samples(len(y), n_columns, density=density)
    X[:, :5] += np.eye(5)[y]
    model = SVC(C=3, tol=1e-5, decision_function_shape="ovo", **params)
    one, many = (clone(model).set_params(n_jobs=n).fit(X, y) for n in (1, 7))
    assert_array_equal(one.dual_coef_, many.dual_coef_)
    K = model_gram(one, X, X)
    theirs = svm.SVC(C=3, tol=1e-7, kernel="precomputed", decision_function_shape="ovo").fit(K, y)
    assert_allclose(one.decision_function(X), theirs.decision_function(K), atol=2e-4)


def test_objective_gap_and_margin_are_what_they_say():
    X, y = classification(900, 4)
    ours, theirs = SVC(C=3).fit(X, y), svm.SVC(C=3, tol=1e-8).fit(X, y)
    K = model_gram(ours, X, X)
    coef, best = coefficients(ours, 900), coefficients(theirs, 900)
    dual = coef @ K @ coef / 2 - np.abs(coef).sum()
    primal = (
        coef @ K @ coef / 2 + 3 * np.maximum(0, 1 - (2 * y - 1) * ours.decision_function(X)).sum()
    )
    assert dual == pytest.approx(best @ K @ best / 2 - np.abs(best).sum(), rel=1e-6)
    assert ours.objective_[0] == pytest.approx(dual, rel=1e-5)
    assert ours.duality_gap_[0] == pytest.approx((primal + dual) / -dual, abs=2e-6)
    assert ours.margin_[0] == pytest.approx((coef @ K @ coef) ** -0.5, rel=1e-4)


@pytest.mark.parametrize("n_rows", [60, 800])
@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1e8, np.float64)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_an_offset_changes_nothing(n_rows, offset, dtype, container):
    X, y = (D, Y) if n_rows == 60 else classification(n_rows, 3)
    shifted = (X + offset).astype(dtype)
    centred = shifted.astype(np.float64) - offset
    far, near = (SVC(gamma=0.5, tol=1e-6).fit(part, y) for part in (container(shifted), centred))
    assert_same_model(far, near, shifted, centred)


@pytest.mark.parametrize(
    "spoil", ["outliers", "two clusters", "one wide column", "sparse with an offset column"]
)
def test_auto_precision_is_as_right_as_float64(spoil):
    X = samples(1500, 60, density=0.1) if spoil.startswith("sparse") else samples(1500, 4)
    y = regression_targets(X)
    rows = {"outliers": slice(60), "two clusters": slice(750)}.get(spoil, slice(None))
    X[rows, 0] = X[rows, 0] * 300 if spoil == "one wide column" else X[rows, 0] + 1e7
    model = SVR(gamma=0.2, C=10).fit(sparse.csr_array(X) if spoil.startswith("sparse") else X, y)
    assert kkt_violation(model, X, y) <= 1e-3
    expected = model_gram(model, X, X) @ coefficients(model, 1500) + model.intercept_
    assert_allclose(model.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (SVC(kernel="poly", degree=7, gamma=1000), D + 5),
        (SVC(kernel="poly", degree=1, C=1e10), D),
    ],
)
def test_a_badly_conditioned_problem_is_solved(model, X):
    assert kkt_violation(model.fit(X, Y), X, Y) <= 1e-3


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
@pytest.mark.parametrize(("C", "gamma"), [(30, 3), (1e3, 0.1), (1e5, 0.02)])
def test_many_free_vectors_and_a_large_c_reach_the_optimum(name, C, gamma):
    model = machine(name, C=C, gamma=gamma)
    X, y = problem_for(model, 1300, 4)
    assert kkt_violation(model.fit(X, y), X, y) <= 1e-3


def test_an_indefinite_kernel_ends_at_a_stationary_point():
    X, y = classification(700, 3, noise=1)
    model = SVC(kernel="sigmoid", gamma=0.05, C=1e4).fit(X, y)
    assert kkt_violation(model, X, y) <= 1e-3


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_batches_of_pairs_give_the_model_of_one_batch(name, kernel, monkeypatch):
    X, y = classification(300, 4, 5)
    whole = machine(name, kernel=kernel, tol=1e-8).fit(X, y)
    monkeypatch.setattr("fastml.svm._kernel_task._BATCH_ROWS", 250)
    assert_same_model(machine(name, kernel=kernel, tol=1e-8).fit(X, y), whole, X, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "X"),
    [(SVC(kernel="poly", degree=1, C=1e14), D), (SVC(kernel="poly", C=1e5), D + 1000)],
)
def test_a_hopeless_problem_ends_with_advice(model, X):
    with pytest.warns(ConvergenceWarning, match="stalled.*Scale the data"):
        model.fit(X, Y)
    assert model.fit_status_ == 1
    assert np.isfinite(model.decision_function(X)).all()


def test_max_iter_is_obeyed_and_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=50"):
        model = SVC(max_iter=50).fit(*classification(2000, 3))
    assert model.n_iter_.tolist() == [50]
    assert model.duality_gap_[0] > 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_tight_tol_holds_for_lone_rows_and_for_copies(seed):
    rng = np.random.default_rng(seed)
    lone = rng.normal(size=(2200, 20))
    lone[:70] *= 100
    model = fastml.OneClassSVM(gamma=0.05 / lone.var(), tol=1e-6).fit(lone)
    assert kkt_violation(model, lone, None) <= 1e-6
    copies = rng.normal(size=(75, 110))[rng.integers(75, size=300)]
    y = rng.normal(size=300)
    assert kkt_violation(SVR(C=30, tol=1e-6).fit(copies, y), copies, y) <= 1e-6


def test_a_margin_that_float64_cannot_resolve_is_reported():
    X, y = classification(300, 2, noise=1)
    with pytest.warns(ConvergenceWarning, match="too narrow"):
        assert fastml.NuSVC(nu=0.45, gamma=0.3, tol=1e-14).fit(X, y).fit_status_ == 1


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_long_rows_in_many_small_classes_give_libsvm_s_model(kernel):
    X, y = classification(400, 100, 12)
    options = {"kernel": kernel, "tol": 1e-6, "decision_function_shape": "ovo"}
    assert_same_model(SVC(**options).fit(X, y), svm.SVC(**options).fit(X, y), X)


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_a_tolerance_finer_than_float64_can_show_is_not_called_met(name):
    model = machine(name, kernel="poly", gamma=10, coef0=1, C=1e5, tol=1e-7)
    X, y = problem_for(model, 300, 1)
    y = np.random.default_rng(0).permutation(y)
    with pytest.warns(ConvergenceWarning, match="raise tol"):
        assert model.fit(X, y).fit_status_ == 1
    assert model.set_params(tol=0.1).fit(X, y).fit_status_ == 0
