import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import neural_network
from sklearn.datasets import load_digits, make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from fastml import MLPClassifier, MLPRegressor
from tests.neural_network.reference import ACTIVATIONS, raw_scores, relu_squared_error_gradient
from tests.support import D, W, Y, classification, regression_targets, samples

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(max_iter|Maximum iter):sklearn.exceptions.ConvergenceWarning"
)


def assert_same_weights(first, second, atol=0):
    for ours, theirs in zip(first.coefs_ + first.intercepts_, second.coefs_ + second.intercepts_):
        assert_allclose(ours, theirs, rtol=0, atol=atol)


def started(X, y, **params):
    """A regressor with weights that it has not yet trained."""
    model = MLPRegressor(solver="lbfgs", tol=1e9, hidden_layer_sizes=(7, 5), random_state=0).fit(
        X, y
    )
    return model.set_params(**{"tol": 0, "warm_start": True, "shuffle": False, **params})


@pytest.mark.parametrize("solver", ["adam", "momentum", "nesterov"])
def test_steps_match_plain_numpy(solver):
    X, y = samples(23, 4), samples(23, 2, 1)
    model = started(
        X,
        y,
        solver="adam" if solver == "adam" else "sgd",
        nesterovs_momentum=solver == "nesterov",
        batch_size=10,
        alpha=0.1,
        learning_rate_init=0.01,
        max_iter=2,
    )
    arrays = copy.deepcopy(model.coefs_ + model.intercepts_)
    first, second = ([np.zeros_like(a) for a in arrays] for _ in range(2))
    for t, start in enumerate([0, 10, 20] * 2, 1):
        gradient = relu_squared_error_gradient(
            arrays[:3], arrays[3:], X[start : start + 10], y[start : start + 10], 0.1
        )
        for a, g, m, v in zip(arrays, gradient, first, second):
            if solver == "adam":
                m += 0.1 * (g - m)
                v += 0.001 * (g * g - v)
                a -= 0.01 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)
            else:
                m[:] = 0.9 * m - 0.01 * g
                a += 0.9 * m - 0.01 * g if solver == "nesterov" else m
    model.fit(X, y)
    for found, expected in zip(model.coefs_ + model.intercepts_, arrays):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("schedule", ["constant", "invscaling"])
def test_loss_curve_matches_scikit_learn_from_the_same_start(schedule):
    X, y = samples(50, 4), samples(50, 2, 1)
    params = {
        "solver": "sgd",
        "learning_rate": schedule,
        "batch_size": 16,
        "max_iter": 4,
        "learning_rate_init": 0.02,
    }
    ours = started(X, y, **params)
    theirs = neural_network.MLPRegressor(
        hidden_layer_sizes=(7, 5), shuffle=False, warm_start=True, **params
    ).fit(X, y)
    theirs.coefs_, theirs.intercepts_ = copy.deepcopy((ours.coefs_, ours.intercepts_))
    theirs.t_, theirs.loss_curve_ = 0, []
    assert_allclose(ours.fit(X, y).loss_curve_, theirs.fit(X, y).loss_curve_, rtol=1e-10)
    assert (ours.t_, ours.n_iter_, ours.n_layers_) == (theirs.t_, theirs.n_iter_, theirs.n_layers_)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_match_numpy(activation, dtype):
    X, y = classification(500, 11, 5)
    model = MLPClassifier((20, 3), activation, max_iter=2).fit(X.astype(dtype), y)
    expected = softmax(raw_scores(model.coefs_, model.intercepts_, X, activation), axis=1)
    assert model.coefs_[0].dtype == model.predict_proba(X.astype(dtype)).dtype == dtype
    assert_allclose(model.predict_proba(X.astype(dtype)), expected, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_learns_xor(solver):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    model = MLPClassifier(
        (16,), solver=solver, learning_rate_init=0.05, max_iter=500, random_state=0
    )
    assert model.fit(X, y).predict(X).tolist() == y


def test_learns_digits_alike_from_dense_and_sparse():
    X, y = load_digits(return_X_y=True)
    models = [
        MLPClassifier(max_iter=30, random_state=0).fit(form(X[::2] / 16), y[::2])
        for form in (np.array, sparse.csr_array)
    ]
    assert models[0].score(X[1::2] / 16, y[1::2]) > 0.88
    assert_same_weights(*models, atol=1e-8)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_several_labels(container):
    X, y = make_multilabel_classification(80, n_classes=4, random_state=0)
    model = MLPClassifier(solver="lbfgs", random_state=0).fit(X, container(y))
    assert model.out_activation_ == "logistic"
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [("absolute_error", 2), ("huber", 2), ("squared_error", 21.2), ("poisson", 21.2)],
)
def test_each_loss_finds_its_own_centre(loss, expected):
    model = MLPRegressor(
        loss, learning_rate_init=0.003, max_iter=3000, tol=1e-7, n_iter_no_change=50, random_state=0
    )
    assert model.fit(np.zeros((5, 1)), [0, 1, 2, 3, 100]).predict([[0]])[0] == pytest.approx(
        expected, abs=0.2
    )


