import pickle
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, UnsetMetadataPassedError
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import accuracy_score, get_scorer, get_scorer_names, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastml import SVC, SVCCV, SVR, SVRCV
from fastml.svm._search.scoring import Scorer
from tests.support import (
    D,
    Y,
    classification,
    needs_sklearn,
    problem_for,
    regression_targets,
    samples,
)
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
@pytest.mark.slow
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
@pytest.mark.slow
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
    theirs = SVC(kernel="linear", probability=True, random_state=0, **search.best_params_)
    expected = make_pipeline(StandardScaler(), theirs).fit(D, Y).predict_proba(D)
    assert_allclose(search.predict_proba(D), expected, atol=1e-3)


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


def rivals(steps=None, machine=None, kind=Pipeline, **options):
    """Our search, and GridSearchCV over the same pipeline. `steps` are the preprocessor's."""
    machine = {"tol": 1e-8, "random_state": 0} | (machine or {})
    preprocessor = options.pop("preprocessor", steps and steps[0][1])
    options = {"cv": 3} | options
    ours = SVCCV(Cs=[0.1, 3], gammas=[0.05, 0.5], preprocessor=preprocessor, **machine, **options)
    scaler, svm = StandardScaler(), SVC(**machine)
    theirs = GridSearchCV(
        kind([*(steps or []), ("scale", scaler), ("svm", svm)]),
        {"svm__C": ours.Cs, "svm__gamma": ours.gammas},
        **options,
    )
    return ours, theirs


def assert_same_results(ours, theirs, X):
    ours_keys, their_keys = (
        {name for name in each.cv_results_ if "_test_" in name} for each in (ours, theirs)
    )
    assert ours_keys == their_keys
    for name in ours_keys:
        assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-5, err_msg=name)
    for name in ("best_index_", "best_score_", "multimetric_", "n_splits_"):
        assert getattr(ours, name, None) == pytest.approx(getattr(theirs, name, None), abs=1e-5)
    for name in ("best_params_", "best_estimator_", "predict", "predict_proba", "classes_"):
        assert hasattr(ours, name) == hasattr(theirs, name)
    if ours.refit:
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)


def frame_problem(n_classes=2):
    X, y = classification(120, 3, n_classes, noise=0.7)
    index = np.arange(120)[::-1] + 1000
    return pd.DataFrame(X, index, ["a", "b", "price"]), pd.Series(y, index)


def profit(model, X, y):
    assert X.index.equals(y.index)
    return (X["price"].abs() * (model.predict(X) == y)).mean()


def two_scores(model, X, y):
    return {"profit": profit(model, X, y), "spread": model.decision_function(X).std()}


def confidence(model, X, _):
    return model.predict_proba(X).max(1).mean()


