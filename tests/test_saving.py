"""Saved models open, whole, whichever way and by whichever release they were saved."""

import copy
import pickle
import re
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml import _base
from tests.estimators import ESTIMATORS, each
from tests.support import problem_for, scores

SAVED = Path(__file__).parent / "saved_models"


def through_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def through_a_memory_map(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops.io.dump(model, path)
    untrusted = skops.io.get_untrusted_types(file=path)
    assert {name.rpartition(".")[2] for name in untrusted} <= {*fastml.__all__, "csr_matrix"}
    return skops.io.load(path, trusted=untrusted)


@each()
@pytest.mark.parametrize("round_trip", [through_pickle, through_a_memory_map, through_skops])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_a_reloaded_model_predicts_and_goes_on_training_the_same(
    model, round_trip, container, tmp_path
):
    X, y = problem_for(model, n_classes=3)
    X = container(X)
    reloaded = round_trip(model.fit(X, y), tmp_path / "model")
    assert_array_equal(scores(reloaded, X), scores(model, X))
    if hasattr(model, "warm_start"):
        further = [each.set_params(warm_start=True).fit(X, y) for each in (model, reloaded)]
        assert_array_equal(*(scores(each, X) for each in further))


@pytest.mark.parametrize(
    "path",
    sorted(SAVED.glob("format_*/*.pickle")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_models_saved_in_every_format_still_predict_the_same(path):
    model, X, expected = pickle.loads(path.read_bytes())
    assert_allclose(scores(model, X), expected, atol=1e-10)


def test_the_current_format_has_a_saved_model_of_each_estimator():
    names = {path.stem for path in (SAVED / f"format_{_base.FORMAT_VERSION}").iterdir()}
    assert names == {type(model).__name__ for model in ESTIMATORS}


@each()
def test_a_saved_model_names_only_public_modules(model):
    X, y = problem_for(model, n_classes=3)
    named = set(re.findall(rb"cfastml[.\w]*", pickle.dumps(model.fit(X, y), protocol=2)))
    assert named <= {b"cfastml.svm", b"cfastml.linear_model", b"cfastml.neural_network"}
    assert named


def test_a_newer_format_is_refused_with_both_versions(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(_base, "FORMAT_VERSION", 99)
        future.setattr(_base, "__version__", "42.0")
        saved = pickle.dumps(fastml.SVC())
    with pytest.raises(ValueError, match=f"42.0 in format 99, but fastml {fastml.__version__}"):
        pickle.loads(saved)


@each([model for model in ESTIMATORS if not type(model).__name__.endswith("CV")])
def test_state_of_the_wrong_shape_is_an_error(model):
    X, y = problem_for(model, n_classes=4)
    model.fit(X, y)
    names = (
        ("coef_", "coefs_", "intercepts_", "_linear_coef")
        if getattr(model, "kernel", "linear") == "linear"
        else ("dual_coef_", "support_vectors_", "n_support_", "intercept_")
    )
    for name in filter(vars(model).__contains__, names):
        spoilt, value = copy.deepcopy(model), getattr(model, name)
        setattr(
            spoilt,
            name,
            [array[..., 1:] for array in value] if isinstance(value, list) else value[..., 1:],
        )
        with pytest.raises(ValueError, match=r"expected|alike|add up|units"):
            scores(pickle.loads(pickle.dumps(spoilt)), X)
