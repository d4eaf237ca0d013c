"""Every estimator follows scikit-learn's protocol."""

import inspect

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn import linear_model, neural_network, svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from tests.estimators import ESTIMATORS, each
from tests.support import needs_sklearn, problem_for, run_python, scores
from tests.test_input import SUPERVISED

WEIGHT_EQUIVALENCE = [
    f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")
]


def for_checks(model):
    name = type(model).__name__
    if name.startswith("MLP"):
        return type(model)(max_iter=100, learning_rate_init=0.01, hidden_layer_sizes=(20,))
    return clone(model).set_params(tol=1e-10) if "SV" in name else model


def excuses(model):
    name = type(model).__name__
    if "SV" not in name:
        return dict.fromkeys(WEIGHT_EQUIVALENCE, "a stochastic learner visits repeated rows apart")
    if name == "NuSVC":
        return {"check_class_weight_classifiers": "its class weights make any useful nu infeasible"}
    return {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [*map(for_checks, ESTIMATORS), fastml.HardMarginSVC(kernel="laplacian", gamma=1, tol=1e-9)],
    expected_failed_checks=excuses,
)
def test_estimator_checks(estimator, check):
    if isinstance(estimator, fastml.NuSVC):
        # Uneven weights need a small nu, and overlapping classes a large one.
        estimator = clone(estimator).set_params(nu=0.3 if "sample_weight" in repr(check) else 0.5)
    try:
        check(estimator)
    except (ValueError, AssertionError) as error:
        if not any(
            isinstance(each, fastml.NotSeparableError) for each in (error, error.__context__)
        ):
            raise
        pytest.skip("this check's data are not linearly separable")


def counterpart(model):
    modules = (svm, linear_model, neural_network)
    return next(
        (getattr(m, type(model).__name__) for m in modules if hasattr(m, type(model).__name__)),
        None,
    )


@each([model for model in ESTIMATORS if counterpart(model)])
@needs_sklearn("1.9", "has the defaults that we follow")
def test_signatures_extend_those_of_scikit_learn(model):
    for method in ("__init__", "fit", "partial_fit"):
        if not hasattr(counterpart(model), method):
            continue
        ours, theirs = (
            inspect.signature(getattr(kind, method)).parameters
            for kind in (type(model), counterpart(model))
        )
        assert list(ours)[: len(theirs)] == list(theirs)
        own_defaults = {
            "intercept_scaling",
            type(model) is fastml.Perceptron and "n_iter_no_change",
        }
        for name in theirs.keys() - own_defaults:
            assert (ours[name].default, ours[name].kind) == (
                theirs[name].default,
                theirs[name].kind,
            )


@each(SUPERVISED)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_works_inside_meta_estimators(model):
    X, y = problem_for(model, 150)
    if "learning_rate_init" in model.get_params():
        model.set_params(learning_rate_init=0.1, batch_size=16)
    bagging, stacking = (
        (BaggingClassifier, StackingClassifier)
        if is_classifier(model)
        else (BaggingRegressor, StackingRegressor)
    )
    wrappers = [
        make_pipeline(StandardScaler(), model),
        GridSearchCV(model, {"n_jobs": [1, 2]}, cv=2),
        bagging(model, n_estimators=3, random_state=0),
        stacking([("ours", model)], cv=2),
        *([CalibratedClassifierCV(model, cv=2)] if is_classifier(model) else []),
    ]
    for wrapper in wrappers:
        assert wrapper.fit(X, y).score(X, y) > 0.7


@each()
def test_weights_are_routed_as_metadata(model):
    X, y = problem_for(model)
    weights = np.linspace(0.5, 2, 60)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(model).set_fit_request(sample_weight=True)).fit(
            X, y, sample_weight=weights
        )
    assert_array_equal(scores(routed, X), scores(model.fit(X, y, sample_weight=weights), X))


def test_a_notebook_without_widgets_gets_no_warning():
    run_python("""
        import sys, types, warnings
        sys.modules["ipykernel.zmqshell"] = types.ModuleType("zmqshell")
        sys.modules["IPython"] = types.ModuleType("IPython")
        sys.modules["IPython"].get_ipython = object
        sys.modules["ipywidgets"] = None
        with warnings.catch_warnings(record=True, action="always") as caught:
            import fastml
            fastml.Perceptron(verbose=True).fit([[0], [1]], [0, 1])
        assert not caught, caught[0]
    """)
