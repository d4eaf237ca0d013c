"""Threads, processes, slices of time, interruption and memory, for every estimator."""

import io
import multiprocessing
import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr

import joblib
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import fastml
from fastml import _budget, _core, _threads
from tests.estimators import ESTIMATORS, each
from tests.support import D, Y, classification, problem_for, run_python, scores
from tests.svm.optimality import kkt_violation

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process interfaces")

# Each of these would take far longer than a test waits.
ENDLESS = [
    fastml.Perceptron(max_iter=10**9, tol=None),
    fastml.DeltaRuleRegressor(max_iter=10**9, tol=None),
    fastml.DeltaRuleClassifier(max_iter=10**9, tol=None, batch_size=None),
    fastml.SGDClassifier("log_loss", max_iter=10**9, tol=None),
    fastml.MLPClassifier(max_iter=10**9, n_iter_no_change=np.inf),
    fastml.MLPRegressor(hidden_layer_sizes=(300, 300), solver="lbfgs", max_iter=10**9, tol=0),
    fastml.SVC(C=1e7, gamma=0.01),
    fastml.NuSVR(C=1e7),
    fastml.LinearSVC(multi_class="crammer_singer", C=1e6, tol=1e-18, max_iter=10**9),
    fastml.HardMarginSVC(kernel="rbf", gamma=0.5, intercept_scaling=1),
    fastml.SVCCV(Cs=[1e7], gammas=[0.01]),
    fastml.LocalSVC(C=1e7, gamma=0.01, cell_size=3000),
]


def hard_problem():
    return classification(9000, 8, 3, noise=1)


@each(
    [
        *ESTIMATORS,
        fastml.LinearSVC(loss="hinge", dual=True),
        fastml.SVC(probability=True, random_state=0, cache_size=2),
        fastml.MLPClassifier(
            (70, 40), max_iter=2, dropout=0.1, tol=1e9, n_iter_no_change=1, random_state=0
        ).set_params(max_iter=9),
    ]
)
@pytest.mark.parametrize(
    ("n_columns", "n_classes", "density"), [(12, 2, 1), (130, 5, 1), (450, 2, 1), (300, 3, 0.05)]
)
@pytest.mark.slow
def test_threads_and_slices_change_no_bit(model, n_columns, n_classes, density, monkeypatch):
    X, y = problem_for(model, 1300, n_columns, n_classes, density=density)
    X = sparse.csr_array(X) if density < 1 else X
    monkeypatch.setattr(_threads, "machine_cores", lambda: 7)
    results = []
    for n_jobs, seconds in [(1, 1e9), (1, 0), (2, 1e9), (2, 0), (7, 0.001), (64, 0.04)]:
        monkeypatch.setattr(_budget, "SLICE_SECONDS", seconds)
        results.append(scores(model.set_params(n_jobs=n_jobs).fit(X, y), X))
    for result in results[1:]:
        assert_array_equal(result, results[0])


@each([fastml.SVC(C=10), fastml.NuSVC(nu=0.4), fastml.SVR(), fastml.NuSVR(), fastml.OneClassSVM()])
@pytest.mark.parametrize(("n_columns", "density"), [(5, 1), (40, 0.2), (110, 1)])
@pytest.mark.slow
def test_rounds_that_overlap_reach_the_same_optimum_on_any_threads(model, n_columns, density):
    X, y = problem_for(model, 6000, n_columns, density=density)
    X[::53] *= 40  # far rows take another way through the kernel's code
    model.set_params(gamma=1 / (n_columns * density))
    first, *others = (clone(model).set_params(n_jobs=n).fit(X, y) for n in (1, 2, 7, 64))
    assert kkt_violation(first, X, y) <= model.tol
    for other in others:
        assert_array_equal(other.dual_coef_, first.dual_coef_)
        assert_array_equal(other.intercept_, first.intercept_)


@pytest.mark.parametrize("params", [{}, {"solver": "sgd"}, {"activation": "tanh", "dropout": 0.2}])
@pytest.mark.parametrize("n_rows", [4000, 4001, 4100])
@pytest.mark.parametrize(("n_jobs", "batch_size"), [(2, 200), (7, 200), (16, 300)])
def test_a_small_network_on_several_cores_learns_what_it_does_on_one(
    params, n_rows, n_jobs, batch_size
):
    X, y = classification(n_rows, 12, 4)
    model = fastml.MLPClassifier(
        (40, 30), batch_size=batch_size, max_iter=12, random_state=0, **params
    )
    with pytest.warns(ConvergenceWarning):
        one, two = (clone(model).set_params(n_jobs=n).fit(X, y) for n in (1, n_jobs))
    assert one.loss_curve_ == two.loss_curve_
    assert_array_equal(scores(one, X), scores(two, X))


