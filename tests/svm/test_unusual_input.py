"""What scikit-learn fits, the machines fit, in memory that follows the data."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml import SVC, SVR, NuSVC
from tests.support import D, Y, assert_same_model, classification, gram, run_python, scores


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_nu_that_leaves_no_margin_gives_a_useful_model_and_a_warning(kernel):
    X, y = classification(1000, 2, noise=2.5)
    with pytest.warns(ConvergenceWarning, match="no margin"):
        model = NuSVC(kernel=kernel, probability=True).fit(X, y)
    assert model.fit_status_ == 1
    assert_same_model(model, SVC(kernel=kernel).fit(X, y), X, atol=0.02)


def test_a_nu_classifier_with_no_margin_fits_on_iris_and_in_an_ensemble():
    with pytest.warns(ConvergenceWarning, match="no margin"):
        assert len(NuSVC(kernel="sigmoid").fit(*load_iris(return_X_y=True)).classes_) == 3
    X, y = classification(300, 2, noise=2.5)
    with pytest.warns(ConvergenceWarning, match="no margin"):
        assert (
            BaggingClassifier(NuSVC(nu=0.3, gamma=0.05), 3, random_state=0).fit(X, y).score(X, y)
            > 0.55
        )


@pytest.mark.parametrize(("kernel", "y"), [("rbf", np.sin(D[:, 0] * 2)), ("linear", D @ [1, 2, 3])])
def test_an_infinite_c_keeps_every_error_within_the_tube(kernel, y):
    model = SVR(kernel=kernel, C=np.inf).fit(D, y)
    assert np.abs(model.predict(D) - y).max() < 0.101
    assert_same_model(model, svm.SVR(kernel=kernel, C=np.inf).fit(D, y), D, atol=0.01)


def test_an_infinite_c_that_no_function_can_meet_warns():
    with pytest.warns(ConvergenceWarning, match="within epsilon"):
        model = SVR(kernel="linear", C=np.inf).fit(D, D[:, 0] + Y)
    assert model.score(D, D[:, 0] + Y) > 0.8


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_kernel_may_return_a_matrix():
    model = SVC(kernel=lambda X, Z: np.matrix(gram(X, Z))).fit(D, Y)
    assert_same_model(model, SVC(gamma=1).fit(D, Y), D, atol=5e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_a_machine_fitted_on_dense_rows_takes_sparse_ones(kernel):
    model = SVC(kernel=kernel).fit(D, Y)
    assert_allclose(model.decision_function(sparse.csr_array(D)), model.decision_function(D))


@pytest.mark.parametrize("n_rows", [60, 900])
def test_a_kernel_matrix_that_is_not_symmetric_is_named(n_rows):
    X, y = classification(n_rows, 3)
    K, twist = gram(X, X), np.triu(np.random.default_rng(0).random((n_rows, n_rows)), 1)
    with pytest.warns(ConvergenceWarning, match="not symmetric"):
        model = SVC(kernel="precomputed").fit(K + twist - twist.T, y)
    assert_same_model(model, SVC(kernel="precomputed").fit(K, y), K, atol=5e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_too_many_classes_are_refused_with_the_limit():
    with pytest.raises(ValueError, match=r"8,000 classes.*at most 2,000"):
        SVC().fit(np.arange(8000.0)[:, None], np.arange(8000))


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(kernel="linear"),
        SVC(kernel="laplacian", gamma=0.1),
        SVR(kernel="poly", coef0=1),
        fastml.HardMarginSVC(),
        fastml.LinearSVC(warm_start=True),
        SVR(kernel="linear", warm_start=True),
    ],
    indirect=True,
)
def test_columns_that_no_training_row_uses_change_nothing(model):
    X, y = classification(90, 400, 3, density=0.03)
    X = sparse.csr_array(X)
    wide = sparse.csr_array((X.data, X.indices * 1000, X.indptr), (90, 400_000))
    if getattr(model, "gamma", "") == "scale":
        model.set_params(gamma=0.05)
    expected = scores(model.set_params(tol=1e-6).fit(X[:60], y[:60]), X)
    assert_allclose(
        scores(model.fit(wide[:60], y[:60]).fit(wide[:60], y[:60]), wide), expected, atol=2e-3
    )


def test_gamma_counts_the_columns_that_no_row_uses():
    X = sparse.csr_matrix((np.arange(1.0, 61), np.arange(60) * 5000, np.arange(61)), (60, 400_000))
    assert_same_model(SVC(tol=1e-6).fit(X, Y), svm.SVC(tol=1e-6).fit(X, Y), X)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux gives it")
@pytest.mark.parametrize(
    ("kernel", "bits", "n_classes"), [("linear", 20, 20), ("rbf", 24, 2), ("linear", 26, 2)]
)
@pytest.mark.slow
def test_memory_follows_the_stored_values_of_hashed_rows(kernel, bits, n_classes):
    growth = run_python(f"""
        import resource
        import numpy as np
        from scipy import sparse
        from fastml import SVC

        rng = np.random.default_rng(0)
        words = rng.integers(2**{bits}, size=20_000)
        places = np.arange(100_000) // 50, rng.choice(words, 100_000)
        X = sparse.csr_array((rng.random(100_000) / 4, places), (2000, 2**{bits}))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        SVC(kernel="{kernel}", n_jobs=2).fit(X, np.arange(2000) % {n_classes}).predict(X)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
    """)
    assert int(growth) < 100


def test_every_estimator_fits_on_a_thread_with_a_small_stack():
    code = """
        import threading
        import warnings
        from sklearn.base import clone
        from fastml import SVC
        from tests.estimators import ESTIMATORS
        from tests.support import problem_for

        def fit_all():
            for model in [*ESTIMATORS, SVC(C=1e5, precision="float64"), SVC(probability=True)]:
                for n_columns in (3, 120):
                    X, y = problem_for(model, 700, n_columns, 3)
                    fitted.append(clone(model).set_params(n_jobs=1).fit(X, y).predict(X))

        fitted = []
        warnings.simplefilter("ignore")
        threading.stack_size(128 * 1024)
        thread = threading.Thread(target=fit_all)
        thread.start()
        thread.join()
        print(len(fitted) == 2 * (len(ESTIMATORS) + 2))
    """
    assert run_python(code) == "True"
