"""Published results. These run only where FASTML_DATA names the data."""

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import MinMaxScaler

from bench.datasets import REGRESSION, load_raw
from fastml import SVC, SVCCV, SVR, DeltaRuleRegressor, LinearSVC, LinearSVR
from tests.svm.optimality import kkt_violation

pytestmark = pytest.mark.usefixtures("data_folder")


@pytest.fixture
def svmguide1(data_folder):
    (X, y), (X_test, y_test) = (
        load_svmlight_file(data_folder / name) for name in ("svmguide1", "svmguide1.t")
    )
    return X.toarray(), y, X_test.toarray(), y_test


@pytest.mark.parametrize(
    ("scaled", "C", "gamma", "n_right", "objective"),
    [
        (False, 1, 0.25, 2677, -1061.528918),
        (True, 1, 0.25, 3846, -507.307046),
        (True, 2, 2, 3875, None),
    ],
)
def test_svmguide1(svmguide1, scaled, C, gamma, n_right, objective):
    X, y, X_test, y_test = svmguide1
    if scaled:
        X, X_test = map(MinMaxScaler((-1, 1)).fit(X).transform, (X, X_test))
    model = SVC(C=C, gamma=gamma).fit(X, y)
    # The published count for the second case rests on a test row 2e-4 from the boundary, well
    # within tol. The exact optimum has that row wrong, as does LIBSVM at a tighter tol.
    assert (model.predict(X_test) == y_test).sum() == n_right - (scaled and C == 1)
    assert objective is None or model.objective_[0] == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize("gamma", ["scale", 1e-3])
@pytest.mark.parametrize(
    ("name", "model"), [("shuttle", SVC(C=10)), ("cal_housing", SVR(C=1e4))], indirect=["model"]
)
def test_kernel_machines_are_optimal_on_unscaled_data(name, model, gamma):
    X, y = (part[:6000] for part in load_raw(name)[:2])
    y = y == 1 if name == "shuttle" else y
    assert kkt_violation(model.set_params(gamma=gamma).fit(X.astype(np.float32), y), X, y) <= 1e-3


@pytest.mark.parametrize("name", ["cal_housing", "casp"])
def test_default_delta_rule_reaches_least_squares(name):
    X, y, _, _ = load_raw(name)
    standardised = (X - X.mean(0)) / X.std(0)
    best = LinearRegression().fit(standardised, y).score(standardised, y)
    assert DeltaRuleRegressor().fit(X, y).score(X, y) > best - 0.005


def test_the_default_search_needs_no_scaling(svmguide1):
    X, y, X_test, y_test = svmguide1
    assert SVCCV().fit(X, y).score(X_test, y_test) >= 0.965


@pytest.mark.parametrize(
    "name", ["a9a", "w8a", "magic", "letter", "shuttle", "covtype", "cal_housing", "casp"]
)
def test_linear_machines_converge_on_unscaled_data(name):
    model = LinearSVR() if name in REGRESSION else LinearSVC()
    assert np.max(model.fit(*load_raw(name)[:2]).duality_gap_) <= model.tol
