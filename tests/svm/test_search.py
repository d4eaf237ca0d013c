import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import OneHotEncoder

from fastml import SVC, SVCCV, SVR, SVRCV
from tests.support import D, Y, classification, problem_for, regression_targets, samples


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
@pytest.mark.parametrize("cv", [3, GroupKFold(4)])
def test_results_equal_those_of_grid_search(search_type, machine, scoring, n_classes, cv):
    X, y = problem_for(machine, 400, 4, n_classes)
    data = {
        "sample_weight": np.linspace(0.5, 2, 400),
        "groups": None if cv == 3 else np.arange(400) % 9,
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
    search = SVCCV(Cs=[1, 1e9], gammas=[0.5], cv=2, n_jobs=2, max_time=2)
    with pytest.warns(ConvergenceWarning, match="1 of 2 candidates unfinished"):
        search.fit(*classification(8000, 3, noise=1))
    assert search.best_params_["C"] == 1
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
