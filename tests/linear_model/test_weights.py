"""A linear model is its `coef_` and `intercept_`, however it came by them."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone, is_classifier

from fastml import DeltaRuleClassifier, DeltaRuleRegressor, LinearSVC, LinearSVR, Perceptron
from tests.support import D, Y, needs_sklearn, problem_for, scores

LEARNERS = [
    Perceptron(tol=None, max_iter=2),
    Perceptron(tol=None, max_iter=2, average=True),
    DeltaRuleClassifier(tol=None, max_iter=2),
    DeltaRuleRegressor(tol=None, max_iter=2),
    DeltaRuleRegressor(tol=None, max_iter=2, learning_rate=0.01),
]
SAVED = Path(__file__).parents[1] / "saved_models"


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("model", [*LEARNERS, Perceptron(tol=None, max_iter=2, pocket=True)])
@pytest.mark.parametrize("name", ["coef_", "intercept_"])
@pytest.mark.parametrize("round_trip", [lambda model: model, reloaded])
def test_a_warm_fit_starts_from_edited_weights(model, name, round_trip):
    model = clone(model).set_params(shuffle=False, warm_start=True).fit(D, Y)
    if not getattr(model, "pocket", False):
        model.partial_fit(D, Y)
    getattr(model, name)[...] += 5
    model = round_trip(model)
    assert_allclose(scores(model, D), (D @ model.coef_.T + model.intercept_).ravel())
    fresh = clone(model).fit(D, Y, coef_init=model.coef_, intercept_init=model.intercept_)
    assert_array_equal(scores(model.fit(D, Y), D), scores(fresh, D))


@pytest.mark.parametrize("model", LEARNERS)
def test_partial_fit_starts_from_assigned_weights(model):
    """Rows that the assigned weights get exactly right move nothing."""
    model = clone(model).fit(D, Y).partial_fit(D, Y)
    model.coef_, model.intercept_ = np.reshape([0.0, 0, 1], model.coef_.shape), np.zeros(1)
    X = np.column_stack([D[:, :2], np.where(Y, 1, -1)])
    model.partial_fit(X, Y if is_classifier(model) else X[:, 2])
    assert_allclose(np.append(model.coef_, model.intercept_), [0, 0, 1, 0], atol=1e-12)


@pytest.mark.parametrize("model", [*LEARNERS, LinearSVC(), LinearSVR()])
@pytest.mark.parametrize("form", [np.ndarray.tolist, np.float32, np.asfortranarray])
def test_weights_given_by_hand_predict_and_train_on(model, form):
    X, y = problem_for(model, n_classes=3)
    source, model = clone(model).fit(X, y), clone(model)
    model.coef_, model.intercept_ = form(source.coef_), form(source.intercept_)
    if is_classifier(model):
        model.classes_ = [0, 1, 2]
    assert_allclose(scores(reloaded(model), X), scores(source, X), atol=1e-5)
    assert model.score(X, y) == pytest.approx(source.score(X, y))
    with pytest.raises(ValueError, match="features"):
        model.predict(X[:, 1:])
    if hasattr(model, "partial_fit"):
        fresh = clone(model).fit(X, y, coef_init=model.coef_, intercept_init=model.intercept_)
        warm = reloaded(model).set_params(warm_start=True).fit(X, y)
        assert_array_equal(scores(warm, X), scores(fresh, X))
        assert model.partial_fit(X, y).n_features_in_ == X.shape[1]


def test_classes_given_by_hand_keep_their_order():
    model = Perceptron()
    model.coef_, model.intercept_, model.classes_ = [[1.0]], [0.0], ["low", "high"]
    model.partial_fit([[-1], [1]], ["low", "high"], classes=["high", "low"])
    assert model.mistakes_.tolist() == [0]
    assert model.predict([[-1], [1]]).tolist() == ["low", "high"]


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@needs_sklearn("1.9", "added sparse_interface")
def test_sparsify_gives_what_scikit_learn_gives(interface):
    with sklearn.config_context(sparse_interface=interface):
        ours, theirs = (
            kind().fit(D, Y).sparsify() for kind in (Perceptron, linear_model.Perceptron)
        )
    assert (type(ours.coef_), ours.coef_.shape) == (type(theirs.coef_), theirs.coef_.shape)


@pytest.mark.parametrize("y", [D[:, 0], D[:, :1], D[:, :2]])
def test_sparsify_and_densify_keep_a_regressor_s_shapes(y):
    model = DeltaRuleRegressor().fit(D, y)
    coef, expected = model.coef_, model.predict(D)
    assert_array_equal(reloaded(model.sparsify().sparsify()).predict(D), expected, strict=True)
    assert_array_equal(model.densify().coef_, coef, strict=True)


@pytest.mark.parametrize("form", [sparse.csr_matrix, np.float32])
def test_predict_does_not_copy_wide_weights(form):
    X = sparse.random_array(
        (50, 2**17), density=1e-4, format="csr", random_state=np.random.default_rng(0)
    )
    model = Perceptron()
    coef = X[:20].toarray().astype(np.float32)
    model.coef_, model.intercept_ = form(coef), np.zeros(20)
    tracemalloc.start()
    found = model.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, X @ coef.T)
    assert peak < coef.nbytes / 4


@pytest.mark.parametrize("model", [Perceptron(average=True), DeltaRuleClassifier(), LinearSVC()])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model.coef_.indices.put(0, 10**6),
        lambda model: model.coef_.indices.put(0, -1),
        lambda model: model.coef_.indptr.put(1, 10**6),
        lambda model: setattr(model.coef_, "data", model.coef_.data[1:]),
        lambda model: setattr(model, "intercept_", np.zeros(2)),
        lambda model: setattr(model, "classes_", np.arange(2)),
        lambda model: setattr(model, "n_features_in_", 99),
    ],
)
def test_malformed_state_is_refused_at_load(model, spoil):
    model = clone(model).fit(*problem_for(model, n_classes=3)).sparsify()
    spoil(model)
    with pytest.raises(ValueError, match=r"coef_|intercept_"):
        reloaded(model)


def test_an_average_saved_in_format_1_goes_on():
    model, X, _ = pickle.loads((SAVED / "format_1/Perceptron-average.pickle").read_bytes())
    assert model.n_iter_no_change == "auto"
    whole = clone(model).fit(X, X[:, 0] > 0).partial_fit(X, X[:, 1] > 0)
    assert_allclose(model.partial_fit(X, X[:, 1] > 0).coef_, whole.coef_)


def test_a_stream_saved_in_format_1_goes_on():
    model, X, _ = pickle.loads((SAVED / "format_1/DeltaRuleRegressor-stream.pickle").read_bytes())
    for _ in range(5):
        model.partial_fit(X, X.sum(1))
    assert model.score(X, X.sum(1)) > 0.999


@pytest.mark.parametrize("kind", [Perceptron, DeltaRuleClassifier, LinearSVC])
def test_integer_labels_of_dtype_object_are_scored(kind):
    boxed = Y.astype(int).astype(object)
    model = kind().fit(D, boxed)
    assert model.score(D, boxed) == model.score(D, Y.astype(int)) > 0.5
