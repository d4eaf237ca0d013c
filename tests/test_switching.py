"""patch_sklearn, `python -m fastml`, and other libraries' use of our estimators."""

import pickle
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
import sklearn.svm
from joblib import Parallel, delayed, parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastml
from tests.support import classification, run_python

NAMES = {
    "svm": ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"],
    "linear_model": ["Perceptron", "SGDClassifier", "SGDRegressor"],
    "neural_network": ["MLPClassifier", "MLPRegressor"],
}
X, y = classification(200, 4)


@pytest.fixture
def patched():
    fastml.patch_sklearn(verbose=False)
    yield
    fastml.unpatch_sklearn()


def library_of(kind):
    return kind.__module__.partition(".")[0]


def libraries():
    packages = {name: sys.modules[f"sklearn.{name}"] for name in NAMES}
    assert all(set(NAMES[name]) <= set(dir(package)) for name, package in packages.items())
    return {library_of(getattr(packages[key], name)) for key in NAMES for name in NAMES[key]}


def test_the_names_change_and_change_back_with_one_line(capsys):
    fastml.patch_sklearn()
    fastml.patch_sklearn()
    during = libraries()
    fastml.unpatch_sklearn()
    fastml.unpatch_sklearn()
    assert (during, libraries()) == ({"fastml"}, {"sklearn"})
    out, error = capsys.readouterr()
    (line,) = error.splitlines()
    assert not out
    assert all(name in line for names in NAMES.values() for name in names)
    page = Path(url2pathname(urlparse(line.split()[-1]).path))
    assert page.read_text("utf-8").startswith("# Differences")


def test_only_names_that_came_from_scikit_learn_change_back():
    early, late, own = {"__name__": "early"}, {"__name__": "late"}, {"__name__": "own"}
    exec("from fastml import SVC", early)
    fastml.patch_sklearn(verbose=False)
    exec("from sklearn.svm import *", late)
    exec("from fastml import SVC", own)
    assert late["SVC"] is fastml.SVC
    fastml.unpatch_sklearn()
    assert [library_of(each["SVC"]) for each in (early, late, own)] == [
        "fastml",
        "sklearn",
        "fastml",
    ]


def test_a_module_that_was_imported_before_gets_ours(patched):
    fitted = CalibratedClassifierCV(cv=2).fit(X, y).calibrated_classifiers_[0]
    assert type(fitted.estimator) is fastml.LinearSVC


def test_scikit_learn_s_models_still_load_and_convert(patched):
    theirs = pickle.loads(pickle.dumps(fastml.to_sklearn(sklearn.svm.SVC().fit(X, y))))
    assert library_of(type(theirs)) == "sklearn"
    assert type(fastml.from_sklearn(theirs)) is fastml.SVC
    with pytest.raises(AttributeError, match="no attribute 'SVD'"):
        sklearn.svm.SVD  # noqa: B018


def library_of_svc():
    from sklearn.svm import SVC

    return library_of(SVC)


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_worker_processes_follow_the_patch(backend):
    def in_workers():
        with parallel_config(backend):
            return set(Parallel(2)(delayed(library_of_svc)() for _ in range(4)))

    before = in_workers()
    fastml.patch_sklearn(verbose=False)
    try:
        during = in_workers()
    finally:
        fastml.unpatch_sklearn()
    assert (before, during, in_workers()) == ({"sklearn"}, {"fastml"}, {"sklearn"})


PROGRAM = """
import sys
import neighbour
from sklearn.svm import SVC
from sklearn.utils.parallel import Parallel, delayed

def in_worker():
    import sklearn.svm
    return sklearn.svm.SVC.__module__

print(__name__, SVC.__module__, *sys.argv[1:], *Parallel(2)([delayed(in_worker)()]))
sys.exit(3)
"""


def run_fastml(*words, folder):
    command = [sys.executable, "-m", "fastml", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("as_module", [False, True])
def test_a_program_runs_unedited(tmp_path, as_module):
    (folder := tmp_path / "work").mkdir()
    (folder / "program.py").write_text(PROGRAM)
    (folder / "neighbour.py").touch()
    words = ["-m", "program"] if as_module else ["work/program.py"]
    done = run_fastml(*words, "-h", "-m", "two", folder=folder if as_module else tmp_path)
    assert done.stdout.split() == ["__main__", "fastml.svm", "-h", "-m", "two", "fastml.svm"]
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "expected a script"), (["lost.py"], "no file named"), (["-m", "lost"], "no module")],
)
def test_a_wrong_command_line_is_explained(tmp_path, words, cause):
    done = run_fastml(*words, folder=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("imports_first", [False, True])
def test_svmsmote_builds_our_svc(imports_first):
    pytest.importorskip("imblearn")
    printed = run_python(f"""
        import numpy as np, fastml
        {"import imblearn" * imports_first}
        fastml.patch_sklearn()
        from imblearn.over_sampling import SVMSMOTE
        X = np.random.default_rng(0).normal(size=(300, 3))
        sampler = SVMSMOTE(random_state=0)
        counts = np.bincount(sampler.fit_resample(X, X[:, 0] > 1)[1])
        print(type(sampler.svm_estimator_).__module__, np.ptp(counts) <= 1)
        fastml.unpatch_sklearn()
        sampler.fit_resample(X, X[:, 0] > 1)
        print(type(sampler.svm_estimator_).__module__)
    """)
    assert printed.split() == ["fastml.svm", "True", "sklearn.svm._classes"]


def test_mlflow_saves_and_loads_a_model(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow.pyfunc
    import mlflow.sklearn

    model = make_pipeline(StandardScaler(), fastml.SVC()).fit(X, y)
    mlflow.sklearn.save_model(
        model,
        "model",
        serialization_format="skops",
        skops_trusted_types=["fastml.svm.SVC"],
        pip_requirements=["fastml-core"],
    )
    loaded = mlflow.sklearn.load_model("model")
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert_array_equal(mlflow.pyfunc.load_model("model").predict(X), model.predict(X))


@pytest.mark.parametrize("model", [fastml.SVC(), fastml.LinearSVC(), fastml.SVR()], indirect=True)
def test_m2cgen_writes_out_a_converted_model(model):
    import m2cgen

    code = {}
    exec(m2cgen.export_to_python(fastml.to_sklearn(model.fit(X[:40], y[:40]))), code)
    expected = getattr(model, "decision_function", model.predict)(X)
    found = np.ravel([code["score"](row) for row in X])
    assert_allclose(found, expected, atol=1e-9)
