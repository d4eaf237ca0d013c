import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from fastml import SVC, HardMarginSVC, NotSeparableError, Perceptron, theory
from tests.support import D, Y, samples

LINE = np.arange(1.0, 21)[:, None]


def on_a_sphere_with_margin(n_rows, n_columns, margin, seed):
    """Unit rows whose first coordinate is at least `margin` in size, and its sign."""
    rng = np.random.default_rng(seed)
    first = rng.choice([-1, 1], n_rows) * rng.uniform(margin, 1, n_rows)
    rest = rng.normal(size=(n_rows, n_columns - 1))
    rest *= (np.sqrt(1 - first**2) / np.linalg.norm(rest, axis=1))[:, None]
    return np.column_stack([first, rest]), first > 0


def test_the_free_and_the_homogeneous_margin_differ():
    y = LINE[:, 0] > 10
    assert theory.margin(LINE, y) == pytest.approx(0.5)
    assert theory.margin(LINE, y, intercept_scaling=1) == pytest.approx(1 / np.hypot(2, 21))
    assert theory.margin(LINE - 10.25, y, intercept_scaling=0) == pytest.approx(0.25)
    assert not theory.is_separable(LINE, y, intercept_scaling=0)
    with pytest.raises(NotSeparableError):
        theory.margin(D, Y)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_radius(container):
    X = samples(30, 4, density=0.4) + np.array([0, 0, 1e8, 0])
    assert theory.radius(container(X)) == pytest.approx(np.linalg.norm(X - X.mean(0), axis=1).max())
    assert theory.radius(container(LINE), intercept_scaling=1) == pytest.approx(np.hypot(20, 1))


@pytest.mark.parametrize("intercept_scaling", [None, 2])
def test_the_nearest_row_lies_at_the_margin(intercept_scaling):
    y = D[:, 0] > 0.3
    model = HardMarginSVC(intercept_scaling=intercept_scaling).fit(D, y)
    distances = theory.distance(
        D, model.coef_, model.intercept_, intercept_scaling=intercept_scaling
    )
    assert_allclose(
        (distances * (2 * y - 1)).min(),
        [model.margin_[0], theory.margin(D, y, intercept_scaling=intercept_scaling)],
    )


def test_slack_completes_the_soft_margin_objective():
    model = SVC(kernel="linear", C=2, tol=1e-8).fit(D, Y)
    slack = theory.slack(D, Y, model.coef_, model.intercept_)
    assert np.square(model.coef_).sum() / 2 + 2 * slack.sum() == pytest.approx(-model.objective_[0])
    assert np.mean(slack < 1) == model.score(D, Y)


@given(st.integers(2, 30), st.sampled_from([0.02, 0.1, 0.4]), st.integers(0, 999), st.booleans())
def test_the_perceptron_keeps_within_its_mistake_bound(n_columns, margin, seed, fit_intercept):
    X, y = on_a_sphere_with_margin(80, n_columns, margin, seed)
    X += fit_intercept * 0.5
    model = Perceptron(fit_intercept=fit_intercept, random_state=seed).fit(X, y)
    assert model.converged_
    assert model.mistakes_.sum() <= theory.perceptron_mistake_bound(
        X, y, intercept_scaling=float(fit_intercept)
    )


@pytest.mark.parametrize("n_columns", [2, 20, 200, 2000])
def test_hard_svm_keeps_within_its_error_bound_in_any_dimension(n_columns):
    X, y = on_a_sphere_with_margin(3000, n_columns, 0.5, 0)
    bound = theory.hard_svm_error_bound(np.hypot(1, 0.1), 0.5, 1000)
    assert (
        1 - HardMarginSVC(intercept_scaling=0.1).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
        <= bound
        < 0.25
    )


@given(st.floats(1, 50), st.floats(0.01, 0.9), st.floats(1e-6, 0.5))
def test_sample_complexity_inverts_the_error_bound(radius, error, delta):
    n_samples = theory.hard_svm_sample_complexity(radius, 1, error, delta)
    assert (
        theory.hard_svm_error_bound(radius, 1, n_samples, delta)
        <= error
        < theory.hard_svm_error_bound(radius, 1, n_samples - 1, delta)
    )


def test_the_error_bound_has_the_published_form():
    assert theory.hard_svm_error_bound(3, 0.5, 400, 0.1) == pytest.approx(
        np.sqrt(4 * 36 / 400) + np.sqrt(2 * np.log(20) / 400)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.margin(D, np.arange(60) % 3), "two classes"),
        (lambda: theory.distance(D, [0, 0, 0]), "zeros"),
        (lambda: theory.distance(D, [1, 2]), "3 features"),
        (lambda: theory.hard_svm_error_bound(1, 2, 10), "exceed"),
        (lambda: theory.hard_svm_sample_complexity(1, 0.1, 0.1, delta=2), "delta"),
        (
            lambda: theory.perceptron_mistake_bound(D, Y, intercept_scaling=-1),
            "intercept_scaling",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
