import pickle
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog, minimize
from sklearn import svm

from fastml import SVC, HardMarginSVC, NotSeparableError
from fastml._solvers.smo import SmoTrial
from fastml.theory import is_separable
from tests.support import T_LABELS, D, T, Y, classification, gram, problem_for, samples

XOR = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), np.array([0, 0, 1, 1])


def signed_rows(X, y, constant=1.0):
    return (2 * y - 1)[:, None] * np.column_stack([X, np.full(len(X), constant)])


def separable_by_linprog(X, y):
    rows = signed_rows(X, y)
    return (
        linprog(np.zeros(rows.shape[1]), -rows, -np.ones(len(y)), bounds=(None, None)).status == 0
    )


def assert_is_a_proof(error, K, y):
    signed = error.weights * np.where(y == error.classes[0], 1, -1)
    assert error.weights.min() >= 0
    assert_allclose([error.weights[y == label].sum() for label in error.classes], 1, atol=1e-6)
    assert signed @ K @ signed <= 1e-12 * np.abs(K).max()


@pytest.mark.parametrize("model", [HardMarginSVC(), SVC(kernel="linear", C=np.inf)], indirect=True)
def test_the_textbook_line(model):
    model.fit(T[:4], T_LABELS[:4])
    assert_allclose([model.coef_[0, 0], model.intercept_[0], model.margin_[0]], [0.5, -1.5, 2])
    assert_array_equal(model.support_, [1, 2])
    assert_allclose(model.dual_coef_, [[-1 / 8, 1 / 8]])


@pytest.mark.parametrize("intercept_scaling", [None, 1, 3])
@given(st.integers(4, 60), st.integers(1, 12), st.integers(0, 999), st.booleans())
@pytest.mark.slow
def test_margin_matches_the_quadratic_programme(
    intercept_scaling, n_rows, n_columns, seed, as_sparse
):
    X, y = classification(n_rows, n_columns, seed=seed, noise=0)
    X += 0.3 * y[:, None] * (X[y == 1].mean(0) - X[y == 0].mean(0))
    if not separable_by_linprog(X, y):
        return
    counts = np.r_[np.ones(n_columns), intercept_scaling is not None]
    constraint = LinearConstraint(signed_rows(X, y, intercept_scaling or 1), 1)
    best = minimize(
        lambda z: (z @ (counts * z) / 2, counts * z),
        np.zeros(n_columns + 1),
        jac=True,
        constraints=constraint,
        method="SLSQP",
        tol=1e-12,
    )
    model = HardMarginSVC(intercept_scaling=intercept_scaling).fit(
        sparse.csr_array(X) if as_sparse else X, y
    )
    assert model.margin_[0] == pytest.approx((2 * best.fun) ** -0.5, rel=1e-5)
    assert_allclose(
        model.decision_function(X),
        signed_rows(X, y * 0 + 1, intercept_scaling or 1) @ best.x,
        atol=1e-3,
    )


@given(
    st.integers(3, 40),
    st.integers(1, 14),
    st.integers(0, 9999),
    st.booleans(),
    st.sampled_from([0, 1e5]),
)
def test_separability_matches_linprog_with_a_proof_either_way(
    n_rows, n_columns, seed, on_a_grid, offset
):
    X, y = samples(n_rows, n_columns, seed), np.arange(n_rows) % 2
    X = np.round(X) if on_a_grid else X  # a grid has duplicates, and rows in a line
    assert is_separable(X + offset, y) == separable_by_linprog(X, y)
    if separable_by_linprog(X, y):
        assert (
            HardMarginSVC().fit(X + offset, y).decision_function(X + offset) * (2 * y - 1)
        ).min() == pytest.approx(1, abs=1e-4)
    else:
        with pytest.raises(NotSeparableError) as caught:
            HardMarginSVC().fit(X + offset, y)
        assert_is_a_proof(caught.value, X @ X.T + 1, y)


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 0, -1e-5])
def test_nearly_touching_classes(gap):
    X, y = samples(400, 5), np.arange(400) % 2
    X[:, 0] = (2 * y - 1) * (np.where(np.arange(400) < 100, 0, np.abs(X[:, 0])) + gap)
    X = np.vstack([X, X]) @ np.linalg.qr(samples(5, 5, 1))[0]
    if gap > 0:
        assert HardMarginSVC().fit(X, np.r_[y, y]).margin_[0] == pytest.approx(gap, rel=1e-3)
    else:
        with pytest.raises(NotSeparableError):
            HardMarginSVC().fit(X, np.r_[y, y])


