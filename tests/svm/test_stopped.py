"""Wherever a fit stops, its intercept suits its coefficients and its warning is true."""

import re
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from fastml import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, _budget
from fastml._solvers import smo
from fastml.svm import _stand_in, _subsamples
from tests.support import classification, gram, problem_for, regression_targets, samples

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
@pytest.mark.slow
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


@pytest.fixture
def slow_clock(monkeypatch):
    """Time passes with SMO's work alone: a second for each million kernel values, roughly."""
    seconds, run = [0.0], _budget.Budget.run

    class Timed:
        def __init__(self, solver, n_rows):
            self.solver, self.n_rows = solver, n_rows
            self.progress, self.stop = solver.progress, solver.stop

        def advance(self, _):
            before, is_done = self.progress()[2], self.solver.advance(0)
            seconds[0] += 1e-6 * self.n_rows * (self.progress()[2] - before) + 1e-4
            return is_done

    def solve(self, rows, *others, original=smo.Smo._solve):
        def timed(budget, solver, *rest):
            return run(budget, Timed(solver, rows.X.shape[0]), *rest)

        with monkeypatch.context() as inner:
            inner.setattr(_budget.Budget, "run", timed)
            return original(self, rows, *others)

    monkeypatch.setattr(smo.Smo, "_solve", solve)
    for module in (_budget, _stand_in, _subsamples):
        monkeypatch.setattr(module, "perf_counter", lambda: seconds[0])
    return seconds


@pytest.mark.parametrize(
    "model",
    [SVC(C=10), SVC(C=10, probability=True, random_state=0), NuSVC(), SVR(C=10), NuSVR(C=10)],
    indirect=True,
)
@pytest.mark.slow
def test_a_fit_cut_short_rivals_the_subsample_of_a_quarter_of_the_time(model, slow_clock):
    X, y = problem_for(model, 34_000, 6, 3)
    (T, X), (t, y) = np.split(X, [4000]), np.split(y, [4000])
    expected = model.fit(X[:6000], y[:6000]).score(T, t)
    with pytest.warns(ConvergenceWarning, match="subsample") as caught:
        model.set_params(max_time=4 * slow_clock[0]).fit(X, y)
    # On this clock one round of the whole fit takes an eighth of the time, which a check may lose.
    assert int(re.search(r"of ([\d,]+) rows", str(caught[0].message))[1].replace(",", "")) > 3000
    assert model.score(T, t) >= expected - 0.01
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert (model.fit_status_, model.shape_fit_) == (1, X.shape)
    assert np.isnan(model.duality_gap_).all()


def test_a_precomputed_kernel_cut_short_takes_the_values_of_all_the_rows(slow_clock):
    X, y = classification(5000, 4)
    with pytest.warns(ConvergenceWarning, match="subsample"):
        model = SVC(C=100, kernel="precomputed", max_time=20).fit(gram(X, X), y)
    assert model.score(gram(X, X), y) > 0.85


def test_a_time_limit_that_is_not_reached_changes_no_bit(slow_clock):
    X, y = classification(8000, 6)
    expected = SVC().fit(X, y).dual_coef_
    model = SVC(max_time=1.5 * slow_clock[0]).fit(X, y)
    assert model.fit_status_ == 0
    assert_array_equal(model.dual_coef_, expected)
