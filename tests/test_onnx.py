import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline as SamplingPipeline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skl2onnx import to_onnx
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastml.onnx
from fastml import SVC, SVR, LinearSVC, MLPClassifier, MLPRegressor
from tests.estimators import ESTIMATORS, each
from tests.neural_network.reference import ACTIVATIONS
from tests.support import D, Y, classification, problem_for, samples, scores

pytestmark = pytest.mark.filterwarnings("ignore:.*max_iter:sklearn.exceptions.ConvergenceWarning")
SMALL_SEARCH = fastml.SVCCV(Cs=[1], gammas=[0.3], cv=2, standardize=False)


def run(exported, X):
    return onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"X": X})


def run_exported(model, X, **options):
    return run(to_onnx(model, X[:1], options=options or None), X)


@each(
    [
        *(model for model in ESTIMATORS if not type(model).__name__.startswith("Local")),
        *(SVC(kernel=kernel, coef0=0.5) for kernel in ("linear", "poly", "sigmoid", "laplacian")),
        *(MLPClassifier((5, 4), activation, max_iter=5) for activation in ACTIVATIONS),
        SVR(epsilon=99),
    ]
)
@pytest.mark.parametrize("classes", [[3, 8], ["a", "b", "c", "d"]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnxruntime_gives_our_labels_and_scores(model, classes, dtype):
    X, y = problem_for(model, 80, 3, len(classes))
    model.fit(X, np.array(classes)[y] if is_classifier(model) else y)
    X = samples(200, 3, 7).astype(dtype)
    outputs = run_exported(model, X, **{"zipmap": False} if is_classifier(model) else {})
    expected = scores(model, X)
    assert_allclose(outputs[-1][:, -1] if expected.ndim == 1 else outputs[-1], expected, atol=1e-4)
    if not is_regressor(model):
        assert_array_equal(outputs[0].ravel(), model.predict(X))


def test_a_pipeline_exports_with_the_default_options():
    model = make_pipeline(StandardScaler(), MLPClassifier(max_iter=5)).fit(D, Y * 1)
    X = D.astype(np.float32)
    labels, probabilities = run_exported(model, X)
    assert_array_equal(labels, model.predict(X))
    assert_allclose([row[1] for row in probabilities], model.predict_proba(X)[:, 1], atol=1e-5)


def test_several_outputs():
    for model, y in (
        (MLPRegressor("poisson", max_iter=5), D**2),
        (MLPClassifier(max_iter=5), D > 0),
        (fastml.DeltaRuleRegressor(), D),
    ):
        outputs = run_exported(
            model.fit(D, y), D, **{"zipmap": False} if is_classifier(model) else {}
        )
        assert_allclose(outputs[0], model.predict(D), atol=1e-6)


def test_what_onnx_cannot_express_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="precomputed"):
        run_exported(SVC(kernel="precomputed").fit(D @ D.T, Y * 1), D @ D.T)


@each([SVC(), SVC(kernel="linear"), LinearSVC(), fastml.LinearSVCCV(Cs=[1]), SMALL_SEARCH])
@pytest.mark.parametrize("n_classes", [2, 3, 12])
def test_probabilities_export_beside_the_machine_s_label(model, n_classes):
    X, y = classification(240, 3, n_classes)
    model.set_params(probability=True, random_state=0).fit(X, y)
    X = 5 * samples(100, 3, 7)
    for raw, expected in (False, model.predict_proba(X)), (True, model.decision_function(X)):
        labels, columns = run_exported(model, X, zipmap=False, raw_scores=raw)
        assert_array_equal(labels, model.predict(X))
        assert_allclose(columns[:, -1] if expected.ndim == 1 else columns, expected, atol=1e-9)


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_probabilities_of_sgd_export(loss, n_classes):
    X, y = classification(240, 3, n_classes)
    model = fastml.SGDClassifier(loss, alpha=0.1, random_state=0).fit(X, y)
    X = 5 * samples(100, 3, 7)
    labels, columns = run_exported(model, X, zipmap=False)
    assert_array_equal(labels, model.predict(X))
    assert_allclose(columns, model.predict_proba(X), atol=1e-9)


def test_two_classes_keep_their_smallest_probabilities():
    model, X = SVC(kernel="linear", probability=True, random_state=0).fit(D, Y), 20 * D
    assert model.predict_proba(X).min() < 1e-30
    assert_allclose(run_exported(model, X, zipmap=False)[1], model.predict_proba(X), rtol=1e-9)


def test_probabilities_need_only_standard_operators_of_opset_13():
    X, y = classification(60, 3, 3)
    model = make_pipeline(StandardScaler(), SVC(kernel="laplacian", probability=True)).fit(X, y)
    exported = to_onnx(model, X[:1], options={"zipmap": False}, target_opset=13)
    onnx.checker.check_model(exported, full_check=True)
    assert_allclose(run(exported, X)[1], model.predict_proba(X), atol=1e-9)


def test_a_class_without_support_vectors_exports(monkeypatch):
    monkeypatch.setattr("fastml.svm._kernel_task._BATCH_ROWS", 1)
    X, y = classification(90, 3, 5)
    with pytest.warns(ConvergenceWarning):
        model = SVC(max_time=1e-9).fit(X, y)
    assert model.n_support_.min() == 0
    assert_allclose(run_exported(model, X, zipmap=False)[1], model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("probability", [False, True])
def test_the_export_of_many_classes_is_about_the_size_of_the_model(probability):
    X, y = classification(500, 10, 50)
    model = SVC(probability=probability).fit(X, y)
    exported = to_onnx(model, X[:1], options={"zipmap": False})
    assert exported.ByteSize() < 1.3 * (model.dual_coef_.nbytes + model.support_vectors_.nbytes)
    assert_array_equal(run(exported, X)[0], model.predict(X))


@each([*(SVC(kernel=kernel) for kernel in ("rbf", "laplacian", "poly", "linear")), LinearSVC()])
@pytest.mark.parametrize(("n_columns", "per_row"), [(1 << 16, 30), (400, 30)])
def test_a_sparse_model_stays_sparse(model, n_columns, per_row):
    rng = np.random.default_rng(0)
    X = sparse.lil_array((90, n_columns))
    for row in range(1, 90):
        X[row, rng.integers(n_columns, size=rng.integers(1, per_row))] = rng.normal()
    if getattr(model, "kernel", None) in ("rbf", "laplacian"):
        model.set_params(gamma=0.05)
        X[:, 5] = 1e8 + rng.normal(size=(90, 1))
    model.fit(X := X.tocsr(), np.arange(90) % 3)
    if isinstance(model, LinearSVC):
        model.sparsify()
    rows = X[:8].toarray()
    exported = to_onnx(model, rows[:1], options={"zipmap": False})
    assert exported.ByteSize() < 10_000 + 40 * X.nnz
    assert_allclose(run(exported, rows)[1], model.decision_function(X[:8]), atol=1e-9)


def with_two(model):
    return [("first", model), ("second", make_pipeline(StandardScaler(), clone(model)))]


WRAPPERS = {
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2),
    "one against the rest": OneVsRestClassifier,
    "one against one": OneVsOneClassifier,
    "bagging": lambda model: BaggingClassifier(model, 3, max_features=3, random_state=0),
    "voting": lambda model: VotingClassifier(with_two(model), flatten_transform=False),
    "stacking": lambda model: StackingClassifier(
        with_two(model), LogisticRegression(max_iter=1000), cv=2
    ),
}


@each(
    [
        MLPClassifier((5,), max_iter=5, random_state=0),
        fastml.Perceptron(),
        LinearSVC(),
        SVC(decision_function_shape="ovo"),
        SVC(probability=True, random_state=0),
        fastml.SVCCV(Cs=[1], gammas=[0.3], cv=2, probability=True),
        LinearSVC(probability=True),
    ]
)
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifiers_export_inside_scikit_learn_s_wrappers(model, wrapper, n_classes):
    X, y = classification(90, 4, n_classes)
    X = X.astype(np.float32)
    ensemble = WRAPPERS[wrapper](model).fit(X, y)
    if wrapper == "bagging" and not hasattr(model, "predict_proba"):
        pytest.skip("skl2onnx miscounts the votes of any members without probabilities")
    labels, columns = run_exported(ensemble, X, zipmap=False)
    if hasattr(ensemble, "predict_proba"):
        assert_allclose(columns, ensemble.predict_proba(X), atol=1e-4)
    if wrapper == "one against the rest" and hasattr(ensemble, "decision_function"):
        labels = run_exported(ensemble, X, zipmap=False, raw_scores=True)[0]
    assert_array_equal(labels.ravel(), ensemble.predict(X))


@pytest.mark.parametrize("y", [Y, D > 0])
def test_one_against_the_rest_puts_its_threshold_at_a_score_of_zero(y):
    X, model = D.astype(np.float32), OneVsRestClassifier(SVC()).fit(D, y * 1)
    assert_array_equal(run_exported(model, X, zipmap=False)[0], model.predict(X))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "preprocessor",
    [
        SMOTE(random_state=0),
        SamplingPipeline([("sampler", SMOTE(random_state=0)), ("pca", PCA(2))]),
    ],
    ids=["sampler", "pipeline"],
)
def test_a_search_exports_without_its_samplers(preprocessor, standardize):
    search = fastml.SVCCV(Cs=[1], gammas=[0.5], preprocessor=preprocessor, standardize=standardize)
    search.fit(D, Y)
    assert_array_equal(run_exported(search, D, zipmap=False)[0], search.predict(D))


@pytest.mark.parametrize("kind", [fastml.SVCCV, fastml.SVRCV])
def test_a_search_exports_with_a_preprocessor_of_named_columns(kind):
    frame = pd.DataFrame({"colour": np.where(D[:, 1] > 0, "red", "blue"), "size": D[:, 0]})
    frame = frame.astype({"colour": object, "size": np.float32})
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), (StandardScaler(), ["size"]))
    search = kind(Cs=[1], gammas=[0.5], preprocessor=columns, standardize=False).fit(frame, Y * 1)
    session = onnxruntime.InferenceSession(to_onnx(search, frame[:1]).SerializeToString())
    found = session.run(None, {name: frame[[name]].to_numpy() for name in frame})[0]
    assert_allclose(np.ravel(found), search.predict(frame), atol=1e-5)


@each([fastml.LocalSVC(), fastml.LocalSVR()])
def test_a_local_machine_is_refused_by_name(model):
    with pytest.raises(NotImplementedError, match="LocalSVR cannot be exported"):
        to_onnx(model.fit(D, Y), D[:1])
