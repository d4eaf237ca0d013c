"""Each solver reaches the optimum on its own, and typical shapes get the route meant for them."""

from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import LinearConstraint, minimize
from sklearn import svm

import fastml
from bench import thresholds
from fastml._solvers import routes, rows
from fastml._solvers.hard_margin import ActiveSetSolver, ExactPenalty
from fastml._solvers.interior_point import InteriorPoint
from fastml._solvers.linear import LinearSolver
from fastml._solvers.low_rank import LowRank
from fastml._solvers.routes import NO_LIMIT
from fastml._solvers.smo import Smo, SmoTrial
from tests.support import classification, problem_for, scores

CACHE_BYTES = 1 << 24
SOLVERS = {
    "smo": Smo(NO_LIMIT, CACHE_BYTES),
    "smo in float32": Smo(NO_LIMIT, CACHE_BYTES, "float32"),
    "smo on a table": Smo(NO_LIMIT, CACHE_BYTES, tabulates=True),
    "smo without shrinking": Smo(NO_LIMIT, CACHE_BYTES, shrinking=False),
    "trial": SmoTrial(Smo(NO_LIMIT, CACHE_BYTES), 10**6),
    "cholesky": LinearSolver("cholesky", NO_LIMIT),
    "conjugate": LinearSolver("conjugate", NO_LIMIT),
    "descent": LinearSolver("descent", NO_LIMIT),
    "interior point": InteriorPoint(NO_LIMIT),
    "active set": ActiveSetSolver(NO_LIMIT),
    "penalty by interior point": ExactPenalty(InteriorPoint(NO_LIMIT)),
    "penalty by conjugate": ExactPenalty(LinearSolver("conjugate", NO_LIMIT)),
}
SMO = [name for name in SOLVERS if name.startswith("smo")]
AMONG_COLUMNS = ["cholesky", "conjugate", "descent", "interior point"]
PENALTIES = ["penalty by interior point", "penalty by conjugate"]


@pytest.fixture
def force(monkeypatch):
    return lambda *stages: monkeypatch.setattr(routes, "route", lambda *_: list(stages))


def assert_agrees_with_libsvm(name, n_classes=3, **params):
    model = getattr(fastml, name)(tol=1e-5, **params)
    X, y = problem_for(model, 150, 6, n_classes)
    oracle = getattr(svm, name)(tol=1e-8, **params).fit(X, y)
    assert_allclose(scores(model.fit(X, y), X), scores(oracle, X), atol=2e-3)


def constrained_minimum(objective, A, lower):
    """The least objective(z) with A @ z >= lower."""
    start, constraint = np.zeros(A.shape[1]), LinearConstraint(A, lower)
    result = minimize(objective, start, method="SLSQP", constraints=constraint, tol=1e-9)
    assert result.success
    return result.fun


@pytest.mark.parametrize("solver", SMO)
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_each_mode_of_smo_solves_a_gaussian_machine(name, solver, force):
    force(SOLVERS[solver])
    assert_agrees_with_libsvm(name)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_factor_of_the_kernel_solves_it_with_no_step_of_smo(name, kernel, force):
    force(Smo(1, CACHE_BYTES), LowRank(SOLVERS["smo"], 0))
    assert_agrees_with_libsvm(name, kernel=kernel, coef0=1)


@pytest.mark.parametrize("params", [{"kernel": "sigmoid", "coef0": -1}, {"gamma": 10}])
def test_smo_finishes_a_kernel_that_has_no_small_factor(params, monkeypatch):
    X, y = classification(600, 4)
    expected = fastml.SVC(tol=1e-6, **params).fit(X, y).decision_function(X)
    monkeypatch.setattr(routes, "CRAWLING_ITERATIONS", 50)
    monkeypatch.setattr(routes, "CRAWLING_ITERATIONS_PER_ROW", 0)
    found = fastml.SVC(tol=1e-6, **params).fit(X, y).decision_function(X)
    assert np.mean(np.sign(found) == np.sign(expected)) > 0.98


