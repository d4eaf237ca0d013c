import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score, log_loss

from fastml import SVC, NuSVC, _core
from tests.support import D, Y, classification, samples


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize(
    "model",
    [SVC(C=0.01), SVC(class_weight={0: 9}), SVC(kernel="linear"), NuSVC(nu=0.7)],
    indirect=True,
)
def test_probabilities_change_no_label(model, n_classes):
    X, y = (D, Y.astype(int)) if n_classes == 2 else classification(300, 3, n_classes)
    plain = model.fit(X, y).decision_function(X)
    probabilities = model.set_params(probability=True, random_state=0).fit(X, y).predict_proba(X)
    assert_array_equal(model.decision_function(X), plain)
    assert_allclose(probabilities.sum(1), 1)
    assert_allclose(np.exp(model.predict_log_proba(X)), probabilities)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_log_loss_is_level_with_libsvm(name, n_classes):
    X, y = classification(3000, 6, n_classes)
    models = [
        kind(gamma=0.5, probability=True, random_state=0)
        for kind in ({"SVC": SVC, "NuSVC": NuSVC}[name], getattr(svm, name))
    ]
    ours, theirs = (
        log_loss(y[1000:], model.fit(X[:1000], y[:1000]).predict_proba(X[1000:]))
        for model in models
    )
    assert ours < 1.03 * theirs


def test_the_sigmoid_maximises_the_likelihood():
    values, weights = D[:, 0].copy(), np.linspace(0.5, 2, 60)
    targets = np.where(Y, 1 - 1 / (weights[Y].sum() + 2), 1 / (weights[~Y].sum() + 2))

    def loss(at):
        z = at[0] * values + at[1]
        return weights @ (targets * z + np.logaddexp(0, -z))

    assert_allclose(
        _core.fit_sigmoid(values, np.where(Y, weights, -weights)),
        minimize(loss, [0, 0]).x,
        atol=1e-3,
    )


def test_coupling_recovers_consistent_probabilities():
    p = np.array([0.1, 0.5, 0.15, 0.25])
    first, second = np.triu_indices(4, 1)
    values = np.log(p[first] / p[second])[None]
    assert_allclose(_core.couple(values, 4, -np.ones(6), np.zeros(6), 1)[0], p)


def assert_ranks_as_the_scores(model, X):
    order = np.argsort(model.decision_function(X))
    assert (np.diff(model.predict_proba(X)[order, 1]) > 0).all()


def test_probabilities_of_a_rare_class_keep_the_precision_of_the_scores():
    X, y = make_classification(12000, weights=[0.95], flip_y=0.05, class_sep=0.6, random_state=0)
    model = SVC(probability=True, class_weight="balanced", random_state=0).fit(X[:4000], y[:4000])
    probabilities = model.predict_proba(X[4000:])[:, 1]
    assert average_precision_score(y[4000:], probabilities) == pytest.approx(0.344, abs=0.002)
    assert probabilities.mean() == pytest.approx(y[4000:].mean(), abs=0.01)
    assert_ranks_as_the_scores(model, X[4000:])


@pytest.mark.parametrize("C", [1e-6, 0.01, 1, 100])
@pytest.mark.parametrize("seed", range(4))
def test_labels_with_no_signal_get_their_prior_in_the_order_of_the_scores(C, seed):
    X, y = samples(300, 3, seed), np.arange(300) % 5 == 0
    model = SVC(C=C, probability=True, random_state=0).fit(X, y)
    assert_ranks_as_the_scores(model, samples(50, 3, 99))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("C", [1e-6, 1e-4, 0.01])
def test_a_small_c_still_gives_sharp_probabilities(C):
    X, y = classification(1400, 4)
    model = SVC(C=C, probability=True, random_state=0).fit(X[:400], y[:400])
    assert log_loss(y[400:], model.predict_proba(X[400:])) < 0.3


@pytest.mark.parametrize("weight", [1 / 400, 1e-9])
def test_weights_below_one_do_not_flatten_the_sigmoid(weight):
    X, y = classification(400, 4)
    plain = SVC(probability=True, random_state=0).fit(X, y)
    weighted = clone(plain).set_params(C=1 / weight).fit(X, y, np.full(400, weight))
    assert_allclose(weighted.predict_proba(X), plain.predict_proba(X), atol=2e-3)


def test_predict_proba_follows_the_parameter():
    assert [
        hasattr(SVC(probability=value), "predict_proba") for value in (True, False, "deprecated")
    ] == [True, False, False]
    with pytest.raises(NotFittedError, match="probability=False"):
        SVC().fit(D, Y).set_params(probability=True).predict_proba(D)
