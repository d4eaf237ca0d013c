"""A kernel machine's public attributes are its model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import SVC, SVR, HardMarginSVC, LinearSVC, LinearSVR, NuSVC, OneClassSVM
from tests.support import D, Y, problem_for, scores

MACHINES = [SVC(), SVC(kernel="linear"), NuSVC(), HardMarginSVC(), SVR(), OneClassSVM()]
each_machine = pytest.mark.parametrize("model", MACHINES, indirect=True)
each_container = pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])


def assert_scores(model, X, expected):
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(scores(each, X), expected, atol=1e-6)
        if hasattr(each, "classes_"):
            assert_array_equal(each.predict(X), scores(each, X) > 0)


@each_machine
def test_an_edited_or_assigned_intercept_is_obeyed(model):
    X, y = problem_for(model, 1500)
    before = scores(model.fit(X, y), X)
    model.predict(X)
    model.intercept_ += 5
    assert_scores(model, X, before + 5)
    model.intercept_[0] -= 4
    assert_scores(model, X, before + 1)
    model.intercept_ = [model.intercept_[0] - 1.5]
    assert_scores(model, X, before - 0.5)


@each_machine
@each_container
def test_coefficients_are_obeyed_if_assigned_and_refuse_an_edit(model, container):
    X, y = problem_for(model)
    before = scores(model.fit(container(X), y), X)
    for name in ("dual_coef_", "support_vectors_"):
        for each in (model, pickle.loads(pickle.dumps(model))):
            values = getattr(each, name)
            with pytest.raises(ValueError, match="read-only"):
                values *= 2
    assigned = model.dual_coef_ = model.dual_coef_ * 2
    assert_scores(model, X, 2 * before - model.intercept_)
    assigned *= 0
    assert_scores(model, X, 2 * before - model.intercept_)


def test_the_weights_of_every_pair_follow_assigned_support_vectors():
    model = SVC(kernel="linear", tol=1e-6).fit(*problem_for(SVC(), n_classes=4))
    before = model.coef_
    model.support_vectors_ = -model.support_vectors_
    assert_allclose(model.coef_, -before, atol=1e-5)


def test_an_assigned_offset_moves_the_boundary():
    model = OneClassSVM().fit(D)
    before = model.score_samples(D)
    model.offset_ = np.quantile(before, 0.1)
    assert_allclose(model.score_samples(D), before)
    assert (model.predict(D) < 0).sum() == 6


def spoilt_indices(matrix):
    matrix = matrix.copy()
    matrix.indices[0] = 10**8
    return matrix


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("dual_coef_", spoilt_indices),
        ("support_vectors_", spoilt_indices),
        ("_fitted_kernel", lambda kernel: (*kernel[:3], -1)),
        ("_fitted_kernel", lambda kernel: ("gauss", *kernel[1:])),
        ("_fitted_kernel", lambda kernel: ("rbf", -1.0, *kernel[2:])),
        ("n_support_", lambda sizes: np.array([-1, sizes.sum() + 1])),
        ("support_", lambda rows: rows + 60),
        ("classes_", lambda classes: classes[:1]),
    ],
)
def test_malformed_state_is_refused_at_load(name, spoil):
    state = SVC(kernel="poly").fit(sparse.csr_matrix(D), Y).__getstate__()
    with pytest.raises(ValueError, match=r"expected|add up|ind"):
        SVC().__setstate__(state | {name: spoil(state[name])})


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVR()], indirect=True)
def test_a_linear_machine_trains_on_from_weights_given_by_hand(model):
    X, y = problem_for(model)
    given = type(model)(warm_start=True)
    for name in {"coef_", "intercept_", "classes_"} & set(vars(model.fit(X, y))):
        setattr(given, name, getattr(model, name))
    assert_array_equal(given.predict(X), model.predict(X))
    assert_allclose(scores(given.fit(X, y), X), scores(model, X), atol=0.02)
