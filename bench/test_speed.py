"""The regression suite: `fit` and `predict` of every estimator, on synthetic data."""

import pytest
from scipy import sparse

import fastml
from bench.synthetic import problem_for

MLP = {"max_iter": 3, "random_state": 0}
ONLINE = {"max_iter": 10, "tol": None}
GRID = {"Cs": [1, 10], "gammas": [0.02, 0.1], "cv": 3}
# name: (estimator, its parameters, rows, columns, classes, density)
CASES = {
    "Perceptron": ("Perceptron", ONLINE, 50_000, 30, 6, 1),
    "Perceptron-sparse": ("Perceptron", ONLINE, 5_000, 3_000, 6, 0.02),
    "DeltaRuleClassifier": ("DeltaRuleClassifier", ONLINE, 30_000, 30, 3, 1),
    "DeltaRuleRegressor": ("DeltaRuleRegressor", ONLINE, 50_000, 30, 0, 1),
    "MLPClassifier": ("MLPClassifier", MLP, 10_000, 100, 10, 1),
    "MLPRegressor": ("MLPRegressor", MLP, 20_000, 20, 0, 1),
    "SVC": ("SVC", {}, 10_000, 20, 2, 1),
    "SVC-classes": ("SVC", {}, 5_000, 20, 8, 1),
    "SVC-wide": ("SVC", {}, 3_000, 400, 2, 1),
    "SVC-sparse": ("SVC", {}, 3_000, 3_000, 2, 0.02),
    "NuSVC": ("NuSVC", {}, 6_000, 20, 2, 1),
    "SVR": ("SVR", {}, 4_000, 20, 0, 1),
    "NuSVR": ("NuSVR", {}, 4_000, 20, 0, 1),
    "OneClassSVM": ("OneClassSVM", {}, 10_000, 20, 0, 1),
    "LinearSVC": ("LinearSVC", {"loss": "hinge"}, 50_000, 50, 2, 1),
    "LinearSVC-sparse": ("LinearSVC", {}, 3_000, 6_000, 4, 0.01),
    "LinearSVR": ("LinearSVR", {}, 50_000, 50, 0, 1),
    "HardMarginSVC": ("HardMarginSVC", {}, 10_000, 50, 2, 1),
    "SVCCV": ("SVCCV", GRID, 2_000, 20, 2, 1),
    "SVRCV": ("SVRCV", GRID, 1_000, 20, 0, 1),
}

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*max_iter=3 "),
    pytest.mark.benchmark(max_time=0.3, min_rounds=3),
]


@pytest.fixture(params=CASES)
def case(request):
    name, params, *shape = CASES[request.param]
    model = getattr(fastml, name)(**params)
    X, y = problem_for(model, *shape)
    return model, sparse.csr_array(X) if shape[-1] < 1 else X, y


def test_fit(benchmark, case):
    model, X, y = case
    assert benchmark(model.fit, X, y).n_features_in_ == X.shape[1]


def test_predict(benchmark, case):
    model, X, y = case
    assert len(benchmark(model.fit(X, y).predict, X)) == len(y)
