"""The searches' preprocessors, with imbalanced-learn's samplers among them."""

import numpy as np
import pytest
from imblearn import pipeline as sampling
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import StandardScaler

from fastml import SVC, SVCCV
from tests.support import D, Y
from tests.svm.test_search import Shift, assert_same_results, frame_problem, profit, rivals


def test_without_routing_a_prefix_sends_metadata_to_the_preprocessor():
    trust, steps = np.arange(60.0) ** 3, [("shift", Shift()), ("smote", SMOTE(random_state=0))]
    ours, theirs = rivals(steps[:1])
    ours.fit(D, Y, preprocessor__trust=trust)
    assert_same_results(ours, theirs.fit(D, Y, shift__trust=trust), D)
    ours, theirs = rivals(steps, kind=sampling.Pipeline, preprocessor=sampling.Pipeline(steps))
    ours.fit(D, Y, preprocessor__shift__trust=trust)
    assert_same_results(ours, theirs.fit(D, Y, shift__trust=trust), D)


class Cube:
    """The least that a pipeline accepts."""

    def get_params(self, deep=False):
        return {}

    def fit(self, X, y):
        return self

    def transform(self, X):
        return X + X**3 / 9


@pytest.mark.parametrize(
    "steps",
    [
        [("smote", SMOTE(random_state=0))],
        [("scaler", StandardScaler()), ("under", RandomUnderSampler(random_state=0))],
        [("smote", SMOTE(random_state=0)), ("skip", "passthrough"), ("svm_", SelectKBest(k=2))],
        [("cube", Cube())],
        [("skip", "passthrough")],
    ],
)
@pytest.mark.parametrize("scoring", ["balanced_accuracy", profit])
def test_any_step_of_a_pipeline_can_be_the_preprocessor(steps, scoring):
    X, y = frame_problem(4)
    y = (y == 0) * 1
    preprocessor = steps[0][1] if len(steps) == 1 else sampling.Pipeline(steps)
    ours, theirs = rivals(steps, kind=sampling.Pipeline, preprocessor=preprocessor, scoring=scoring)
    assert_same_results(ours.fit(X, y), theirs.fit(X, y), X)
    again = clone(ours.best_estimator_).fit(X, y)
    assert_allclose(again.decision_function(X), ours.decision_function(X), atol=1e-5)


def test_weights_follow_the_rows_that_a_sampler_picks():
    weights, sampler = np.linspace(0.1, 3, 60), RandomUnderSampler(random_state=0)
    search = SVCCV(preprocessor=sampler, standardize=False).fit(D, Y, weights)
    X, y = sampler.fit_resample(D, Y)
    expected = SVC(**search.best_params_).fit(X, y, weights[sampler.sample_indices_])
    assert_allclose(search.decision_function(D), expected.decision_function(D))
    with pytest.raises(ValueError, match="cannot follow the rows through SMOTE"):
        SVCCV(preprocessor=SMOTE()).fit(D, Y, weights)
