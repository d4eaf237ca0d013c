import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from fastml import SVC, NuSVC, _core
from tests.support import D, Y, classification


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize(
    "model",
    [SVC(C=0.01), SVC(class_weight={0: 9}), SVC(kernel="linear"), NuSVC(nu=0.7)],
    indirect=True,
)
def test_probabilities_agree_with_labels_and_change_none(model, n_classes):
    X, y = (D, Y.astype(int)) if n_classes == 2 else classification(300, 3, n_classes)
    plain = model.fit(X, y).decision_function(X)
    probabilities = model.set_params(probability=True, random_state=0).fit(X, y).predict_proba(X)
    assert_array_equal(model.decision_function(X), plain)
    assert_array_equal(probabilities.argmax(1), model.predict(X))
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
    assert_allclose(_core.couple(values, 4, -np.ones(6), np.zeros(6), np.array([1]), 1)[0], p)
    moved = _core.couple(values, 4, -np.ones(6), np.zeros(6), np.array([0]), 1)[0]
    assert_allclose(moved, [0.3, 0.3, 0.15, 0.25], atol=1e-5)
    assert moved.argmax() == 0


def test_predict_proba_follows_the_parameter():
    assert [
        hasattr(SVC(probability=value), "predict_proba") for value in (True, False, "deprecated")
    ] == [True, False, False]
    with pytest.raises(NotFittedError, match="probability=False"):
        SVC().fit(D, Y).set_params(probability=True).predict_proba(D)
