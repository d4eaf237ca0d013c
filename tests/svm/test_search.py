import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastml import SVC, SVCCV, SVR, SVRCV
from tests.support import D, Y, classification, problem_for, regression_targets, samples
from tests.svm.optimality import kkt_violation


@pytest.mark.parametrize(
    ("search_type", "machine", "scoring", "n_classes"),
    [
        (SVCCV, SVC(), None, 3),
        (SVCCV, SVC(class_weight="balanced"), "roc_auc", 2),
        (SVCCV, SVC(kernel="poly", degree=2, coef0=1), "f1_macro", 4),
        (SVRCV, SVR(epsilon=0.2), None, 0),
        (SVRCV, SVR(kernel="laplacian"), "neg_mean_absolute_error", 0),
    ],
)
@pytest.mark.parametrize("cv", [2, 3, GroupKFold(9)])
def test_results_equal_those_of_grid_search(search_type, machine, scoring, n_classes, cv):
    X, y = problem_for(machine, 400, 4, n_classes)
    data = {
        "sample_weight": np.linspace(0.5, 2, 400),
        "groups": None if cv in (2, 3) else np.arange(400) % 9,
    }
    params = {
        name: value
        for name, value in machine.get_params().items()
        if name in ("class_weight", "kernel", "degree", "coef0", "epsilon")
    }
    ours = search_type(
        Cs=[10, 0.1, 1],
        gammas=[0.05, 0.5],
        cv=cv,
        scoring=scoring,
        standardize=False,
        tol=1e-7,
        **params,
    ).fit(X, y, **data)
    theirs = GridSearchCV(
        machine.set_params(tol=1e-7), {"C": ours.Cs, "gamma": ours.gammas}, cv=cv, scoring=scoring
    ).fit(X, y, **data)
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    for name in ours.cv_results_:
        if name.endswith("test_score") or name.startswith("param_"):
            assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-5)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("search_type", [SVCCV, SVRCV])
@pytest.mark.parametrize(
    ("n_columns", "density", "C", "gamma"),
    [(4, 1, 10, 2), (4, 1, 1000, 0.1), (130, 1, 3, 0.01), (400, 0.05, 3, 0.05)],
)
def test_folds_that_train_together_each_reach_their_own_optimum(
    search_type, n_columns, density, C, gamma
):
    X, y = problem_for(search_type(), 1500, n_columns, density=density)
    folds = list(KFold(5).split(X))

    def violation(model, _, y_test):
        test = next(test for _, test in folds if np.array_equal(y[test], y_test))
        assert not np.isin(model.support_, test).any()
        return kkt_violation(model, X, y, 1.0 * ~np.isin(np.arange(1500), test))

    grid = {"Cs": [C / 10, C], "gammas": [gamma], "cv": folds, "standardize": False}
    results = [search_type(**grid, scoring=violation, n_jobs=n).fit(X, y) for n in (1, 3)]
    for fold in range(5):
        alone, threaded = (each.cv_results_[f"split{fold}_test_score"] for each in results)
        assert alone.max() <= 1e-3
        assert_array_equal(alone, threaded)


