import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone, is_classifier

from fastml import SGDClassifier, SGDRegressor
from tests.linear_model.test_perceptron import documents
from tests.support import classification, needs_sklearn

REGRESSION = ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"]
LOSSES = ["hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", *REGRESSION]
PENALTIES = [None, "l2", "l1", "elasticnet"]
IN_ORDER = {"shuffle": False, "tol": None, "max_iter": 3}


def vectors(model):
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_])


def problem(n_classes, n_columns=6, n_rows=203):
    """Rows of about unit length, with some zeros. No classes give a regression."""
    X, y = classification(n_rows, n_columns, n_classes or 2, density=0.8, noise=1)
    X = X / np.sqrt(n_columns)
    return X, y if n_classes else X[:, 0] + y


def assert_as_scikit_learn(n_classes, params, n_columns=6, n_rows=203, **fit_params):
    X, y = problem(n_classes, n_columns, n_rows)
    ours = (SGDClassifier if n_classes else SGDRegressor)(**IN_ORDER | params)
    theirs = getattr(linear_model, type(ours).__name__)(**IN_ORDER | params)
    for model in (ours, theirs):
        model.fit(X, y, **{name: np.copy(value) for name, value in fit_params.items()})
    assert_allclose(vectors(ours), vectors(theirs), rtol=1e-8, atol=1e-10)
    assert (ours.n_iter_, ours.t_, ours.coef_.shape) == (
        theirs.n_iter_,
        theirs.t_,
        theirs.coef_.shape,
    )
    return ours, theirs, X, y


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("learning_rate", ["constant", "optimal", "invscaling", "adaptive"])
@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_penalty_and_schedule_matches_scikit_learn(loss, learning_rate, penalty):
    params = {"loss": loss, "learning_rate": learning_rate, "penalty": penalty, "alpha": 0.04}
    weights = np.random.default_rng(0).random(203)
    for n_classes in [2, 3] + [0] * (loss in REGRESSION):
        assert_as_scikit_learn(n_classes, params | {"eta0": 0.07}, sample_weight=weights)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("learning_rate", ["pa1", "pa2"])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@needs_sklearn("1.8", "brought pa1 and pa2 to SGD")
def test_passive_aggressive_steps_match_scikit_learn(n_classes, learning_rate, penalty):
    params = {"learning_rate": learning_rate, "penalty": penalty, "eta0": 0.3, "alpha": 0.01}
    params["loss"] = "hinge" if n_classes else "epsilon_insensitive"
    assert_as_scikit_learn(n_classes, params, 12, sample_weight=np.linspace(0, 1, 203))


@pytest.mark.parametrize("n_columns", [1, 9, 64, 65, 129])
@pytest.mark.parametrize("average", [False, True, 250, 10**6])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize("n_classes", [2, 11])
def test_averages_and_class_weights_match_at_any_width(n_classes, loss, average, n_columns):
    params = {"loss": loss, "average": average, "class_weight": {0: 0.5, 1: 2}, "alpha": 0.01}
    assert_as_scikit_learn(n_classes, params, n_columns)


@pytest.mark.parametrize("alpha", [0.4, 0.9, 1, 3])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_a_penalty_that_wipes_out_the_weights_matches(loss, alpha):
    params = {"loss": loss, "alpha": alpha, "learning_rate": "constant", "eta0": 1}
    assert_as_scikit_learn(2, params)


@pytest.mark.parametrize("power_t", [0, 0.25, 1, 2.5])
def test_a_long_schedule_keeps_its_precision(power_t):
    assert_as_scikit_learn(0, {"power_t": power_t}, n_rows=9001)


@pytest.mark.parametrize("learning_rate", ["invscaling", "adaptive"])
@pytest.mark.parametrize("loss", LOSSES)
def test_it_stops_when_scikit_learn_does(loss, learning_rate):
    params = {"loss": loss, "learning_rate": learning_rate, "tol": 1e-3, "max_iter": 1000}
    assert_as_scikit_learn(3, params | {"penalty": None, "eta0": 0.01})


@pytest.mark.parametrize("learning_rate", ["invscaling", "constant"])
@pytest.mark.parametrize("loss", ["hinge", "perceptron", "log_loss", "squared_error"])
def test_weights_change_the_stop_as_they_do_in_scikit_learn(loss, learning_rate):
    X, y = problem(2)
    weights = np.random.default_rng(0).lognormal(-1, 1, len(y))
    params = {"penalty": None, "learning_rate": learning_rate, "eta0": 0.01, "shuffle": False}
    ours, theirs = (
        kind(loss, **params).fit(X, y, sample_weight=weights)
        for kind in (SGDClassifier, linear_model.SGDClassifier)
    )
    assert ours.n_iter_ == theirs.n_iter_


# An averaged classifier of scikit-learn's does not carry its last intercept from call to call.
@pytest.mark.parametrize(("n_classes", "average"), [(0, False), (0, 300), (3, False)])
def test_given_starts_warm_starts_and_streams_match(n_classes, average):
    start = np.ones((3, 6) if n_classes else 6)
    params = {"warm_start": True, "average": average}
    ours, theirs, X, y = assert_as_scikit_learn(n_classes, params, coef_init=start)
    for model in (ours, theirs):
        model.partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    assert_allclose(vectors(ours), vectors(theirs), rtol=1e-8)
    cold = clone(ours).fit(X, y, ours.coef_, ours.intercept_)
    assert_array_equal(vectors(ours.fit(X, y)), vectors(cold))