def test_class_weight_is_a_sample_weight():
    y = Y.astype(int)
    by_class = MLPClassifier(class_weight={0: 1, 1: 3}, random_state=0).fit(D, y)
    assert_same_weights(by_class, MLPClassifier(random_state=0).fit(D, y, sample_weight=1 + 2 * y))


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_full_batch_weights_equal_repeated_rows(solver):
    params = {"solver": solver, "max_iter": 8, "random_state": 0}
    weighted = MLPClassifier(**params).fit(D, Y, sample_weight=W)
    assert_same_weights(
        weighted, MLPClassifier(**params).fit(D.repeat(W, 0), Y.repeat(W)), atol=1e-8
    )


def test_dropout_is_seeded_and_acts_only_in_training():
    first, second, without, zero = (
        MLPClassifier(random_state=0, max_iter=20, **params).fit(D, Y)
        for params in ({"dropout": 0.2}, {"dropout": 0.2}, {}, {"dropout": 0})
    )
    assert_same_weights(first, second)
    assert_same_weights(without, zero)
    assert_array_equal(first.predict_proba(D), first.predict_proba(D))
    assert not np.allclose(first.coefs_[0], without.coefs_[0])


def test_early_stopping_on_given_rows_keeps_the_best_epoch():
    model = MLPClassifier(early_stopping=True, learning_rate_init=0.02, random_state=0)
    model.fit(D[:40], Y[:40], X_val=D[40:], y_val=Y[40:])
    assert model.t_ == 40 * model.n_iter_
    assert np.argmin(model.validation_losses_) < model.n_iter_ - 1
    assert log_loss(Y[40:], model.predict_proba(D[40:])) == pytest.approx(
        min(model.validation_losses_)
    )
    assert model.best_validation_score_ == max(model.validation_scores_)
    assert model.best_loss_ is None


def test_early_stopping_holds_out_its_share_and_outlasts_flat_accuracy():
    X, y = classification(200, 2, noise=0)
    model = MLPClassifier(early_stopping=True, validation_fraction=0.25, random_state=0).fit(
        X + y[:, None] * 9, y
    )
    assert model.t_ == 150 * model.n_iter_
    assert model.validation_scores_[-30:] == [1.0] * 30


def test_stops_after_more_than_n_iter_no_change_flat_epochs():
    assert MLPClassifier(tol=1e9, n_iter_no_change=4).fit(D, Y).n_iter_ == 6
    with pytest.warns(ConvergenceWarning, match="max_iter=7"):
        assert MLPClassifier(tol=1e9, n_iter_no_change=np.inf, max_iter=7).fit(D, Y).n_iter_ == 7