@pytest.mark.parametrize(
    ("options", "probability", "n_classes"),
    [
        ({"scoring": "neg_log_loss"}, True, 2),
        ({"scoring": "roc_auc_ovr"}, True, 3),
        ({"scoring": confidence}, True, 3),
        ({"scoring": profit}, False, 2),
        ({"scoring": ["accuracy", "neg_brier_score"], "refit": "neg_brier_score"}, True, 2),
        ({"scoring": {"a": "f1", "b": profit, "c": None}, "refit": "b"}, False, 2),
        ({"scoring": two_scores, "refit": "spread"}, False, 2),
        ({"scoring": ("f1", "recall"), "refit": False}, False, 2),
        ({"scoring": ("f1", "recall"), "refit": lambda results: 2}, False, 2),
        ({"scoring": "f1", "refit": False}, False, 2),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_scoring_is_that_of_grid_search(options, probability, n_classes):
    X, y = frame_problem(n_classes)
    ours, theirs = rivals(machine={"probability": probability}, **options)
    assert_same_results(ours.fit(X, y), theirs.fit(X, y), X)
    assert isinstance(ours.scorer_, dict) == isinstance(theirs.scorer_, dict)
    if ours.refit and not callable(ours.refit):
        assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
def test_folds_that_train_together_show_a_scorer_the_frame():
    X, y = frame_problem()
    ours, theirs = rivals(scoring=profit)
    theirs.estimator.set_params(scale="passthrough")
    assert_same_results(ours.set_params(standardize=False).fit(X, y), theirs.fit(X, y), X)


@pytest.mark.parametrize(
    ("scoring", "first"), [(["recall", "f1"], "recall"), (two_scores, "profit")]
)
def test_the_first_of_several_metrics_decides_by_default(scoring, first):
    X, y = frame_problem()
    ours, theirs = rivals(scoring=scoring)
    assert_same_results(ours.fit(X, y), theirs.set_params(refit=first).fit(X, y), X)
    assert ours.metric_ == first
    with pytest.raises(ValueError, match="refit='other' is not among"):
        ours.set_params(refit="other").fit(X, y)
    assert not hasattr(ours.set_params(refit=False).fit(X, y), "best_estimator_")


def test_the_folds_are_calibrated_for_just_the_named_scorers_that_need_it():
    machine = SVC().fit(D, Y)
    for name in get_scorer_names():
        try:
            with warnings.catch_warnings(action="ignore"):
                get_scorer(name)(machine, D, Y)
            lacks = False
        except Exception as error:
            lacks = "predict_proba" in str(error)
        assert Scorer(None, name).needs_probabilities() == lacks, name
    with pytest.raises(ValueError, match="needs probability=True"):
        SVCCV(scoring="neg_log_loss").fit(D, Y)


def picky(model, X, y):
    if model[-1].C > 1:
        raise ZeroDivisionError("picky")
    return model.score(X, y)


@pytest.mark.parametrize("error_score", [np.nan, -1])
@pytest.mark.parametrize("scoring", [picky, {"picky": picky, "f1": "f1"}])
def test_a_scorer_that_fails_scores_as_in_grid_search(scoring, error_score):
    ours, theirs = rivals(scoring=scoring, refit="picky", error_score=error_score)
    for search in (ours, theirs):
        with pytest.warns(UserWarning, match="Scoring failed|non-finite"):
            search.fit(D, Y)
    assert_same_results(ours, theirs, D)
    with pytest.raises(ZeroDivisionError):
        ours.set_params(error_score="raise").fit(D, Y)
    with pytest.raises(ValueError, match="must return a number"):
        SVCCV(scoring=lambda *_: "good").fit(D, Y)


@pytest.mark.parametrize("error_score", [np.nan, 0])
@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_fold_of_one_class_fails_as_in_grid_search(error_score):
    folds = [*KFold(2).split(D), (np.flatnonzero(Y), np.flatnonzero(~Y))]
    ours, theirs = rivals(cv=folds, error_score=error_score)
    for search in (ours, theirs):
        with pytest.warns(FitFailedWarning, match="4 fits failed out of a total of 12"):
            search.fit(D, Y)
    if error_score == 0:
        assert_same_results(ours, theirs, D)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_index_ == theirs.best_index_
    with pytest.raises(ValueError, match=r"(?s)All the 4 fits failed.*two classes"):
        ours.set_params(cv=folds[-1:]).fit(D, Y)


def test_a_scorer_that_takes_no_weights_is_called_without():
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        search = SVCCV(scoring=lambda model, X, y: model.score(X, y)).fit(D, Y, np.ones(60))
    assert search.best_score_ == SVCCV().fit(D, Y).best_score_


class Shift(TransformerMixin, BaseEstimator):
    """Uses metadata of each row, in fitting and in transforming."""

    def fit(self, X, y=None, trust=None):
        self.centre_ = np.average(X, 0, trust)
        return self

    def transform(self, X, offset=None):
        return np.abs(X - self.centre_) + X + (0 if offset is None else offset[:, None])

    def fit_transform(self, X, y=None, trust=None, offset=None):
        return self.fit(X, y, trust).transform(X, offset)


def costly_accuracy(y, predicted, cost, sample_weight=None):
    return accuracy_score(y, predicted, sample_weight=cost * sample_weight)


@pytest.mark.parametrize(
    ("scoring", "weighs_machine"),
    [("default", True), ("one", True), ("one", False), ("several", True)],
)
@needs_sklearn("1.8", "routes weights to a pipeline's score")
def test_metadata_is_routed_as_in_grid_search(scoring, weighs_machine):
    rng = np.random.default_rng(0)
    metadata = dict(zip(["sample_weight", "trust", "offset", "price"], rng.random((4, 60))))
    metadata["groups"] = np.arange(60) % 7
    with config_context(enable_metadata_routing=True):
        costly = make_scorer(costly_accuracy).set_score_request(cost="price", sample_weight=True)
        plain = get_scorer("f1").set_score_request(sample_weight=False)
        options = {
            "default": {},
            "one": {"scoring": costly},
            "several": {"scoring": {"costly": costly, "plain": plain}, "refit": "costly"},
        }[scoring]
        if scoring == "default":
            del metadata["price"]
        shift = Shift().set_fit_request(trust=True).set_transform_request(offset=True)
        ours, theirs = rivals([("shift", shift)], cv=GroupKFold(3), **options)
        ours.set_fit_request(sample_weight=weighs_machine)
        theirs.estimator[1].set_fit_request(sample_weight=weighs_machine)
        theirs.estimator[2].set_fit_request(sample_weight=weighs_machine)
        theirs.estimator[2].set_score_request(sample_weight=True)
        assert_same_results(ours.fit(D, Y, **metadata), theirs.fit(D, Y, **metadata), D)
        weights, other = metadata["sample_weight"], "offset" if scoring == "default" else "price"
        for_score = {"sample_weight": weights, other: metadata[other]}
        if scoring == "several":  # GridSearchCV's `score` then loses the alias
            expected = costly(theirs, D, Y, cost=metadata["price"], sample_weight=weights)
        else:
            expected = theirs.score(D, Y, **for_score)
        assert ours.score(D, Y, **for_score) == pytest.approx(expected)


@needs_sklearn("1.8", "refuses weights that a scorer has not asked for")
def test_routing_reaches_a_nested_search_and_refuses_what_nobody_asked_for():
    groups = np.arange(60) % 7
    ours, theirs = rivals(cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        nested = [cross_validate(each, D, Y, params={"groups": groups}) for each in (ours, theirs)]
        assert_allclose(nested[0]["test_score"], nested[1]["test_score"])
        with pytest.raises(TypeError, match="colour"):
            ours.fit(D, Y, groups=groups, colour=groups)
        # From version 1.10 on, scorers ask for the weights by themselves.
        by_hand = dict.fromkeys(get_config().keys() & {"enable_metadata_auto_requests"}, False)
        with config_context(**by_hand), pytest.raises(UnsetMetadataPassedError):
            SVCCV(scoring=make_scorer(accuracy_score)).fit(D, Y, np.ones(60))
        routed = SVCCV(scoring="f1").fit(D, Y, groups + 1.0, groups)
    assert routed.best_score_ == SVCCV(scoring="f1").fit(D, Y, groups + 1.0, groups).best_score_
    with pytest.raises(TypeError, match="enable_metadata_routing"):
        ours.fit(D, Y, groups=groups, colour=groups)


def test_a_preprocessor_of_a_precomputed_kernel_gets_square_folds():
    ours, theirs = rivals([("pca", KernelPCA(3, kernel="precomputed"))])
    assert_same_results(ours.fit(D @ D.T, Y), theirs.fit(D @ D.T, Y), D @ D.T)


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
def test_the_configuration_reaches_every_backend(backend):
    X, y = frame_problem()
    pick = make_column_transformer((StandardScaler(), ["a", "b"]))
    steps = [("first", StandardScaler()), ("pick", pick)]
    ours, theirs = rivals(steps, preprocessor=Pipeline(steps))
    filters = list(warnings.filters)
    with config_context(transform_output="pandas"):
        with joblib.parallel_config(backend=backend):
            ours.set_params(n_jobs=2).fit(X, y)
        assert backend != "threading" or warnings.filters == filters
        assert_same_results(ours, theirs.fit(X, y), X)


def test_pandas_output_leaves_sparse_input_alone():
    X, y = classification(100, 30, density=0.1)
    expected = SVCCV().fit(sparse.csr_array(X), y).predict(X)
    with config_context(transform_output="pandas"):
        assert_array_equal(SVCCV().fit(sparse.csr_array(X), y).predict(X), expected)


def documents():
    """Tf-idf of a Zipfian vocabulary, in which each of four topics favours some common words."""
    rng, y = np.random.default_rng(0), np.arange(240) % 4
    odds = np.tile(1 / np.arange(1, 3001), (4, 1))
    odds[np.arange(200) % 4, np.arange(200)] *= 3
    counts = [rng.multinomial(rng.integers(20, 99), odds[topic] / odds[topic].sum()) for topic in y]
    return TfidfTransformer().fit_transform(np.array(counts)), y


@pytest.mark.parametrize("unit", [1, 1e-3, 1e3])
def test_standardising_keeps_the_geometry_of_tf_idf(unit):
    X, y = documents()
    folds = KFold(3, shuffle=True, random_state=0)
    grid = {"C": [0.1, 1, 10, 100], "gamma": [1 / 16, 1 / 4, 1, 4]}
    unscaled = GridSearchCV(SVC(), grid, cv=folds).fit(X, y).best_score_
    search = SVCCV(cv=folds).fit(X * unit, y)
    assert search.best_score_ > unscaled - 0.02
    assert np.ptp(search.best_estimator_[0].scale_) == 0


def test_rare_flags_do_not_drown_the_other_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y, flags = np.hypot(*X.T) > 1.2, np.eye(150)[rng.integers(150, size=300)]
    assert SVCCV().fit(np.c_[X * [1e-3, 1e3], flags], y).best_score_ > 0.85


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("density", [0.1, 0.6])
def test_the_container_changes_no_model(kernel, density):
    X, y = classification(120, 12, density=density)
    X[:, 0] += 5
    first, second = (
        SVCCV(kernel=kernel, coef0=1, scoring="roc_auc", Cs=[0.1, 1], tol=1e-6).fit(each, y)
        for each in (X, sparse.csr_array(X))
    )
    assert first.best_params_ == pytest.approx(second.best_params_)
    for search in (first, second):
        for rows in (X, sparse.csr_array(X)):
            assert_allclose(search.decision_function(rows), first.decision_function(X), atol=1e-4)


def test_columns_that_mostly_hold_one_value_may_have_any_units_and_weights():
    X, y = classification(150, 6, density=0.2)
    weights, options = np.arange(150) % 3, {"Cs": [3], "gammas": [0.1], "tol": 1e-8}
    plain = SVCCV(**options).fit(X.repeat(weights, 0), y.repeat(weights))
    moved = X * np.logspace(-6, 6, 6) + [0, 1, 0, -3, 0, 7]
    weighted = SVCCV(**options).fit(moved, y, weights)
    assert_allclose(weighted.decision_function(moved), plain.decision_function(X), atol=1e-5)


def checkerboard(n_rows, n_squares):
    X = np.random.default_rng(0).random((n_rows, 2))
    return X, (X * n_squares).astype(int).sum(1) % 2


def test_a_default_grid_grows_until_the_winner_is_inside_it():
    X, y = checkerboard(3000, 8)
    search = SVCCV(cv=3).fit(X, y)
    assert search.best_score_ > 0.93
    for name, best in search.best_params_.items():
        tried = search.cv_results_[f"param_{name}"]
        assert tried.min() < best < tried.max()
    best = make_pipeline(StandardScaler(), SVC(**search.best_params_))
    assert search.best_score_ == pytest.approx(cross_val_score(best, X, y, cv=3).mean(), abs=2e-3)


def test_only_a_default_axis_grows_and_only_while_the_score_rises():
    X, y = checkerboard(600, 6)
    results = SVCCV(Cs=[0.1, 1]).fit(X, y).cv_results_
    assert set(results["param_C"]) == {0.1, 1}
    assert len(set(results["param_gamma"])) > 4
    assert len(SVCCV(scoring=lambda *_: 1).fit(D, Y).cv_results_["params"]) == 16
    endless = SVCCV(scoring=lambda model, *_: model[-1].gamma / model[-1].C).fit(D, Y)
    assert endless.best_params_ == pytest.approx({"C": 1e-4, "gamma": 4096 / 3})


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("unit", [1e-7, 1e7])
@pytest.mark.slow
def test_the_units_of_y_change_no_model(standardize, unit):
    X = samples(150, 3)
    y = regression_targets(X) + np.sin(2 * X[:, 0])
    plain, scaled = (SVRCV(standardize=standardize).fit(X, each) for each in (y, (y + 9) * unit))
    assert scaled.best_index_ == plain.best_index_
    assert_allclose(scaled.predict(X) / unit - 9, plain.predict(X), atol=0.01)


@pytest.mark.parametrize("name", ["SVCCV", "SVRCV"])
def test_a_search_of_format_1_scores_clones_and_refits(name):
    path = Path(__file__).parents[1] / "saved_models" / "format_1" / f"{name}.pickle"
    search, X, _ = pickle.loads(path.read_bytes())
    y = problem_for(search, 24, 3, 3)[1]
    expected = search.score(X, y)
    assert clone(search).fit(X, y).score(X, y) == pytest.approx(expected, abs=1e-2)
    assert search.fit(X, y).score(X, y) == pytest.approx(expected, abs=1e-2)
