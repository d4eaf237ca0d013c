"""from_sklearn and to_sklearn, with scikit-learn's own predictions as the oracle."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, neural_network, svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastml
from fastml import from_sklearn, to_sklearn
from tests.support import classification, gram, problem_for, samples

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:The `probability` parameter:FutureWarning"),
]
MACHINES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
SMALL_NET = {"hidden_layer_sizes": (7, 5), "max_iter": 20}
CASES = [
    *((name, {"kernel": k}) for name in MACHINES for k in ("rbf", "linear", "poly", "sigmoid")),
    ("SVC", {"decision_function_shape": "ovo"}),
    ("SVC", {"kernel": "poly", "degree": 2, "coef0": 1, "class_weight": "balanced"}),
    ("SVR", {"epsilon": 100}),
    ("LinearSVC", {}),
    ("LinearSVC", {"fit_intercept": False, "penalty": "l1"}),
    ("LinearSVR", {}),
    ("Perceptron", {}),
    ("SGDClassifier", {"loss": "log_loss"}),
    ("SGDClassifier", {"loss": "modified_huber", "average": True}),
    ("SGDRegressor", {"average": 10}),
    *(("MLPClassifier", SMALL_NET | {"activation": a}) for a in ("relu", "logistic", "identity")),
    ("MLPClassifier", SMALL_NET | {"early_stopping": True}),
    ("MLPRegressor", SMALL_NET | {"activation": "tanh", "solver": "lbfgs"}),
]
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")


def theirs(name):
    return next(getattr(m, name) for m in (svm, linear_model, neural_network) if hasattr(m, name))


def ours(name):
    return getattr(fastml, name)


either_way = pytest.mark.parametrize(
    ("source", "convert", "target"), [(theirs, from_sklearn, ours), (ours, to_sklearn, theirs)]
)


def assert_alike(model, twin, X, atol=1e-9, methods=METHODS):
    for method in methods:
        assert hasattr(twin, method) == hasattr(model, method)
        if hasattr(model, method):
            expected, found = getattr(model, method)(X), getattr(twin, method)(X)
            assert found.shape == expected.shape
            if expected.dtype.kind == "f":
                assert_allclose(found, expected, rtol=0, atol=atol)
            else:
                assert_array_equal(found, expected)


@either_way
@pytest.mark.parametrize(("name", "parameters"), CASES, ids=str)
@pytest.mark.parametrize(("n_classes", "container"), [(2, np.array), (4, sparse.csr_matrix)])
def test_a_twin_predicts_alike(source, convert, target, name, parameters, n_classes, container):
    model = source(name)(**parameters)
    X, y = problem_for(model, 120, 5, n_classes, density=0.7)
    if is_classifier(model):  # scikit-learn 1.7 cannot stop early on words
        y = np.array([3, 5, 8, 13] if "early_stopping" in parameters else list("abcd"))[y]
    twin = convert(model.fit(container(X), y))
    new = container(samples(200, 5, seed=1))
    assert type(twin) is target(name)
    methods = METHODS[1:] if source is ours and "ovo" in parameters.values() else METHODS
    assert_alike(model, twin, new, methods=methods)
    assert_alike(twin, pickle.loads(pickle.dumps(twin)), new, atol=0)
    assert clone(twin).fit(container(X), y).n_features_in_ == twin.n_features_in_ == 5


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_probabilities_carry_over(name, n_classes):
    (X, y), new = classification(140, 4, n_classes), samples(300, 4, seed=1)
    model = theirs(name)(probability=True, random_state=0).fit(X, y)
    assert_alike(model, from_sklearn(model), new)
    assert_alike(model, to_sklearn(from_sklearn(model)), new, atol=0)
    # LIBSVM stops coupling the pairs when it is about this near the optimum.
    model = ours(name)(probability=True, random_state=0).fit(X, y)
    assert_allclose(to_sklearn(model).predict_proba(new), model.predict_proba(new), atol=0.01)


def test_tied_votes_keep_their_label_until_the_next_fit():
    X, y, new = samples(100, 4), np.arange(100) % 5, samples(300, 4, seed=1)
    model = svm.SVC().fit(X, y)
    assert (model.predict(new) != model.decision_function(new).argmax(1)).any()
    twin = from_sklearn(model)
    assert_array_equal(twin.predict(new), model.predict(new))
    assert_array_equal(twin.fit(X, y).predict(new), twin.decision_function(new).argmax(1))


def shared_letters(words, others):
    return np.array([[len(set(a) & set(b)) for b in others] for a in words], float)


@either_way
@pytest.mark.parametrize("name", MACHINES)
def test_kernels_that_the_user_computes(source, convert, target, name):
    X, y = classification(60, 3, 3)
    model = source(name)(kernel="precomputed").fit(gram(X, X), y)
    assert_alike(model, convert(model), gram(samples(20, 3, seed=1), X))
    words = ["cat", "cart", "act", "dog", "god", "good"]
    model = source(name)(kernel=shared_letters).fit(words, [0, 0, 0, 1, 1, 1])
    assert_alike(model, convert(model), ["tact", "gods", "toad"], methods=METHODS[1:])


@either_way
def test_networks_of_several_outputs_and_of_counts(source, convert, target):
    X = samples(80, 3).astype(np.float32)
    for name, y, options in [
        ("MLPClassifier", (X > 0) * 1, {}),
        ("MLPClassifier", (X[:, :2] > 0) * 1, {}),
        ("MLPRegressor", X * 100, {}),
        ("MLPRegressor", np.abs(X[:, 0]), {"loss": "poisson"}),
    ]:
        model = source(name)(**SMALL_NET | options, random_state=0).fit(X, y)
        assert_alike(model, convert(model), X, atol=1e-3)


@either_way
@pytest.mark.parametrize("name", ["SGDClassifier", "SGDRegressor"])
@pytest.mark.parametrize("average", [False, True, 30, 1000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_stream_goes_on_where_it_was(source, convert, target, name, average, n_classes):
    model = source(name)(average=average, shuffle=False, fit_intercept=False, max_iter=2, tol=None)
    X, y = problem_for(model, n_classes=n_classes)
    twin = convert(model.fit(X, y))
    assert_allclose(twin.partial_fit(X, y).coef_, model.partial_fit(X, y).coef_, rtol=1e-8)


@either_way
@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor", "Perceptron"])
def test_a_twin_learns_on_and_leaves_its_source_alone(source, convert, target, name):
    model = source(name)(random_state=0, max_iter=30)
    X, y = problem_for(model, n_classes=3)
    before, twin = copy.deepcopy(model.fit(X, y)), convert(model)
    assert twin.partial_fit(X, y).t_ == model.t_ + len(X)
    assert twin.score(X, y) > model.score(X, y) - 0.25
    assert_alike(model, before, X, atol=0)


@either_way
@pytest.mark.parametrize(
    "wrap",
    [
        lambda svc: make_pipeline(StandardScaler(), svc),
        lambda svc: GridSearchCV(make_pipeline(StandardScaler(), svc), {"svc__C": [1, 5]}, cv=2),
        lambda svc: CalibratedClassifierCV(svc, cv=2),
        lambda svc: BaggingClassifier(svc, 3, random_state=0),
        lambda svc: StackingClassifier([("svc", svc)], cv=2),
        OneVsRestClassifier,
    ],
)
def test_estimators_inside_others_are_converted(source, convert, target, wrap):
    X, y = classification(90, 3, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = wrap(source("SVC")()).fit(frame, y)
    twin = convert(model)
    assert_alike(model, twin, frame)
    module = source("SVC").__module__.encode()
    assert module in pickle.dumps(model)
    assert module not in pickle.dumps(twin)


@either_way
@pytest.mark.parametrize("name", ["SVC", "LinearSVC", "SGDClassifier", "MLPClassifier"])
def test_the_names_of_the_columns_are_still_checked(source, convert, target, name):
    X, y = classification(60, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="feature names"):
        convert(source(name)().fit(frame, y)).predict(frame[["c", "b", "a"]])


def test_what_was_assigned_or_set_after_the_fit_is_taken_as_we_take_it():
    X, y = classification(60, 3)
    model = fastml.SVC(kernel="poly").fit(X, y).set_params(degree=2, gamma=9, kernel="rbf")
    model.dual_coef_ = 2 * model.dual_coef_
    assert_alike(model, to_sklearn(model), X)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (fastml.SVC(kernel="laplacian"), "SVC has no kernel='laplacian'"),
        (fastml.MLPClassifier(activation="gelu", max_iter=2), "activation='gelu'"),
        (fastml.LinearSVC(probability=True), "probability=True"),
        (make_pipeline(fastml.DeltaRuleClassifier()), "no twin of DeltaRuleClassifier"),
        (fastml.SVCCV(Cs=[1], gammas=[1], cv=2), "best_estimator_"),
        (RandomForestClassifier(2), "RandomForestClassifier has no twin"),
    ],
)
def test_what_has_no_twin_is_refused_by_name(model, cause):
    with pytest.raises(ValueError, match=cause):
        to_sklearn(clone(model).fit(*classification(60, 3)))


def test_a_machine_that_libsvm_left_without_a_class_is_refused():
    X, y = classification(60, 3, 3)
    with pytest.raises(ValueError, match="class of weight zero"):
        from_sklearn(svm.SVC().fit(X, y, sample_weight=1.0 * (y != 1)))


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR", "SGDClassifier", "SGDRegressor"])
def test_sparse_weights_carry_over(name):
    X, y = problem_for(model := ours(name)())
    assert_alike(model.fit(X, y).sparsify(), to_sklearn(model), X)
    assert sparse.issparse(model.coef_)


def test_settings_for_training_alone_are_left_behind():
    X, y = problem_for(fastml.SVR())
    model = fastml.MLPRegressor("huber", dropout=0.1, max_iter=5, n_jobs=1).fit(X, y)
    assert_alike(model, twin := to_sklearn(model), X)
    assert twin.loss == "squared_error"