def test_the_error_is_a_value_error_that_survives_a_pickle():
    with pytest.raises(ValueError, match="not separable") as caught:
        HardMarginSVC().fit(*XOR)
    assert_allclose(pickle.loads(pickle.dumps(caught.value)).weights, 0.5)


def test_the_proof_names_the_pair_of_classes():
    X, y = np.array([[0.0], [1], [5], [7], [6], [9]]), np.array(list("aabbcc"))
    with pytest.raises(NotSeparableError, match="'b' and 'c'") as caught:
        HardMarginSVC().fit(X, y)
    assert_is_a_proof(caught.value, X @ X.T, y)
    assert HardMarginSVC().fit(
        X, y, sample_weight=[1, 1, 1, 0, 1, 1]
    ).margin_.tolist() == pytest.approx([2, 2.5, 0.5])


def test_a_margin_hidden_by_the_scale_of_other_columns_is_not_denied():
    X = np.column_stack([D[:, 1:] * 1e12, Y])
    assert is_separable(X, Y)
    assert HardMarginSVC().fit(X, Y).margin_[0] == pytest.approx(0.5, rel=1e-3)
    assert HardMarginSVC().fit(X / [1e8, 1e8, 1], Y).margin_[0] == pytest.approx(0.5)


@pytest.mark.parametrize("n_rows", [60, 500, 1600])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "precomputed"])
def test_a_kernel_separates_distinct_rows_and_only_those(n_rows, kernel):
    X, y = classification(n_rows, 5)

    def fit(X):
        K = gram(X, X, "rbf" if kernel == "precomputed" else kernel, gamma=1)
        return HardMarginSVC(kernel=kernel, gamma=1).fit(K if kernel == "precomputed" else X, y), K

    model, K = fit(X)
    margins = (K[:, model.support_] @ model.dual_coef_[0] + model.intercept_) * (2 * y - 1)
    assert margins.min() >= 1 - 1e-3
    assert_allclose(margins[model.support_], 1, atol=1e-3)
    assert_array_equal(model.dual_coef_[0] > 0, y[model.support_])
    X[y.argmax()] = X[y.argmin()]
    with pytest.raises(NotSeparableError):
        fit(X)


def test_warm_start_reaches_the_same_margin():
    X, y = classification(300, 6, 3, noise=0)
    model = HardMarginSVC(warm_start=True)
    assert_allclose(model.fit(X, y).margin_.copy(), model.fit(X, y).margin_, rtol=1e-6)


def test_overlap_is_reported_before_every_pair_has_been_tried(monkeypatch):
    solve, tried = SmoTrial.solve, []

    def counting(self, rows, problems, *others):
        tried.append(len(problems))
        return solve(self, rows, problems, *others)

    monkeypatch.setattr(SmoTrial, "solve", counting)
    with pytest.raises(NotSeparableError):
        HardMarginSVC().fit(np.random.default_rng(0).normal(size=(6000, 3)), np.arange(6000) % 20)
    assert 0 < sum(tried) < 20


@pytest.mark.parametrize("offset", [0, 1e6])
def test_each_of_many_small_pairs_gets_its_own_widest_margin(offset):
    X, y = problem_for(HardMarginSVC(), 600, 5, 40)
    model = HardMarginSVC(decision_function_shape="ovo").fit(X + offset, y)
    values = model.decision_function(X + offset)
    for pair, (first, second) in list(enumerate(combinations(range(40), 2)))[::37]:
        rows = np.isin(y, [first, second])
        signs = np.where(y[rows] == first, 1, -1)
        widest = svm.SVC(kernel="linear", C=1e8, tol=1e-6).fit(X[rows], signs).coef_
        assert (signs * values[rows, pair]).min() == pytest.approx(1, abs=1e-4)
        assert model.margin_[pair] == pytest.approx(1 / np.linalg.norm(widest), rel=1e-2)