@pytest.mark.parametrize("splits", ["with repeats", "without a class", "as masks"])
def test_unusual_folds_score_as_in_grid_search(splits):
    X, y = classification(120, 3, 3)
    folds = list(KFold(4).split(X))
    train, test = folds[0]
    folds[0] = {
        "with repeats": (np.r_[train, train[:20]], test),
        "without a class": (np.flatnonzero(y != np.bincount(y).argmin()), test),
        "as masks": (np.isin(np.arange(120), train), np.isin(np.arange(120), test)),
    }[splits]
    options = {"cv": folds, "scoring": lambda model, X, _: model.decision_function(X).std()}
    ours = SVCCV(Cs=[2], gammas=[0.5], standardize=False, tol=1e-8, **options).fit(X, y)
    theirs = GridSearchCV(SVC(gamma=0.5, tol=1e-8), {"C": [2]}, **options).fit(X, y)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_standardising_is_that_of_a_scaler_in_each_fold(container):
    X, y = classification(150, 4)
    X = container(np.c_[X * [1e-3, 1, 1e4, 1] + [0, 0, 0, 1e3], np.full(150, 0.1)])
    ours = SVCCV(Cs=[2], gammas=[0.3], cv=3, scoring="roc_auc", tol=1e-8).fit(X, y)
    scaler = StandardScaler(with_mean=not sparse.issparse(X))
    theirs = make_pipeline(scaler, SVC(C=2, gamma=0.3, tol=1e-8))
    assert ours.best_score_ == pytest.approx(
        cross_val_score(theirs, X, y, cv=3, scoring="roc_auc").mean()
    )
    assert_allclose(ours.decision_function(X), theirs.fit(X, y).decision_function(X), atol=1e-6)
    for name in ("mean_", "var_", "scale_", "n_samples_seen_"):
        assert_allclose(getattr(ours.best_estimator_[0], name), getattr(scaler, name), atol=1e-12)


def test_the_defaults_need_no_scaling_of_samples_or_targets():
    X = samples(300, 3)
    y = regression_targets(X, noise=0.1) + np.sin(2 * X[:, 0])
    plain = SVRCV().fit(X, y)
    for scale in (1e-7, 1e7):
        assert SVRCV().fit(X * [1e-3, 1, 1e6] + 50, y * scale).best_score_ == pytest.approx(
            plain.best_score_, abs=1e-3
        )
    assert plain.best_score_ > 0.9


def test_the_default_folds_are_shuffled_and_keep_groups_together():
    x = np.linspace(0, 20, 200)[:, None]
    assert SVRCV().fit(x, np.sin(x[:, 0] / 2)).best_score_ > 0.9
    copies, labels = samples(40, 5).repeat(5, 0), np.arange(40).repeat(5) % 2
    assert SVCCV().fit(copies, labels).best_score_ == 1
    assert SVCCV().fit(copies, labels, groups=np.arange(40).repeat(5)).best_score_ < 0.8


def test_feature_selection_cannot_leak():
    X, y = samples(60, 3000), np.arange(60) % 2
    leaked = SVCCV().fit(SelectKBest(k=20).fit_transform(X, y), y)
    assert (
        SVCCV(preprocessor=SelectKBest(k=20)).fit(X, y).best_score_ < 0.7 < 0.9 < leaked.best_score_
    )


def test_the_preprocessor_sees_the_raw_frame_in_fit_and_predict():
    frame = pd.DataFrame({"colour": np.where(Y, "red", "blue"), "size": D[:, 1]})
    encode = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    assert_array_equal(SVCCV(preprocessor=encode).fit(frame, Y).predict(frame), Y)


def test_sparse_input_stays_sparse():
    X, y = classification(200, 30, density=0.2)
    assert sparse.issparse(SVCCV().fit(sparse.csr_array(X), y).best_estimator_[-1].support_vectors_)


def test_the_linear_kernel_searches_c_alone_and_probabilities_come_with_the_refit():
    search = SVCCV(kernel="linear", probability=True).fit(D, Y)
    assert search.best_params_.keys() == {"C"}
    assert_array_equal(search.predict_proba(D).argmax(1), search.predict(D))


def test_max_time_keeps_the_best_finished_candidate():
    def slow_score(model, X, y):
        time.sleep(1.7)
        return model.score(X, y)

    split = [(np.arange(40), np.arange(40, 60))]
    search = SVCCV(Cs=[1, 10], gammas=[0.5], cv=split, scoring=slow_score, max_time=2)
    with pytest.warns(ConvergenceWarning, match="1 of 2 candidates unfinished"):
        search.fit(D, Y)
    assert search.best_params_["C"] == 1
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
