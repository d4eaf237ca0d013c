"""LinearSVC's probabilities, the linear searches and l1_min_c, beside scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from fastml.svm import LinearSVC, LinearSVCCV, LinearSVR, LinearSVRCV, l1_min_c
from tests.support import needs_sklearn

VARIANTS = [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}]


def overlapping(n_rows, n_columns, n_classes, shares=None):
    rng = np.random.default_rng(0)
    y = rng.choice(n_classes, n_rows, p=shares)
    centres = rng.normal(size=(n_classes, n_columns)) * 1.5 / np.sqrt(n_columns)
    return centres[y] + rng.normal(size=(n_rows, n_columns)), y


@pytest.mark.parametrize("params", VARIANTS, ids=str)
@pytest.mark.parametrize(("n_columns", "n_classes"), [(5, 2), (5, 4), (300, 2), (150, 3)])
@pytest.mark.slow
def test_probabilities_are_as_good_as_those_of_calibrated_folds(params, n_columns, n_classes):
    X, y = overlapping(3400, n_columns, n_classes)
    plain = LinearSVC(C=0.1, **params).fit(X[:400], y[:400])
    ours = LinearSVC(C=0.1, probability=True, **params).fit(X[:400], y[:400])
    oracle = CalibratedClassifierCV(plain).fit(X[:400], y[:400])
    loss, best = (log_loss(y[400:], each.predict_proba(X[400:])) for each in (ours, oracle))
    assert loss < 1.05 * best
    assert_array_equal(ours.coef_, plain.coef_)
    assert_allclose(ours.predict_proba(X).sum(1), 1)
    assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X))


def test_probabilities_follow_the_weights_and_not_the_class_weights():
    X, y = overlapping(2000, 4, 2, [0.9, 0.1])
    balanced = LinearSVC(probability=True, class_weight="balanced").fit(X, y)
    assert balanced.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)
    weights = 1 + 8 * y
    weighted = LinearSVC(probability=True).fit(X, y, weights)
    share = np.average(weighted.predict_proba(X)[:, 1], weights=weights)
    assert share == pytest.approx(np.average(y, weights=weights), abs=0.01)


def test_probabilities_survive_a_lone_row_and_a_far_one():
    X, y = overlapping(60, 3, 2)
    y[0] = 2
    probabilities = LinearSVC(probability=True).fit(X, y).predict_proba(np.r_[X, 1e12 * X[:5]])
    assert probabilities.shape == (65, 3)
    assert_allclose(probabilities.sum(1), 1)


def test_probabilities_exist_only_if_they_were_fitted():
    X, y = overlapping(60, 3, 2)
    model = LinearSVC(probability=True).fit(X, y).set_params(probability=False).fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        model.set_params(probability=True).predict_proba(X)


def test_a_fit_that_is_cut_short_still_gives_probabilities():
    X, y = overlapping(300, 3, 3)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LinearSVC(probability=True, max_time=1e-9).fit(X, y)
    assert_allclose(model.predict_proba(X).sum(1), 1)


@pytest.mark.parametrize("params", [*VARIANTS, {"class_weight": "balanced"}], ids=str)
@pytest.mark.parametrize(("n_columns", "container"), [(4, np.asarray), (250, sparse.csr_array)])
@pytest.mark.slow
def test_the_path_scores_as_fits_from_nothing_do(params, n_columns, container):
    X, y = overlapping(150, n_columns, 3)
    X, Cs, params = container(X), [1, 0.01, 0.1], params | {"tol": 1e-7, "max_iter": 10**5}
    ours = LinearSVCCV(Cs=Cs, cv=3, **params).fit(X, y)
    oracle = GridSearchCV(LinearSVC(**params), {"C": Cs}, cv=3).fit(X, y)
    found, expected = (each.cv_results_["mean_test_score"] for each in (ours, oracle))
    assert_allclose(found, expected, atol=0.007)
    assert_allclose(ours.coef_, LinearSVC(**ours.best_params_, **params).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_the_regression_path_agrees_with_liblinear(loss):
    X, _ = overlapping(120, 4, 2)
    y = X @ [1, -2, 0, 3] + np.random.default_rng(1).normal(size=120) + 2
    Cs, params = [0.003, 0.1, 3], {"loss": loss, "epsilon": 0.1, "tol": 1e-8, "max_iter": 10**6}
    ours = LinearSVRCV(Cs=Cs, cv=3, intercept_scaling=1, **params).fit(X, y)
    oracle = GridSearchCV(svm.LinearSVR(**params), {"C": Cs}, cv=3).fit(X, y)
    found, expected = (each.cv_results_["mean_test_score"] for each in (ours, oracle))
    assert_allclose(found, expected, atol=1e-3)
    assert_allclose(ours.coef_, oracle.best_estimator_.coef_, atol=1e-3)
    assert isinstance(ours.best_estimator_, LinearSVR)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_the_default_path_does_not_mind_the_targets_units(loss):
    X, _ = overlapping(80, 3, 2)
    y = X @ [1, -2, 0] + np.random.default_rng(1).normal(size=80)
    small, large = (LinearSVRCV(loss=loss, tol=1e-8).fit(X, unit * y) for unit in (1, 1e6))
    assert_allclose(large.coef_ / 1e6, small.coef_, atol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_weights_of_a_standardising_search_apply_to_the_raw_columns(container):
    X, y = overlapping(90, 3, 3)
    X = container(X * [1e-3, 1, 1e4] + 7)
    search = LinearSVCCV(standardize=True).fit(X, y)
    scores = X @ search.coef_.T + search.intercept_
    assert_allclose(scores, search.decision_function(X), atol=1e-8)


def test_a_search_can_choose_by_log_loss():
    X, y = overlapping(150, 4, 3)
    search = LinearSVCCV(Cs=[0.1, 1], scoring="neg_log_loss", probability=True).fit(X, y)
    assert search.score(X, y) == pytest.approx(-log_loss(y, search.predict_proba(X)))
    with pytest.raises(ValueError, match="needs probability=True"):
        LinearSVCCV(scoring="neg_log_loss").fit(X, y)


def test_a_search_has_no_weights_without_a_refit():
    X, y = overlapping(60, 3, 2)
    assert not hasattr(LinearSVCCV(), "coef_")
    assert not hasattr(LinearSVCCV(refit=False).fit(X, y), "coef_")


@pytest.mark.parametrize("params", [{}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_first_weight_appears_at_l1_min_c(params, n_classes, container):
    X, y = overlapping(100, 6, n_classes, [0.7, 0.3] if n_classes == 2 else None)
    X = container(X + 3)
    least = l1_min_c(X, y, **params)
    below, above = (LinearSVC("l1", C=least * k, tol=1e-10, **params) for k in (0.99, 1.01))
    assert not below.fit(X, y).coef_.any()
    assert above.fit(X, y).coef_.any()


@pytest.mark.parametrize("loss", ["squared_hinge", "log"])
@pytest.mark.parametrize("scaling", [1, 100])
def test_l1_min_c_with_a_penalised_intercept_is_scikit_learns(loss, scaling):
    X, y = overlapping(100, 6, 3)
    params = {"loss": loss, "intercept_scaling": scaling}
    assert l1_min_c(X, y, **params) == pytest.approx(svm.l1_min_c(X, y, **params))


@needs_sklearn("1.8", "lets l1_ratio choose the penalty")
def test_l1_min_c_holds_for_logistic_regression_with_a_free_intercept():
    X, y = overlapping(100, 3, 2, [0.7, 0.3])
    least = l1_min_c(X, y, loss="log")
    for factor in (0.95, 1.05):
        oracle = LogisticRegression(
            C=least * factor, l1_ratio=1, solver="saga", tol=1e-9, max_iter=10**4, random_state=0
        )
        assert oracle.fit(X, y).coef_.any() == (factor > 1)


def test_l1_min_c_refuses_what_it_cannot_answer():
    with pytest.raises(ValueError, match="no column of X varies"):
        l1_min_c(np.zeros((4, 2)), [0, 0, 1, 1])
    with pytest.raises(ValueError, match="'loss'"):
        l1_min_c(np.eye(4), [0, 0, 1, 1], loss="hinge")
