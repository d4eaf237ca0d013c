"""Every estimator, set up to fit small data quickly and without warnings."""

import pytest

import fastml

_SHORT_MLP = {"hidden_layer_sizes": (9,), "tol": 1e9, "n_iter_no_change": 3, "random_state": 0}

ESTIMATORS = [
    fastml.Perceptron(),
    fastml.DeltaRuleClassifier(),
    fastml.DeltaRuleRegressor(),
    fastml.SGDClassifier(random_state=0),
    # Some tests have unscaled rows, on which a squared loss diverges.
    fastml.SGDRegressor("epsilon_insensitive", eta0=0.1, random_state=0),
    fastml.MLPClassifier(**_SHORT_MLP),
    fastml.MLPRegressor(**_SHORT_MLP),
    fastml.SVC(),
    fastml.NuSVC(),
    fastml.SVR(),
    fastml.NuSVR(),
    fastml.OneClassSVM(),
    fastml.LinearSVC(),
    fastml.LinearSVR(),
    fastml.HardMarginSVC(),
    fastml.LocalSVC(),
    fastml.LocalSVR(),
    fastml.SVCCV(Cs=[1, 10], gammas=[0.1], cv=2),
    fastml.SVRCV(Cs=[1, 10], gammas=[0.1], cv=2),
    fastml.LinearSVCCV(Cs=[1, 10], cv=2),
    fastml.LinearSVRCV(Cs=[1, 10], cv=2),
]


def each(models=ESTIMATORS):
    """Runs the test on a fresh clone of each, as `model`."""
    return pytest.mark.parametrize(
        "model", models, ids=lambda model: type(model).__name__, indirect=True
    )