@each(ENDLESS)
def test_ctrl_c_raises_and_leaves_the_earlier_fit(model):
    X, y = hard_problem()
    with pytest.warns(ConvergenceWarning, match="max_time=0.3"):
        expected = scores(model.set_params(max_time=0.3).fit(X, y), X[:50])
    assert np.isfinite(expected).all()
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_time=None).fit(X[:, 1:], y)
    assert_array_equal(scores(model, X[:50]), expected)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_labels_of_a_large_batch_are_those_of_libsvm(n_classes):
    X, y = classification(20_000, 6, n_classes)
    model = fastml.SVC(n_jobs=7).fit(X[:500], y[:500])
    scores = SVC(tol=1e-8).fit(X[:500], y[:500]).decision_function(X)
    if n_classes == 2:
        scores = np.column_stack([-scores, scores])
    assert np.mean(model.predict(X) == model.classes_[scores.argmax(1)]) > 0.999


@each()
@pytest.mark.parametrize("shape", [(3000, 4), (300, 200)])
def test_a_fit_with_no_time_at_all_still_predicts(model, shape):
    X, y = problem_for(model, *shape, 3)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1e-9).fit(X, y)
    assert np.isfinite(scores(model, X[:5])).all()


def test_a_fit_leaves_time_to_copy_its_support_vectors(monkeypatch):
    X, y = classification(3000, 4, 2)
    monkeypatch.setattr(_budget, "SLICE_SECONDS", 0)
    assert fastml.SVC(max_time=1e6).fit(X, y).fit_status_ == 0
    monkeypatch.setattr("fastml._solvers.smo._COPY_SECONDS", 1e6)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert len(fastml.SVC(max_time=1e6).fit(X, y).support_) > 0


@each([fastml.SVC(probability=True), fastml.SVC(kernel="linear"), fastml.HardMarginSVC()])
def test_pairs_that_time_does_not_reach_are_left_blank(model, monkeypatch):
    monkeypatch.setattr("fastml.svm._kernel_task._BATCH_ROWS", 500)
    X, y = problem_for(model, 3000, 4, 6)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1e-9).fit(X, y)
    assert model.n_iter_[-1] == 0
    assert model.intercept_.shape == (15,)
    assert np.isfinite(scores(model, X[:5])).all()


def endless(name):
    return next(model for model in ENDLESS if type(model).__name__ == name)


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        (endless("SVC"), r"[1-9]\d*it .*KKT violation [\d.]+.*tol 0.001.*roughly [\d:]+ left"),
        (endless("MLPClassifier"), r"[1-9]\d*/1000000000.*loss="),
    ],
    indirect=["model"],
)
def test_verbose_shows_progress_until_ctrl_c(model, pattern):
    class Watcher(io.StringIO):
        """Presses Ctrl-C at the second report, however slow the machine."""

        n_reports = 0

        def write(self, text):
            if re.search(pattern, text):
                self.n_reports += 1
                if self.n_reports == 2:
                    raise KeyboardInterrupt
            return super().write(text)

    with redirect_stderr(Watcher()), pytest.raises(KeyboardInterrupt):
        model.set_params(verbose=True, max_time=60).fit(*hard_problem())
    other = threading.Thread(target=fastml.SVC(verbose=True).fit, args=(D, Y), daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive(), "the interrupted bar has kept tqdm's lock"


def fit_on_threads(n_jobs):
    X, y = classification(3000, 5, 3)
    return fastml.SVC(n_jobs=n_jobs).fit(X, y).decision_function(X)


@on_linux
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(
    ("method", "n_jobs"), [("fork", 1), ("fork", 2), ("fork", 7), ("fork", 64), ("spawn", 2)]
)
def test_a_child_process_fits_the_same_model(method, n_jobs):
    expected = fit_on_threads(n_jobs)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_on_threads, [n_jobs]).get(60), expected)