@pytest.mark.parametrize("solver", ["smo", "trial", *AMONG_COLUMNS])
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_each_solver_solves_the_linear_kernel(name, solver, force):
    force(SOLVERS[solver])
    assert_agrees_with_libsvm(name, kernel="linear")


@pytest.mark.parametrize("solver", ["smo", "trial", "interior point"])
@pytest.mark.parametrize("name", ["NuSVC", "NuSVR"])
def test_each_solver_solves_the_linear_kernel_with_a_nu(name, solver, force):
    force(SOLVERS[solver])
    assert_agrees_with_libsvm(name, kernel="linear")


@pytest.mark.parametrize(
    "brief",
    [
        SmoTrial(SOLVERS["smo"], 1),
        LinearSolver("descent", NO_LIMIT, n_iterations=1),
        LinearSolver("cholesky", NO_LIMIT, n_iterations=1),
    ],
    ids=["trial", "descent", "cholesky"],
)
@pytest.mark.parametrize("solver", AMONG_COLUMNS)
def test_a_stage_finishes_what_the_last_one_left(brief, solver, force):
    force(brief, SOLVERS[solver])
    assert_agrees_with_libsvm("SVC", kernel="linear")


@pytest.mark.parametrize("solver", AMONG_COLUMNS)
@pytest.mark.parametrize(("loss", "power"), [("hinge", 1), ("squared_hinge", 2)])
def test_each_solver_reaches_the_primal_optimum(loss, power, solver, force):
    """SciPy's unknowns are the 3 weights, the intercept and the 30 slacks."""
    force(SOLVERS[solver])
    X, y = classification(30, 3)
    signed = (2 * y - 1)[:, None] * np.c_[X, np.ones(30)]
    A = np.block([[signed, np.eye(30)], [0 * signed, np.eye(30)]])
    optimum = constrained_minimum(
        lambda z: z[:3] @ z[:3] / 2 + np.sum(z[4:] ** power), A, np.repeat([1, 0], 30)
    )
    model = fastml.LinearSVC(loss=loss, tol=1e-6).fit(X, y)
    slack = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    assert np.sum(model.coef_**2) / 2 + np.sum(slack**power) == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("solver", ["cholesky", "descent", "interior point"])
def test_each_solver_of_the_l1_penalty_agrees_with_liblinear(solver, force):
    force(SOLVERS[solver])
    X, y = classification(100, 6)
    params = {"penalty": "l1", "fit_intercept": False, "tol": 1e-8, "max_iter": 10**5}
    oracle = svm.LinearSVC(random_state=0, **params).fit(X, y)
    assert_allclose(fastml.LinearSVC(**params).fit(X, y).coef_, oracle.coef_, atol=1e-3)


@pytest.mark.parametrize("solver", ["descent", "interior point"])
@pytest.mark.filterwarnings("ignore:Liblinear failed to converge")
def test_each_solver_of_crammer_and_singer_agrees_with_liblinear(solver, force):
    force(SOLVERS[solver])
    X, y = classification(100, 6, 3)
    params = {"multi_class": "crammer_singer", "fit_intercept": False, "tol": 1e-8}
    oracle = svm.LinearSVC(random_state=0, **params).fit(X, y)
    assert_allclose(fastml.LinearSVC(**params).fit(X, y).coef_, oracle.coef_, atol=1e-3)


@pytest.mark.parametrize("solver", ["trial", "active set", *PENALTIES])
def test_each_solver_finds_the_hard_margin(solver, force):
    force(SOLVERS[solver])
    model = fastml.HardMarginSVC()
    X, y = problem_for(model, 60, 4)
    signed = (2 * y - 1)[:, None] * np.c_[X, np.ones(60)]
    squared_norm = constrained_minimum(lambda z: z[:4] @ z[:4], signed, 1)
    assert model.fit(X, y).margin_ == pytest.approx(squared_norm**-0.5, rel=1e-3)


class Routed(Exception):
    """Carries the stages out of `fit`, so that nothing need be solved."""


