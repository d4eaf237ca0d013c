"""The kernel machines' attributes, weights, containers and warm starts."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone

from fastml import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.estimators import each
from tests.support import (
    T_LABELS,
    D,
    T,
    W,
    Y,
    assert_same_model,
    classification,
    gram,
    problem_for,
    scores,
)

MACHINES = [kind(tol=1e-6) for kind in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)]


@each(MACHINES)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_attributes_are_laid_out_as_in_scikit_learn(model, n_classes, container):
    X, y = problem_for(model, 70, 6, n_classes)
    model.set_params(tol=1e-9).fit(container(X), y)
    theirs = getattr(svm, type(model).__name__)(tol=1e-9).fit(container(X), y)
    for name in (
        "support_",
        "n_support_",
        "support_vectors_",
        "dual_coef_",
        "intercept_",
        "shape_fit_",
        "fit_status_",
    ):
        found, expected = getattr(model, name), getattr(theirs, name)
        assert sparse.issparse(found) == sparse.issparse(expected)
        if sparse.issparse(found):
            found, expected = found.toarray(), expected.toarray()
        assert_allclose(found, expected, atol=1e-3, strict=True, err_msg=name)
    assert np.shape(model.n_iter_) == np.shape(theirs.n_iter_)
    assert_allclose(scores(model, X), scores(theirs, X), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_coef_exists_for_the_linear_kernel_alone(n_classes, container):
    X, y = classification(60, 3, n_classes)
    ours, theirs = (
        library(kernel="linear", tol=1e-8).fit(container(X), y) for library in (SVC, svm.SVC)
    )
    assert abs(ours.coef_ - theirs.coef_).max() < 1e-4
    assert not hasattr(SVC().fit(X, y), "coef_")


def test_scores_are_the_expansion_over_the_support_vectors():
    model = SVC(gamma=0.5).fit(D, Y)
    expected = gram(D, model.support_vectors_, gamma=0.5) @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.decision_function(D), expected, atol=1e-12)
    assert_array_equal(model.dual_coef_[0] > 0, Y[model.support_])
    assert_array_equal(model.predict(D), expected > 0)


@pytest.mark.parametrize(("n_columns", "n_classes"), [(3, 2), (3, 9), (120, 2), (120, 4)])
def test_labels_screened_in_float32_are_those_of_float64(n_columns, n_classes):
    X, y = classification(1200, n_columns, n_classes, noise=0.6)
    model = SVC(C=10).fit(X, y)
    labels = model.predict(X)
    inside, outside = X[labels == labels[0]][:300], X[labels != labels[0]][:300]
    outside = outside[: len(inside)]
    for _ in range(22):  # bisect towards the boundary, where rounding could flip a label
        middle = (inside + outside) / 2
        values = model.decision_function(middle)
        expected = values > 0 if n_classes == 2 else values.argmax(1)
        assert_array_equal(model.predict(middle), expected)
        inside, outside = (
            np.where(((expected == labels[0]) == side)[:, None], middle, end)
            for side, end in ((True, inside), (False, outside))
        )


@each(MACHINES)
@pytest.mark.parametrize("gamma", [0.5, "scale"])
def test_weights_equal_repeated_rows(model, gamma):
    y = Y if hasattr(model, "class_weight") else D[:, 0] ** 2
    model.set_params(gamma=gamma)
    if hasattr(model, "class_weight"):
        model.set_params(class_weight="balanced")
    weighted = clone(model).fit(D, y, sample_weight=W)
    assert_same_model(weighted, model.fit(D.repeat(W, 0), y.repeat(W)), D)
    assert_array_equal(weighted.support_vectors_, D[weighted.support_])


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_class_weight_is_a_sample_weight(kind):
    by_class = kind(gamma=0.5, tol=1e-6, class_weight={True: 2}).fit(D, Y)
    assert_same_model(by_class, kind(gamma=0.5, tol=1e-6).fit(D, Y, sample_weight=1 + Y), D)


def test_a_class_of_weight_zero_is_no_class():
    model = SVC(kernel="linear", probability=True).fit(
        T, T_LABELS, sample_weight=[0, 0, 1, 1, 1, 1]
    )
    assert model.predict(T).tolist() == [1, 1, 1, 1, 2, 2]
    assert model.predict_proba(T).shape == (6, len(model.classes_))


@each(MACHINES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precomputed_and_callable_kernels_equal_the_built_in_one(model, dtype):
    X, y = problem_for(model, 330, 3, 3)
    kernel = partial(gram, gamma=0.4)
    built_in = clone(model).set_params(gamma=0.4).fit(X[:300], y[:300])
    assert_same_model(
        built_in, clone(model).set_params(kernel=kernel).fit(X[:300], y[:300]), X[300:]
    )
    K = kernel(X, X[:300]).astype(dtype)
    assert_same_model(
        built_in, model.set_params(kernel="precomputed").fit(K[:300], y[:300]), X[300:], K[300:]
    )
    assert model.support_vectors_.shape == (0, 0)


def test_a_callable_kernel_may_compare_strings():
    def shared_letters(first, second):
        return np.array([[len(set(a) & set(b)) for b in second] for a in first])

    model = SVC(kernel=shared_letters).fit(["abc", "abd", "xyz", "xyw"], [0, 0, 1, 1])
    assert model.predict(["cab", "wz"]).tolist() == [0, 1]


def test_small_sparse_input_gives_the_same_bits_row_by_row_too():
    X = sparse.csr_array(D)
    model = SVC().fit(X, Y)
    assert_array_equal(model.decision_function(X), SVC().fit(D, Y).decision_function(D))
    assert_allclose(
        [model.decision_function(X[[i]])[0] for i in range(60)],
        model.decision_function(X),
        atol=1e-13,
    )


def test_wide_sparse_input_is_never_densified():
    X = sparse.random_array(
        (1000, 300_000), density=1e-4, format="csr", random_state=np.random.default_rng(0)
    )
    tracemalloc.start()
    SVC().fit(X, np.arange(1000) % 2).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # dense, it would take 2400 MB


@each(MACHINES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_warm_start_saves_work_and_changes_nothing(model, n_classes):
    X, y = problem_for(model, 200, 3, n_classes)
    cold_iterations = np.sum(model.set_params(warm_start=True).fit(X, y).n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) <= cold_iterations / 10
    model.set_params(**{"C": 1.1} if hasattr(model, "C") else {"nu": 0.55})
    assert_same_model(model.fit(X, y), clone(model).fit(X, y), X)
    assert_same_model(model.fit(X, y[::-1]), clone(model).fit(X, y[::-1]), X)


def test_one_class_outputs_agree():
    model = OneClassSVM(nu=0.3).fit(D)
    assert_allclose(model.score_samples(D), model.decision_function(D) + model.offset_)
    assert_array_equal(model.predict(D), np.where(model.decision_function(D) >= 0, 1, -1))
    assert np.mean(model.predict(D) == -1) <= 0.3
    assert model.dual_coef_.sum() == pytest.approx(0.3 * 60)


def test_a_tube_that_holds_every_row_needs_no_support_vector():
    model = SVR(epsilon=10).fit(D, np.tanh(D[:, 0]))
    assert len(model.support_) == 0
    assert_allclose(model.predict(D), model.intercept_[0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: NuSVC(nu=0.9).fit(D, np.arange(60) < 5), ValueError, "infeasible"),
        (lambda: SVC(kernel="precomputed").fit(D, Y), ValueError, "square"),
        (lambda: SVC(kernel="precomputed").fit(sparse.eye_array(60), Y), TypeError, "[Ss]parse"),
        (lambda: SVC(kernel="poly", degree=400, gamma=9).fit(D, Y), ValueError, "overflow"),
        (
            lambda: SVC(break_ties=True, decision_function_shape="ovo").fit(D, Y).predict(D),
            ValueError,
            "break_ties",
        ),
    ],
)
def test_impossible_requests_are_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call()
