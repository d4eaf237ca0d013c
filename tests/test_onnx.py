import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastml.onnx
from fastml import SVC, SVR, MLPClassifier, MLPRegressor
from tests.estimators import ESTIMATORS, each
from tests.neural_network.reference import ACTIVATIONS
from tests.support import D, Y, problem_for, samples, scores

pytestmark = pytest.mark.filterwarnings("ignore:.*max_iter:sklearn.exceptions.ConvergenceWarning")


def run_exported(model, X, **options):
    exported = to_onnx(model, X[:1], options=options or None)
    return onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"X": X})


@each(
    [
        *ESTIMATORS,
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
    model = SVC(probability=True).fit(D, Y * 1)
    with pytest.raises(NotImplementedError, match="probability=True"):
        run_exported(model, D)
    assert_array_equal(run_exported(model, D, raw_scores=True, zipmap=False)[0], model.predict(D))
