"""The public attributes are the model, and its histories tell the truth."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import neural_network
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from fastml import MLPClassifier, MLPRegressor
from tests.neural_network.reference import raw_scores
from tests.neural_network.test_units import RAW, TARGET, X, regressor
from tests.support import D, Y, samples, scores

pytestmark = pytest.mark.filterwarnings("ignore:.*max_iter:sklearn.exceptions.ConvergenceWarning")

LABELS = np.array(["low", "mid", "high"])[np.digitize(TARGET, [-0.5, 0.5])]
PROBLEMS = [
    (MLPRegressor(hidden_layer_sizes=(8,)), TARGET * 1e5 + 3e5),
    (MLPRegressor(hidden_layer_sizes=()), TARGET[:, None] * [1e-3, 1]),
    (MLPRegressor("poisson"), np.exp(TARGET) * 1e3),
    (MLPClassifier((8, 5)), LABELS),
    (MLPClassifier((8,)), TARGET > 0),
]


def trained(model, X, y):
    params = {"max_iter": 20, "batch_size": 32, "learning_rate_init": 0.01, "random_state": 0}
    return clone(model).set_params(**params).fit(X, y)


def by_hand(model):
    """A new estimator with nothing of the model but its weights and classes."""
    blank = clone(model)
    for name in filter(vars(model).__contains__, ("coefs_", "intercepts_", "classes_")):
        setattr(blank, name, copy.deepcopy(getattr(model, name)))
    return blank


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(("model", "y"), PROBLEMS)
@pytest.mark.parametrize("X", [X, RAW])
@pytest.mark.parametrize("n_rows", [1, 600])
def test_weights_given_by_hand_predict_and_train_on(model, X, y, n_rows):
    source = trained(model, X, y)
    model = reloaded(by_hand(source))
    assert_array_equal(scores(model, X), scores(source, X))
    for name in ("n_features_in_", "n_outputs_", "n_layers_", "out_activation_"):
        assert getattr(model, name) == getattr(source, name)
    model.set_params(learning_rate_init=1e-14).partial_fit(X[:n_rows], y[:n_rows])
    assert_allclose(scores(model, X), scores(source, X), rtol=1e-5, atol=1e-9)
    model.set_params(learning_rate_init=1e-3, warm_start=True, max_iter=3).fit(X, y)
    assert model.score(X, y) > source.score(X, y) - 0.03
    assert len(model.loss_curve_) == 4


@pytest.mark.parametrize(("model", "y"), PROBLEMS)
@pytest.mark.parametrize("layer", [0, -1])
def test_an_edit_in_place_is_obeyed_alike_before_and_after_a_pickle(model, y, layer):
    model = trained(model, RAW, y)
    model.coefs_[layer][0] *= 0.5
    model.intercepts_[layer] += 0.25
    z = raw_scores(model.coefs_, model.intercepts_, RAW, "relu")
    output = {"exp": np.exp, "logistic": expit, "softmax": lambda z: softmax(z, 1)}
    expected = output.get(model.out_activation_, np.asarray)(z)[:, -1]
    model.set_params(learning_rate_init=1e-14)
    twins = [model, reloaded(model)]
    for each in twins:
        assert_allclose(scores(each, RAW).reshape(600, -1)[:, -1], expected, rtol=1e-7, atol=1e-12)
        each.partial_fit(RAW, y)
        assert_allclose(scores(each, RAW).reshape(600, -1)[:, -1], expected, rtol=1e-5, atol=1e-9)
    assert_array_equal(*(scores(each, RAW) for each in twins))


def test_lists_of_any_shape_and_classes_in_any_order_may_be_assigned():
    model = MLPClassifier().partial_fit(D, Y, classes=[False, True])
    model.coefs_, model.intercepts_ = [[[1, 0, -1]]], [[0, 0.5, 0]]
    model.classes_ = ["up", "flat", "down"]
    X, y = [[2], [0], [-2]], ["up", "flat", "down"]
    assert model.predict(X).tolist() == y
    before = model.predict_proba(X).diagonal()
    assert (reloaded(model).partial_fit(X, y).predict_proba(X).diagonal() > before).all()


def test_assigned_weights_take_the_steps_of_scikit_learn():
    params = {"hidden_layer_sizes": (5,), "solver": "sgd", "momentum": 0, "shuffle": False}
    theirs = neural_network.MLPRegressor(**params, random_state=0).partial_fit(X, TARGET)
    ours = MLPRegressor(**params)
    ours.coefs_, ours.intercepts_ = copy.deepcopy((theirs.coefs_, theirs.intercepts_))
    assert_allclose(*(each.partial_fit(X, TARGET).predict(X) for each in (ours, theirs)))


def test_federated_averaging_learns_prices_from_raw_columns():
    y = TARGET * 1e5 + 3e5
    server = regressor().partial_fit(RAW[:100], y[:100])
    for _ in range(40):
        clients = [by_hand(server).partial_fit(RAW[k::3], y[k::3]) for k in range(3)]
        for name in ("coefs_", "intercepts_"):
            layers = zip(*(getattr(client, name) for client in clients))
            setattr(server, name, [np.mean(layer, axis=0) for layer in layers])
    assert server.score(RAW, y) > 0.95


@pytest.mark.parametrize(
    "spoil",
    [
        lambda m: m.coefs_.pop(),
        lambda m: m.coefs_.reverse(),
        lambda m: m.coefs_[0].fill(np.nan),
        lambda m: vars(m).update(coefs_=None),
        lambda m: vars(m).update(coefs_=[w.T for w in m.coefs_]),
        lambda m: vars(m).pop("intercepts_"),
        lambda m: vars(m).update(classes_=np.arange(7)),
        lambda m: vars(m).update(activation="step"),
        lambda m: vars(m).update(out_activation_="step"),
        lambda m: vars(m._optimiser).update(n_steps=-1),
        lambda m: vars(m._optimiser).pop("seed"),
        lambda m: m._optimiser.moments["first_moments"][0].pop(),
        lambda m: m._scaling.column_units.fill(0),
    ],
)
def test_malformed_saved_state_is_refused_at_load(spoil):
    model = MLPClassifier((3,), max_iter=1).fit(RAW, LABELS)
    spoil(model)
    saved = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"coefs_|classes_|malformed"):
        pickle.loads(saved)


@pytest.mark.parametrize(
    "name", ["MLPRegressor_warm", "MLPRegressor_poisson", "MLPClassifier_lbfgs"]
)
def test_models_of_format_1_train_on(name):
    path = Path(__file__).parents[1] / "saved_models" / "format_1" / f"{name}.pickle"
    model, X, _ = pickle.loads(path.read_bytes())
    y = X[:, 0] > 0 if "Classifier" in name else np.exp(X[:, 0]) * 100
    before = model.predict(X)
    model.set_params(solver="adam", learning_rate_init=1e-14, warm_start=True).fit(X, y)
    assert_allclose(model.predict(X), before)
    model.set_params(learning_rate_init=0.03, max_iter=300, n_iter_no_change=300).fit(X, y)
    assert model.score(X, y) > 0.5
    assert not model.early_stopping or len(model.validation_scores_) == len(model.loss_curve_)


def test_histories_keep_step_over_warm_fits():
    model = MLPClassifier(max_iter=2, warm_start=True, random_state=0).fit(D, Y)
    assert model.validation_scores_ is None
    validated = [False] * 2
    for solver, early in [("adam", True)] * 3 + [("sgd", False), ("lbfgs", True), ("sgd", True)]:
        model.set_params(solver=solver, early_stopping=early).fit(D, Y)
        validated += [early] * 2 * (solver != "lbfgs")
        assert len(model.loss_curve_) == len(validated)
        for history in (model.validation_losses_, model.validation_scores_):
            assert np.isfinite(history).tolist() == validated
        assert model.best_validation_score_ == np.nanmax(model.validation_scores_)
    assert model.set_params(early_stopping=False).partial_fit(D, Y).best_loss_ == min(
        model.loss_curve_
    )
    model.set_params(solver="lbfgs", warm_start=False).fit(D, Y)
    assert (model.loss_curve_, model.validation_scores_, model.best_loss_) == ([], None, None)


@pytest.mark.parametrize("params", [{}, {"early_stopping": True}, {"solver": "lbfgs"}])
def test_a_fit_with_no_time_predicts_about_the_mean_and_says_so(params):
    X = samples(20_000, 4) * 1e3
    y = X[:, 0] + 1e6
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = MLPRegressor(max_time=1e-9, random_state=0, **params).fit(X, y)
    assert model.score(X, y) > -1
    assert model.n_iter_ == len(model.loss_curve_) == len(model.validation_scores_ or []) == 0
    # The loss is that of the batches that were done; lbfgs has one, which was not.
    error = np.nan if "solver" in params else np.mean((model.predict(X) - y) ** 2)
    assert model.loss_ == pytest.approx(error / 2, rel=0.5, nan_ok=True)


@pytest.mark.parametrize("params", [{}, {"early_stopping": True}, {"solver": "lbfgs"}])
def test_one_class_is_fitted_with_a_warning(params):
    with pytest.warns(UserWarning, match="one class"):
        model = MLPClassifier(random_state=0, **params).fit(D, ["only"] * 60)
    assert (model.predict(D * 100) == "only").all()
    assert model.predict_proba(D)[:, 0].min() > 0.9


@pytest.mark.filterwarnings("ignore:y has only one class")
def test_bags_may_hold_one_class():
    y, model = np.arange(60) == 0, make_pipeline(MLPClassifier(solver="lbfgs"))
    bagging = BaggingClassifier(model, 6, max_samples=20, random_state=0).fit(D, y)
    assert min(len(each.classes_) for each in bagging.estimators_) == 1
    assert_allclose(bagging.predict_proba(D).sum(1), 1, atol=1e-2)


def test_integer_labels_of_dtype_object_are_scored():
    boxed = Y.astype(int).astype(object)
    model = trained(MLPClassifier(), D, boxed)
    assert model.score(D, boxed) == model.score(D, Y.astype(int)) > 0.5