@on_linux
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer needs its address space")
@pytest.mark.slow
def test_address_space_grows_linearly_in_the_threads():
    code = """
        import numpy as np, fastml
        def megabytes(name):
            status = open("/proc/self/status").read()
            return int(status.split(name + ":")[1].split()[0]) >> 10
        X = np.random.default_rng(0).normal(size=(15000, 30))
        before = megabytes("VmSize")
        fastml.SVC(n_jobs=64).fit(X, np.arange(15000) % 20)
        print(megabytes("VmPeak") - before)
    """
    # Each thread has a stack and a problem under way. Scratch for each pair would be 6 GB.
    assert int(run_python(code, os.environ | {"MALLOC_ARENA_MAX": "1"})) < 64 * 32


@each()
def test_python_threads_may_share_a_model_or_fit_their_own(model):
    X, y = problem_for(model, 700, 4, 3)
    expected, shared = scores(clone(model).fit(X, y), X), model.fit(X, y)
    with ThreadPoolExecutor(6) as pool:
        for found in pool.map(
            lambda turn: scores(shared if turn % 2 else clone(model).fit(X, y), X), range(12)
        ):
            assert_array_equal(found, expected)


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    _threads._cores.cache_clear()
    yield
    _threads._cores.cache_clear()


@pytest.mark.usefixtures("many_cores")
def test_n_jobs_and_threadpoolctl_set_the_thread_count():
    assert [_threads.thread_count(n_jobs) for n_jobs in (None, -1, -2, -99, 3, 12)] == [
        8,
        8,
        7,
        1,
        3,
        12,
    ]
    with threadpoolctl.threadpool_limits(2):
        assert [_threads.thread_count(n_jobs) for n_jobs in (None, 1, 12)] == [2, 1, 2]
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert _threads.thread_count(12) == 12


@on_linux
def test_the_default_obeys_the_variable_the_affinity_and_the_quota():
    count = "from fastml._threads import thread_count; print(thread_count(None))"
    plain = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    assert run_python(count, plain | {"OMP_NUM_THREADS": "1"}) == "1"
    assert (
        run_python(
            f"import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); {count}", plain
        )
        == "1"
    )
    under_a_quota = f"""
        import builtins, io, os, fastml
        limit, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
        os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(64))
        os.path.exists = lambda path: path == limit or exists(path)
        builtins.open = lambda path, *rest: (
            io.StringIO("200000 100000") if path == limit else real_open(path, *rest)
        )
        {count}
    """
    assert run_python(under_a_quota, plain) == "2"


def test_joblib_s_workers_share_the_cores_out():
    search = fastml.SVCCV(Cs=[1], gammas=[1])
    counts = cross_val_score(
        search, D, Y, cv=2, n_jobs=2, scoring=lambda *_: _threads.thread_count(None)
    )
    assert counts.max() <= max(1, joblib.cpu_count() // 2)


@on_linux
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer needs its address space")
def test_lack_of_memory_is_an_error_that_leaves_the_earlier_fit():
    output = run_python("""
        import resource, warnings, numpy as np, fastml
        warnings.simplefilter("ignore")
        X = np.random.default_rng(0).normal(size=(15000, 400)); y = X[:, 0] > 0
        wishes = {
            fastml.SVC(): {"cache_size": 1e5},
            fastml.MLPClassifier(max_iter=1): {"hidden_layer_sizes": (10**5, 10**5)},
        }
        expected = [model.fit(X[:500], y[:500]).predict(X[:9]) for model in wishes]
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (400 << 20),) * 2)
        for (model, wish), labels in zip(wishes.items(), expected):
            try:
                model.set_params(**wish).fit(X, y)
            except MemoryError:
                print((model.predict(X[:9]) == labels).all())
    """)
    assert output.split() == ["True", "True"]


def test_an_unknown_instruction_set_is_refused_at_import():
    code = "try: import fastml\nexcept ImportError as error: print(error)"
    assert "FASTML_ISA is 'mmx'" in run_python(code, os.environ | {"FASTML_ISA": "mmx"})


def test_show_config_names_the_instruction_set(capsys):
    fastml.show_config()
    expected = os.environ.get("FASTML_ISA") or _core.supported_instruction_sets()[-1]
    assert f"instruction set: {expected}" in capsys.readouterr().out
