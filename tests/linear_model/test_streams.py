"""Wide, sparse batches, which train only their own columns."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

from fastml import DeltaRuleClassifier, DeltaRuleRegressor, Perceptron, SGDClassifier, SGDRegressor
from fastml.linear_model import _online
from tests.linear_model.test_perceptron import documents

WIDTH = 40_000
MODELS = [
    Perceptron(),
    Perceptron(average=True),
    Perceptron(penalty="elasticnet", alpha=0.01, average=True),
    Perceptron(penalty="l2", alpha=2),
    SGDClassifier(),
    SGDClassifier("log_loss", penalty="l1", alpha=0.003, average=True),
    SGDClassifier(average=25, learning_rate="pa1"),
    SGDClassifier(average=True, learning_rate="constant", eta0=1, alpha=0.2),
    SGDRegressor(penalty="elasticnet", alpha=0.05, eta0=0.1),
    DeltaRuleClassifier(learning_rate=0.05, batch_size=3),
    DeltaRuleRegressor(learning_rate=0.05),
    DeltaRuleClassifier(),
    DeltaRuleRegressor(fit_intercept=False),
]
each = pytest.mark.parametrize("model", MODELS, ids=repr)


def batches(count=12, width=WIDTH):
    rng = np.random.default_rng(0)
    words = rng.choice(width, 150, replace=False)
    for number in range(count):
        places = np.arange(10).repeat(4), rng.choice(words, 40)
        values = rng.random(40) * (number != 5)
        X = sparse.csr_array((values, places), shape=(10, width))
        X.eliminate_zeros()
        yield X, rng.integers(3, size=10)


def learn(model, X, y):
    return model.partial_fit(X, y, **{"classes": [0, 1, 2]} if is_classifier(model) else {})


def streamed(model, between=lambda model: model):
    model = clone(model).set_params(random_state=0)
    for X, y in batches():
        model = between(learn(model, X, y))
    return model


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_alike(first, second):
    assert first.coef_.shape == second.coef_.shape
    assert_allclose(first.coef_, second.coef_, atol=1e-9)
    assert_allclose(first.intercept_, second.intercept_, atol=1e-9)


def test_automatic_rates_learn_text_as_well_as_on_all_the_columns(monkeypatch):
    X, y = documents()
    X.resize(600, WIDTH)

    def score():
        learner = DeltaRuleClassifier()
        for rows in np.split(np.arange(400), 20):
            learner.partial_fit(X[rows], y[rows], classes=range(8))
        return learner.score(X[400:], y[400:]), learner.__getstate__()["_statistics"]

    narrow, (n_rows, _, mean, variance) = score()
    monkeypatch.setattr(_online, "_FEW_WEIGHTS", np.inf)
    assert narrow > score()[0] - 0.03
    seen = X[:n_rows, :2000].toarray()
    assert_allclose([mean[:2000], variance[:2000]], [seen.mean(0), seen.var(0)], atol=1e-15)


# Centring would move every weight, so the automatic rate is the same only without an intercept.
@pytest.mark.parametrize("model", MODELS[:-2] + MODELS[-1:], ids=repr)
def test_equals_training_all_the_columns(model, monkeypatch):
    narrow, X = streamed(model), sparse.vstack([X for X, _ in batches()])
    unread = scores(narrow, X)
    monkeypatch.setattr(_online, "_FEW_WEIGHTS", np.inf)
    assert_alike(narrow, streamed(model))
    assert_allclose(unread, scores(narrow, X), atol=1e-12)


@each
@pytest.mark.parametrize(
    "between",
    [lambda model: (model.coef_, model)[1], lambda model: pickle.loads(pickle.dumps(model))],
)
def test_reading_or_saving_between_batches_changes_nothing(model, between):
    assert_alike(streamed(model, between), streamed(model))


@each
def test_a_copy_or_a_clone_shares_nothing(model):
    model = streamed(model)
    twin = copy.copy(model)
    for X, y in batches(3):
        learn(model, X, y)
    assert_alike(twin, streamed(model))
    assert not hasattr(clone(model), "coef_")


@each
@pytest.mark.parametrize("place", ["_keep_trainee", "_count_epochs"])
def test_an_interrupted_call_leaves_the_model_as_it_was(model, place, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def fail_once(model):
        with monkeypatch.context() as patch:
            patch.setattr(_online.OnlineModel, place, interrupt)
            with pytest.raises(KeyboardInterrupt):
                learn(model, *next(batches()))
        return model

    assert_array_equal(streamed(model, fail_once).coef_, streamed(model).coef_)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("change", ["assign", "edit", "intercept"])
def test_it_goes_on_from_weights_that_were_changed(average, change):
    model, (X, y) = streamed(Perceptron(average=average, shuffle=False)), next(batches())
    if change == "assign":
        model.coef_ = np.ones((3, WIDTH))
    elif change == "edit":
        model.coef_[0] = 1
    else:
        model.intercept_[0] = 5
    start = copy.deepcopy(model)
    expected = clone(model).set_params(max_iter=1, tol=None)
    assert_alike(learn(model, X, y), expected.fit(X, y, start.coef_, start.intercept_))


def test_float32_batches_give_a_float32_model():
    model, (X, y) = SGDClassifier(), next(batches())
    unread = learn(model, X.astype(np.float32), y).decision_function(X)
    assert model.coef_.dtype == np.float32
    assert_allclose(model.decision_function(X), unread, rtol=1e-12)


def test_a_call_that_runs_out_of_time_keeps_a_true_average():
    model = streamed(Perceptron(average=True))
    X = sparse.vstack([X for X, _ in batches()] * 100).tocsr()
    with pytest.warns(match="max_time"):
        learn(model.set_params(max_time=1e-9), X, np.arange(12_000) % 3)
    assert_allclose(model.decision_function(X[:9]), X[:9] @ model.coef_.T + model.intercept_)


@pytest.mark.parametrize("model", [MODELS[n] for n in (0, 2, 4, 5, 8, 9, 11)], ids=repr)
def test_a_batch_allocates_no_copy_of_the_weights(model):
    first, second = batches(2, width=2**18)
    model = learn(clone(model), *first)
    tracemalloc.start()
    learn(model, *second).predict(first[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**17
