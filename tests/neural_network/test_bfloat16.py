"""Training with products in bfloat16."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastml import MLPClassifier, MLPRegressor
from tests.features import needs_feature, without_feature
from tests.neural_network.reference import raw_scores
from tests.support import classification, regression_targets, samples

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = samples(601, 7).astype(np.float32)
TARGET = regression_targets(X, noise=0.1)


def regressor(sizes=(33, 17), **params):
    defaults = {"max_iter": 5, "random_state": 0, "precision": "bfloat16"}
    return MLPRegressor(hidden_layer_sizes=sizes, **(defaults | params))


@pytest.mark.parametrize(
    ("params", "samples", "cause"),
    [({"solver": "lbfgs"}, X, "lbfgs takes no"), ({}, sparse.csr_array(X), "X is sparse")],
)
def test_what_has_no_use_for_it_is_refused(params, samples, cause):
    with pytest.raises(ValueError, match=cause):
        regressor(**params).fit(samples, TARGET)


def test_without_the_instruction_it_warns_and_trains_in_float32():
    with without_feature("bf16"), pytest.warns(UserWarning, match="Training is in float32"):
        model = regressor().fit(X, TARGET)
    assert model.loss_curve_ == regressor(precision="auto").fit(X, TARGET).loss_curve_


@needs_feature("bf16")
class TestWithTheInstruction:
    @pytest.mark.parametrize(
        "params",
        [{}, {"solver": "sgd"}, {"activation": "gelu", "dropout": 0.2}, {"early_stopping": True}],
    )
    @pytest.mark.parametrize("n_classes", [2, 5])
    def test_it_follows_float32_closely(self, params, n_classes):
        X, y = classification(601, 31, n_classes)
        model = MLPClassifier((65, 49), max_iter=10, batch_size=51, random_state=0, **params)
        exact = model.fit(X.astype(np.float32), y).loss_curve_
        rounded = model.set_params(precision="bfloat16").fit(X.astype(np.float32), y).loss_curve_
        assert rounded != exact
        assert_allclose(rounded, exact, rtol=0.02)

    @pytest.mark.parametrize(
        ("sizes", "batch_size"), [((64, 64), 120), ((400, 401), 200), ((33,), 601), ((), 1)]
    )
    def test_threads_and_pieces_change_no_bit(self, sizes, batch_size):
        whole = regressor(sizes, batch_size=batch_size, max_iter=3, n_jobs=1).fit(X, TARGET)
        for n_jobs in (2, 7):
            pieces = clone(whole).set_params(n_jobs=n_jobs)
            for _ in range(3):
                pieces = pickle.loads(pickle.dumps(pieces.partial_fit(X, TARGET)))
            assert pieces.loss_curve_ == whole.loss_curve_
            assert_array_equal(pieces.coefs_[0], whole.coefs_[0])

    def test_a_saved_model_predicts_in_float32_on_any_processor(self):
        model = regressor().fit(X, TARGET)
        expected = raw_scores(model.coefs_, model.intercepts_, X.astype(float), "relu")[:, 0]
        assert_allclose(model.predict(X), expected, atol=1e-5)
        with without_feature("bf16"):
            loaded = pickle.loads(pickle.dumps(model))
            assert_allclose(loaded.predict(sparse.csr_array(X)), expected, atol=1e-5)

    def test_float64_samples_give_float32_weights(self):
        model = regressor(precision="auto", warm_start=True).fit(X.astype(float), TARGET)
        model.set_params(precision="bfloat16").fit(X.astype(float), TARGET)
        assert model.coefs_[0].dtype == np.float32
        assert model.loss_curve_[-1] < model.loss_curve_[4]

    def test_offsets_beyond_float32_are_taken_off_before_rounding(self):
        raw = X.astype(float) + 1e10
        model = regressor(max_iter=60, batch_size=32).fit(raw, TARGET)
        assert model.score(raw, TARGET) > 0.9
