"""The processor's features: each can be turned off, and VNNI changes no bit."""

import os

import pytest
from numpy.testing import assert_array_equal

from fastml import SVC, _core
from tests.features import needs_feature, without_feature
from tests.support import classification, run_python


@pytest.mark.parametrize("name", _core.FEATURES)
def test_a_feature_is_turned_off_alone(name):
    before = _core.active_features()
    with without_feature(name):
        assert _core.active_features() == [each for each in before if each != name]
    assert _core.active_features() == before


def features_under(**variables):
    code = """
try:
    from fastml import _core
    print(_core.active_features())
except ImportError as error:
    print(error)
"""
    return run_python(code, os.environ | variables).strip()


@pytest.mark.slow
def test_the_environment_turns_features_off():
    assert features_under(FASTML_DISABLE=",".join(_core.FEATURES)) == "[]"
    assert features_under(FASTML_ISA="baseline") == "[]"
    assert "FASTML_DISABLE has 'mmx'" in features_under(FASTML_DISABLE="mmx")


@needs_feature("vnni")
@pytest.mark.parametrize("n_columns", [200, 333])
def test_vnni_gives_the_same_bits(n_columns):
    X, y = classification(1500, n_columns, 2)

    def fit():
        model = SVC(precision="float32").fit(X, y)
        return model.dual_coef_, model.decision_function(X)

    with without_feature("vnni"):
        expected = fit()
    for found, wanted in zip(fit(), expected):
        assert_array_equal(found, wanted)