def test_adaptive_rate_falls_by_five_until_it_is_tiny():
    model = MLPClassifier(
        solver="sgd", learning_rate="adaptive", learning_rate_init=2e-5, tol=1e9, n_iter_no_change=1
    )
    assert model.fit(D, Y).n_iter_ == 1 + 2 * 3


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_training_in_pieces_through_a_pickle_equals_one_run(solver):
    params = {
        "solver": solver,
        "batch_size": 16,
        "dropout": 0.1,
        "random_state": 0,
        "learning_rate": "invscaling",
    }
    pieces = MLPClassifier(max_iter=2, warm_start=True, **params).fit(D, Y)
    pieces = pickle.loads(pickle.dumps(pieces)).partial_fit(D, Y).fit(D, Y)
    whole = MLPClassifier(max_iter=5, **params).fit(D, Y)
    assert_same_weights(pieces, whole)
    assert pieces.loss_curve_ == whole.loss_curve_


def test_each_call_obeys_the_current_parameters():
    model = MLPRegressor(random_state=0).partial_fit(D, D[:, 0])
    before = copy.deepcopy(model)
    assert_same_weights(
        model.set_params(learning_rate_init=1e-13).partial_fit(D, D[:, 0]), before, atol=1e-12
    )
    model.set_params(solver="sgd", learning_rate_init=0.01).partial_fit(D, D[:, 0])
    assert model.score(D, D[:, 0]) > before.score(D, D[:, 0])
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        model.set_params(hidden_layer_sizes=3).partial_fit(D, D[:, 0])


def test_divergence_is_an_error_that_leaves_the_model():
    X = samples(100, 3)
    model = MLPRegressor(solver="sgd", max_iter=50, warm_start=True, random_state=0).fit(
        X, regression_targets(X)
    )
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="learning_rate_init"):
        model.set_params(learning_rate_init=10).fit(X * 1e3, regression_targets(X))
    assert_same_weights(model, before)
    assert model.loss_curve_ == before.loss_curve_


def test_moments_never_turn_denormal_and_the_float_mode_is_restored():
    X = D.astype(np.float32)
    model = MLPClassifier((8,), alpha=0, random_state=0).partial_fit(X, Y, classes=[False, True])
    X[:, 2] = 0
    for _ in range(900):
        model.partial_fit(X, Y)
    moments = np.abs(model._optimiser.moments["first_moments"][0][0][2])
    assert ((moments == 0) | (moments >= np.finfo(np.float32).tiny)).all()
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize(
    ("model", "fit_params", "message"),
    [
        (MLPClassifier(solver="lbfgs", dropout=0.1), {}, "dropout"),
        (MLPClassifier(), {"X_val": D, "y_val": Y}, "early_stopping"),
        (MLPClassifier(early_stopping=True), {"X_val": D}, "together"),
        (MLPClassifier(early_stopping=True, validation_fraction=0), {}, "empty"),
        (MLPClassifier((3, 0)), {}, "hidden_layer_sizes"),
    ],
)
def test_options_that_cannot_act_are_refused(model, fit_params, message):
    with pytest.raises(ValueError, match=message):
        model.fit(D, Y, **fit_params)


def test_lbfgs_has_no_partial_fit():
    assert not hasattr(MLPClassifier(solver="lbfgs"), "partial_fit")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [7, 8, 17, 64, 67, 150])
def test_a_few_rows_get_the_bits_that_they_get_in_a_large_batch(container, dtype, width):
    X, y = classification(300, 9, 3, density=0.5)
    X = container(X.astype(dtype))
    model = MLPClassifier((width, width + 1), random_state=0).partial_fit(X, y, classes=[0, 1, 2])
    expected = softmax(raw_scores(model.coefs_, model.intercepts_, X, "relu"), axis=1)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert_array_equal(model.predict_proba(X[:7]), model.predict_proba(X)[:7])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_rows_get_the_same_bits_alone_and_in_a_large_batch(dtype):
    X, y = classification(200, 1001, 3)
    X = X.astype(dtype)
    model = MLPClassifier((70,), random_state=0).partial_fit(X, y, classes=[0, 1, 2])
    assert_array_equal(model.predict_proba(X[:7]), model.predict_proba(X)[:7])
