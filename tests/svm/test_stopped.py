"""Wherever a fit stops, its intercept suits its coefficients and its warning is true."""

import re
from itertools import count

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastml import SVC, SVR, LinearSVC, LinearSVR, OneClassSVM, _budget
from tests.support import classification, regression_targets, samples

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def stop_after(monkeypatch, n_steps):
    """Makes each step of the core a slice of its own, and the time run out after this many."""
    calls = count(1)

    def has_time(self):
        self.timed_out = self.timed_out or next(calls) >= n_steps
        return not self.timed_out

    monkeypatch.setattr(_budget, "SLICE_SECONDS", 0)
    monkeypatch.setattr(_budget.Budget, "has_time", has_time)


def losses(model, X, y):
    """The loss as it is, with the best intercept, and with no weights either."""
    power = 1 + getattr(model, "loss", "").startswith("squared")
    if hasattr(model, "classes_"):
        signs = np.where(y, 1, -1)
        errors, targets = signs - model.decision_function(X), signs

        def loss(errors):
            return np.mean(np.maximum(0, signs * errors) ** power)
    else:
        errors, targets = y - model.predict(X), y

        def loss(errors):
            return np.mean(np.maximum(0, np.abs(errors) - model.epsilon))

    def least(errors):
        return min(loss(errors - b) for b in np.quantile(errors, np.linspace(0, 1, 201)))

    return loss(errors), least(errors), least(targets)


MODELS = [SVC(C=32, gamma=1), SVR(C=32), SVC(kernel="linear"), LinearSVC(dual=True), LinearSVR()]


def problem(model):
    X = samples(5000, 4)
    targets = regression_targets(X) + np.sin(3 * X[:, 0])
    return X, targets + 50 if "SVR" in type(model).__name__ else targets > 0.8


@pytest.mark.parametrize("n_steps", [1, 2, 3, 5, 8, 13, 21, 34, 55, 70, 89, 110, 144])
@pytest.mark.parametrize("model", MODELS, indirect=True)
def test_an_interrupted_fit_has_nearly_the_best_intercept(model, n_steps, monkeypatch):
    stop_after(monkeypatch, n_steps)
    X, y = problem(model)
    ours, best, constant = losses(model.fit(X, y), X, y)
    assert ours <= best + 0.03 * max(best, constant)


@pytest.mark.parametrize("max_iter", [1, 4, 60])
@pytest.mark.parametrize("model", MODELS, indirect=True)
def test_a_fit_that_ends_at_max_iter_has_the_best_intercept(model, max_iter):
    X, y = problem(model)
    ours, best, _ = losses(model.set_params(max_iter=max_iter).fit(X, y), X, y)
    assert ours <= best * 1.001


@pytest.mark.parametrize("n_steps", [1, 2, 3, 5, 8])
def test_an_interrupted_region_still_holds_its_share(n_steps, monkeypatch):
    stop_after(monkeypatch, n_steps)
    X = samples(8000, 4)
    assert np.mean(OneClassSVM(nu=0.3).fit(X).predict(X) < 0) == pytest.approx(0.3, abs=0.05)


def assert_each_class_had_its_iterations(X, y, max_iter):
    model = LinearSVC(loss="hinge", C=0.5, max_iter=max_iter)
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}") as caught:
        gaps = model.fit(X, y).duality_gap_
    reported = float(re.search(r"gap of (\S+)", str(caught[0].message))[1])
    assert reported == pytest.approx(gaps.max(), rel=0.06)
    assert gaps == pytest.approx(
        [model.fit(X, y == label).duality_gap_[0] for label in np.unique(y)]
    )


def test_each_class_has_its_own_max_iter_and_the_warning_gives_the_worst():
    X, y = classification(400, 700, 6)
    X[:, :300] *= 1 + 9 * (y > 2)[:, None] * np.linspace(0, 1, 300)
    assert_each_class_had_its_iterations(X[:, :1] * 5 + X, y, 24)


def test_each_class_of_clothes_has_its_own_max_iter(data_folder):
    archive = np.load(data_folder / "fashion_mnist.npz")
    assert_each_class_had_its_iterations(
        archive["X_train"][:1500] / 255, archive["y_train"][:1500], 40
    )