def route_of(model, X, y, monkeypatch):
    def raise_route(*arguments, route=routes.route):
        raise Routed(*route(*arguments))

    monkeypatch.setattr(routes, "route", raise_route)
    with pytest.raises(Routed) as routed:
        model.fit(X, y)
    return routed.value.args


NEWTON = ["cholesky", "InteriorPoint", "cholesky"]


@pytest.mark.parametrize(
    ("model", "shape", "expected"),
    [
        (fastml.SVC(), (1000, 20), ["Smo", "LowRank", "Smo"]),
        (fastml.LinearSVC(), (5000, 20), NEWTON),
        (fastml.LinearSVC(dual=True), (5000, 20), ["descent", *NEWTON]),
        (fastml.LinearSVR(), (200, 1000), ["descent", *NEWTON]),
        (fastml.LinearSVC(), (200, 10_000, 2, 0, 0.005), ["descent", "conjugate"]),
        (fastml.LinearSVC(penalty="l1"), (200, 10_000, 2, 0, 0.005), ["descent"]),
        (
            fastml.LinearSVC(multi_class="crammer_singer"),
            (500, 20, 5),
            ["descent", "InteriorPoint", "descent"],
        ),
        (fastml.SVC(kernel="linear"), (5000, 20), NEWTON),
        (fastml.SVC(kernel="linear"), (300, 20, 15), ["SmoTrial", *NEWTON]),
        (fastml.SVC(kernel="linear"), (200, 10_000), ["SmoTrial", "descent", "conjugate"]),
        (fastml.NuSVC(kernel="linear"), (1000, 20), ["SmoTrial", "InteriorPoint"]),
        (fastml.HardMarginSVC(), (200, 20), ["SmoTrial", "ActiveSetSolver", "ExactPenalty"]),
        (fastml.HardMarginSVC(), (20_000, 20), ["ActiveSetSolver", "ExactPenalty"]),
        (fastml.HardMarginSVC(kernel="rbf"), (1000, 20), ["SmoTrial", "ActiveSetSolver"]),
    ],
    ids=str,
)
def test_a_typical_shape_gets_its_route(model, shape, expected, monkeypatch):
    X, y = problem_for(model, *shape)
    stages = route_of(model, X if X.all() else sparse.csr_array(X), y, monkeypatch)
    names = [getattr(stage, "method", type(stage).__name__) for stage in stages]
    assert [name for name, _ in groupby(names)] == expected


@pytest.mark.parametrize(
    ("n_classes", "scale", "first"), [(8, 0.1, "descent"), (8, 1, "cholesky"), (3, 0.1, "cholesky")]
)
def test_tall_embeddings_of_many_classes_start_with_descent(n_classes, scale, first, monkeypatch):
    X, y = classification(7000, 210, n_classes)
    assert route_of(fastml.LinearSVC(), scale * X, y, monkeypatch)[0].method == first


def test_a_linear_hard_margins_trial_does_not_grow_with_the_rows(monkeypatch):
    """Classes that overlap use all of it before they are refused."""
    model = fastml.HardMarginSVC()
    few, many = (route_of(model, *problem_for(model, n, 20), monkeypatch)[0] for n in (500, 5000))
    assert few.n_iterations == many.n_iterations < 10_000


@pytest.mark.parametrize(
    ("shape", "precision", "tabulates"),
    [
        ((50, 5), "float64", False),
        ((2000, 20), "auto", False),
        ((400, 300, 20), "float64", True),
        ((100, 300), "float64", True),
    ],
)
def test_smo_gets_the_mode_that_suits_the_shape(shape, precision, tabulates, monkeypatch):
    smo, *_ = route_of(fastml.SVC(), *classification(*shape), monkeypatch)
    assert (smo.precision, smo.tabulates) == (precision, tabulates)


def test_every_threshold_is_timed():
    constants = {
        name
        for module in (routes, rows)
        for name, value in vars(module).items()
        if name.isupper() and not name.startswith("_") and type(value) in (int, float, tuple)
    }
    assert constants - thresholds.NOT_THRESHOLDS == set(thresholds.cases())