@pytest.mark.parametrize("average", [True, 70])
def test_an_averaged_stream_equals_an_epoch(average):
    X, y = problem(3)
    pieces = SGDClassifier(average=average, **IN_ORDER | {"max_iter": 1})
    for rows in np.array_split(np.arange(203), 9):
        pieces.partial_fit(X[rows], y[rows], [0, 1, 2])
    assert_allclose(vectors(pieces), vectors(clone(pieces).fit(X, y)))


def test_an_average_with_the_l1_penalty_is_the_mean_of_the_iterates():
    X, y = problem(0, n_rows=30)
    params = IN_ORDER | {"penalty": "l1", "alpha": 0.1, "eta0": 0.1, "max_iter": 1}
    path = SGDRegressor(record_path="updates", **params).fit(X, y).coef_path_
    # Each iterate is counted before its row's share of the penalty, at most 0.01.
    mean = SGDRegressor(average=True, **params).fit(X, y).coef_
    assert_allclose(mean, path[1:].mean(0), atol=0.01)


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "modified_huber"])
@pytest.mark.parametrize("average", [False, True])
def test_text_matches_scikit_learn_on_any_threads(loss, average):
    X, y = documents()
    params = IN_ORDER | {"loss": loss, "average": average, "alpha": 1e-3}
    ours = SGDClassifier(n_jobs=1, **params).fit(X, y)
    assert_array_equal(vectors(SGDClassifier(n_jobs=2, **params).fit(X, y)), vectors(ours))
    assert_allclose(
        vectors(ours), vectors(linear_model.SGDClassifier(**params).fit(X, y)), atol=1e-8
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize("learning_rate", ["invscaling", "adaptive"])
def test_threads_change_no_bit_as_units_stop(container, loss, learning_rate):
    X, y = problem(19, 21)
    params = {"penalty": "elasticnet", "average": 300, "eta0": 0.1, "random_state": 0}
    models = [SGDClassifier(loss, learning_rate=learning_rate, n_jobs=n, **params) for n in (1, 2)]
    assert_array_equal(*(vectors(model.fit(container(X), y)) for model in models))


@pytest.mark.parametrize("n_classes", [2, 5, 19])
@pytest.mark.parametrize("params", [{"penalty": "l1"}, {"learning_rate": "adaptive", "tol": 0.01}])
def test_sparse_equals_dense(n_classes, params):
    X, y = problem(n_classes)
    model = SGDClassifier("log_loss", **{"random_state": 0, "tol": None, "max_iter": 200} | params)
    expected = vectors(model.fit(X, y))
    assert_allclose(vectors(model.fit(sparse.csr_array(X), y)), expected, atol=1e-3)


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_match_scikit_learn(loss, n_classes):
    ours, theirs, X, _ = assert_as_scikit_learn(n_classes, {"loss": loss, "alpha": 0.01})
    assert_allclose(ours.predict_proba(3 * X), theirs.predict_proba(3 * X), atol=1e-9)
    assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X))
    assert_allclose(ours.predict_proba(1e6 * X).sum(1), 1)
    assert not hasattr(SGDClassifier(), "predict_proba")


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_early_stopping_scores_as_scikit_learn_does(n_classes):
    X, y = problem(n_classes, n_rows=3000)
    params = {"early_stopping": True, "random_state": 0, "learning_rate": "invscaling", "eta0": 0.1}
    ours = (SGDClassifier if n_classes else SGDRegressor)(**params).fit(X, y)
    theirs = getattr(linear_model, type(ours).__name__)(**params).fit(X, y)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=0.03)
    assert 5 < ours.n_iter_ < 40


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (SGDRegressor(), "eta0=0.01"),
        (SGDRegressor(early_stopping=True, average=True), "eta0=0.01"),
        (SGDClassifier("squared_hinge"), "alpha=0.0001"),
    ],
)
def test_divergence_is_an_error_that_names_the_cause(model, cause):
    X, y = problem(2)
    with pytest.raises(ValueError, match=f"diverged.*{cause}.*Scale X"):
        model.fit(1000 * X, y)
    assert not hasattr(model, "coef_")


def test_a_distant_start_is_no_divergence():
    X, y = problem(0)
    SGDRegressor(**IN_ORDER).fit(X, y, coef_init=np.full(6, 1e7)).partial_fit(X[:1], [0])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alpha": 0}, "alpha must be > 0"),
        ({"learning_rate": "pa1", "loss": "log_loss"}, "only works with"),
        ({"penalty": "elasticnet", "l1_ratio": None}, "l1_ratio must be set"),
        ({"early_stopping": True}, "early_stopping should be False"),
    ],
)
def test_parameters_that_conflict_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        SGDClassifier(**params).partial_fit(*problem(2), classes=[0, 1])


@pytest.mark.parametrize("model", [SGDClassifier(random_state=0), SGDRegressor(random_state=0)])
def test_trains_through_dask(model):
    wrappers, array = map(pytest.importorskip, ["dask_ml.wrappers", "dask.array"])
    X, y = problem(3 * is_classifier(model), n_rows=200)
    options = {"classes": [0, 1, 2]} if is_classifier(model) else {}
    blocks = array.from_array(X, (50, 6)), array.from_array(y, 50)
    wrapped = wrappers.Incremental(model, shuffle_blocks=False).fit(*blocks, **options)
    expected = clone(model)
    for rows in np.split(np.arange(200), 4):
        expected.partial_fit(X[rows], y[rows], **options)
    assert_array_equal(wrapped.coef_, expected.coef_)
    assert_allclose(wrapped.predict(blocks[0]).compute(), expected.predict(X))
