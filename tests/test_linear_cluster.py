"""The linear SVMs on Dask arrays and frames: with no client, and on two worker processes."""

import os
import signal
import threading
import time
import tracemalloc
from itertools import count

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Event, futures_of, wait
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, minimize
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from fastml import LinearSVC, LinearSVR
from fastml._budget import Budget
from fastml._cluster import newton
from tests.cluster import loopback_client
from tests.estimators import each
from tests.support import classification, problem_for, run_python

LOSSES = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVR(epsilon=0.1),
    LinearSVR(epsilon=0.1, loss="squared_epsilon_insensitive"),
]


def blocks(values, sizes=100):
    return da.from_array(values, (sizes, *values.shape[1:]))


def objectives(model, X, y, weights=None):
    """Of each problem, from the model's weights alone."""
    coef = np.atleast_2d(model.coef_)
    scores = X @ coef.T + model.intercept_
    costs = model.C * (np.ones(len(y)) if weights is None else weights)[:, None]
    if is_classifier(model):
        is_own = y[:, None] == model.classes_[-len(coef) :]
        slacks = 1 - np.where(is_own, scores, -scores)
        factors = np.array([(model.class_weight or {}).get(label, 1) for label in y])[:, None]
        costs = costs * np.where(is_own | (len(coef) == 1), factors, 1)
    else:
        slacks = np.abs(y[:, None] - scores) - model.epsilon
    if model.fit_intercept and model.intercept_scaling:
        coef = np.column_stack([coef, model.intercept_ / model.intercept_scaling])
    losses = costs * np.maximum(slacks, 0) ** (2 if "squared" in model.loss else 1)
    return (coef**2).sum(1) / 2 + losses.sum(0)


def assert_optimal(model, X, y, weights=None):
    """The objective is the model's own, and the gap reaches down to a local fit's."""
    ours = objectives(model, X, y, weights)
    best = objectives(clone(model).set_params(tol=1e-8).fit(X, y, weights), X, y, weights)
    assert_allclose(model.objective_, ours, rtol=1e-8)
    assert np.all(model.duality_gap_ <= model.tol)
    assert np.all(ours * (1 - model.duality_gap_) <= best * (1 + 1e-8))


def test_the_gap_brackets_the_dual_optimum_that_scipy_finds():
    X, y = classification(40, 3)
    signs = 2.0 * y - 1
    signed = signs[:, None] * X
    oracle = minimize(
        lambda a: np.sum((a @ signed) ** 2) / 2 - a.sum(),
        np.zeros(40),
        jac=lambda a: signed @ (a @ signed) - 1,
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(signs, 0, 0),
        method="SLSQP",
        tol=1e-12,
    )
    for tol in 1e-1, 1e-7:
        model = LinearSVC(loss="hinge", tol=tol).fit(blocks(X, 15), blocks(y, 15))
        assert model.duality_gap_ <= tol
        assert model.objective_ * (1 - model.duality_gap_) - 1e-8 <= -oracle.fun
        assert -oracle.fun <= model.objective_ + 1e-8


@each(LOSSES)
@pytest.mark.parametrize(
    "kind", ["float32", "sparse", "unscaled", "weighted", "no intercept", "scaled intercept"]
)
def test_the_fit_is_the_optimum(model, kind):
    X, y = problem_for(model, 300, 6, n_classes=3, density=0.4 if kind == "sparse" else 1)
    weights = None
    if kind == "float32":
        X = X.astype(np.float32)
    elif kind == "unscaled":
        X = X * np.logspace(-3, 3, 6) + [0, 1e4, 0, 1e7, 0, -1e6]
        y = y if is_classifier(model) else y + 1e6
    elif kind == "weighted":
        weights = np.arange(300) % 4 * (np.arange(300) >= 100)  # none in the first block
    elif kind == "sparse":
        X[:, 0] += 1e5
    model.set_params(fit_intercept=kind != "no intercept")
    model.set_params(intercept_scaling=3 if kind == "scaled intercept" else None)
    rows = blocks(X).map_blocks(sparse.csr_array) if kind == "sparse" else blocks(X)
    model.fit(rows, blocks(y), None if weights is None else blocks(weights))
    assert_optimal(model, X, y, weights)


@each([LinearSVC(), LinearSVC(loss="hinge", C=0.1)])
def test_wide_sparse_rows_take_conjugate_gradients(model):
    X, y = classification(120, 2600, 3, density=0.01)
    assert_optimal(model.fit(blocks(X, 60).map_blocks(sparse.csr_array), y), X, y)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classes_are_found_and_weighed_across_blocks(n_classes):
    X, y = classification(300, 4, n_classes)
    X, y = X[y.argsort()], np.array(list("abcd"), object)[np.sort(y)]  # no block has them all
    weights = 1.0 + np.arange(300) % 3
    model = LinearSVC(class_weight={"a": 5, "b": 0.5}).fit(blocks(X), y, weights)
    assert_optimal(model, X, y, weights)
    for class_weight in ["balanced", {"b": 0}][: n_classes // 2]:
        model = LinearSVC(class_weight=class_weight, tol=1e-9).fit(blocks(X), y, weights)
        local = clone(model).fit(X, y, weights)
        assert_array_equal(model.classes_, local.classes_)
        assert_allclose(model.objective_, local.objective_, rtol=1e-8)
        assert_allclose(model.margin_, local.margin_, rtol=1e-3)


def test_rows_are_matched_however_they_are_cut():
    X, y = classification(300, 4)
    is_kept = (np.arange(300) // 50 % 3 > 0) & (X[:, 0] < 1)
    rows = da.from_array(X, (50, 3))[blocks(is_kept, 50)]  # of unknown sizes, and some empty
    labels = blocks(y, 70)[blocks(is_kept, 70)]
    model = LinearSVC().fit(rows, labels, 2.0)
    assert_optimal(model, X[is_kept], y[is_kept], np.full(is_kept.sum(), 2.0))
    assert_array_equal(model.predict(rows).compute(), model.predict(X[is_kept]))
    assert model.score(rows, labels) == model.score(X[is_kept], y[is_kept])


def test_x_and_y_share_one_computation_of_their_source():
    X, y = classification(300, 4)
    frame, seeds = dd.from_pandas(pd.DataFrame(X).assign(y=y), npartitions=3), iter(range(999))
    shuffled = frame.map_partitions(lambda rows: rows.sample(frac=1, random_state=next(seeds)))
    model = LinearSVC().fit(shuffled.drop(columns="y"), shuffled.y)
    assert_optimal(model, X, y)


def frame_for(model):
    X, y = problem_for(model, 300, 3, n_classes=3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(d=X[:, 0] > 0)
    frame["y"] = np.array(["u", "v", "w"])[y] if is_classifier(model) else y
    spread = dd.from_pandas(frame.assign(row=range(300)), npartitions=4)
    spread = spread[spread.row >= 90]  # which empties a partition
    return frame[90:][list("abcd")], frame.y[90:], spread[list("abcd")], spread.y


def assert_fits_a_frame(model):
    X, y, spread_X, spread_y = frame_for(model)
    model.fit(spread_X, spread_y)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_optimal(model, X.to_numpy(float), y.to_numpy())
    assert_array_equal(model.predict(spread_X).compute(), model.predict(X))
    assert model.score(spread_X, spread_y) == model.score(X, y)
    if is_classifier(model):
        assert_array_equal(model.decision_function(spread_X).compute(), model.decision_function(X))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(spread_X[list("bacd")])


@each([LinearSVC(), LinearSVR()])
def test_a_frame_is_fitted_and_predicted(model):
    assert_fits_a_frame(model)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_predictions_are_lazy_and_outlast_a_refit(n_classes, method):
    X, y = classification(300, 4, n_classes)
    model, reads = LinearSVC().fit(X, y), []
    rows = blocks(X).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    lazy, expected = getattr(model, method)(rows), getattr(model, method)(X)
    assert (reads, lazy.shape, lazy.dtype) == ([], expected.shape, expected.dtype)
    model.fit(X, y[::-1])
    assert_array_equal(lazy.compute(), expected)
    with pytest.raises(ValueError, match="3 features"):
        model.predict(rows[:, :3])


def test_batches_of_classes_and_sums_on_the_workers_reach_the_optimum(monkeypatch):
    monkeypatch.setattr(newton, "MAX_GATHERED_VALUES", 50)
    X, y = classification(300, 4, 5)
    assert_optimal(LinearSVC().fit(blocks(X, 28), y), X, y)


@each([LinearSVC(), LinearSVR(loss="squared_epsilon_insensitive")])
def test_a_warm_start_at_the_optimum_takes_fewer_steps(model):
    X, y = problem_for(model, 300)
    X, y = X + 1000, y + 50
    model.set_params(warm_start=True, tol=1e-6).fit(blocks(X), y)
    cold = model.n_iter_
    assert model.fit(blocks(X), y).n_iter_ <= min(cold, 2)
    assert_optimal(model, X, y)


def test_a_newton_step_takes_few_round_trips(monkeypatch):
    trips = []
    monkeypatch.setattr(Budget, "report", lambda self, **_: trips.append(1))
    X, y = classification(2000, 6, noise=0.05)
    X = X * np.logspace(0, 3, 6)  # which makes the line searches long
    model = LinearSVC(loss="hinge").fit(blocks(X, 1000), y)
    assert len(trips) <= 4 * model.n_iter_


def test_max_iter_warns():
    X, y = classification(300, 4)
    with pytest.warns(ConvergenceWarning, match="max_iter=2 with a duality gap"):
        model = LinearSVC(loss="hinge", max_iter=2).fit(blocks(X), y)
    assert_allclose(model.objective_, objectives(model, X, y))


def test_a_fit_with_no_time_predicts_the_heavier_class():
    X, y = classification(300, 4, 3)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LinearSVC(max_time=1e-9).fit(blocks(X), y > 0)
    assert model.predict(X).all()


def test_what_cannot_be_distributed_is_refused():
    X, y = classification(30, 4, 3)
    for model in (
        LinearSVC(multi_class="crammer_singer"),
        LinearSVC("l1"),
        LinearSVC(probability=True),
    ):
        with pytest.raises(ValueError, match="cannot be distributed"):
            model.fit(blocks(X), y)


def test_probabilities_stay_lazy():
    X, y = classification(30, 4, 3)
    model = LinearSVC(probability=True).fit(X, y)
    assert_allclose(model.predict_proba(blocks(X)).compute(), model.predict_proba(X))


def assert_refuses_bad_input(model):
    X, y = problem_for(model, 300)
    coef, is_late = model.fit(X, y).coef_, np.arange(300) == 250
    for message, data in {
        "Input X contains NaN": (blocks(np.where(is_late[:, None], np.nan, X)), y),
        "Input y contains NaN": (blocks(X), blocks(np.where(is_late, np.nan, y))),
        "X has 300 rows, but y has 299": (blocks(X), blocks(y)[blocks(~is_late)]),
        "but sample_weight has 5": (blocks(X), y, np.ones(5)),
        "Negative values": (blocks(X), y, 1 - 2 * is_late),
        "Every sample weight is zero": (blocks(X), y, np.zeros(300)),
        "requires y": (blocks(X), None),
        "2D": (blocks(X[:, 0]), y),
        "0 sample": (blocks(X)[:0], y[:0]),
        "too large": (blocks(X * 1e200), y),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    assert model.coef_ is coef


@each([LinearSVC(), LinearSVR()])
def test_bad_input_is_named_and_leaves_the_earlier_fit(model):
    assert_refuses_bad_input(model)


def test_a_plain_fit_does_not_import_dask():
    code = """
        import sys, fastml
        fastml.LinearSVC().fit([[0], [1]], [0, 1]).predict([[0]])
        print("dask" in sys.modules)
    """
    assert run_python(code).strip() == "False"


def noisy_plane(n_rows, n_columns, block_rows):
    """Made on the workers."""
    random = da.random.default_rng(0)
    X = random.normal(size=(n_rows, n_columns), chunks=(block_rows, -1))
    return X, X[:, :4].sum(1) + random.normal(size=n_rows, chunks=block_rows)


def after_round_trip(monkeypatch, number, action):
    trips = count(1)
    monkeypatch.setattr(Budget, "report", lambda self, **_: next(trips) == number and action(self))


def eventually(condition):
    while not condition():
        time.sleep(0.01)


@pytest.mark.timeout(120)
class TestOnACluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        with loopback_client() as client:
            yield client

    @pytest.fixture
    def occupy(self, client):
        """Keeps both workers from any further task, until the test ends."""
        end, futures = Event(), []
        yield lambda: futures.extend(
            client.submit(lambda end: end.wait(), end, workers=name, priority=9, pure=False)
            for name in client.nthreads()
        )
        end.set()
        wait(futures)

    @each(LOSSES)
    @pytest.mark.slow
    def test_the_fit_is_the_optimum_with_the_bits_of_one_without_a_client(self, client, model):
        X, y = problem_for(model, 400, n_classes=3)
        assert_optimal(model.fit(blocks(X), blocks(y, 130)), X, y)
        with dask.config.set(scheduler="threads"):
            assert_array_equal(clone(model).fit(blocks(X), y).coef_, model.coef_)

    def test_sparse_blocks_frames_and_bad_input(self, client):
        X, y = classification(400, 30, density=0.2)
        assert_optimal(LinearSVC().fit(blocks(X).map_blocks(sparse.csr_array), y), X, y)
        assert_fits_a_frame(LinearSVC())
        assert_refuses_bad_input(LinearSVC())

    def test_blocks_stay_on_their_workers(self, client):
        X, y = dask.persist(*noisy_plane(400_000, 50, 50_000))
        wait([X, y])

        def bytes_sent():
            sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
            return sum(sent.values())

        before = bytes_sent()
        tracemalloc.start()
        try:
            model = LinearSVC().fit(X, y > 0)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < X.nbytes / 10
        assert bytes_sent() - before < X.nbytes / 20
        assert model.duality_gap_ <= model.tol
        assert {future.status for future in futures_of(X)} == {"finished"}

    def test_ctrl_c_stops_the_wait_and_frees_the_workers(self, client, occupy, monkeypatch):
        def interrupt_soon(_):
            occupy()
            main = threading.main_thread().ident
            threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start()

        X, y = classification(400, 4)
        model, scheduler = LinearSVC(loss="hinge"), client.cluster.scheduler
        after_round_trip(monkeypatch, 3, interrupt_soon)
        with pytest.raises(KeyboardInterrupt) as kept_traceback:
            model.fit(blocks(X), y)
        assert not hasattr(model, "coef_")
        eventually(lambda: not any("_rows" in str(key) for key in list(scheduler.tasks)))
        del kept_traceback

    def test_max_time_stops_the_wait_with_a_measured_model(self, client, occupy, monkeypatch):
        def expire_soon(budget):
            occupy()
            budget.deadline = time.perf_counter() + 0.1

        X, y = classification(400, 4)
        after_round_trip(monkeypatch, 7, expire_soon)
        with pytest.warns(ConvergenceWarning, match="max_time"):
            model = LinearSVC(tol=1e-12, max_time=1000).fit(blocks(X), y)
        assert_allclose(model.objective_, objectives(model, X, y))
        assert model.duality_gap_ > model.tol
        assert model.score(X, y) > 0.85

    @pytest.mark.slow
    def test_a_killed_worker_changes_nothing(self, client, monkeypatch):
        X, y = noisy_plane(4000, 5, 500)
        expected, killed = LinearSVR().fit(X, y), []

        def kill_a_worker(_):
            held = client.has_what()
            killed.append(client.run(os.getpid)[max(held, key=lambda name: len(held[name]))])
            psutil.Process(killed[0]).kill()

        after_round_trip(monkeypatch, 10, kill_a_worker)
        model = LinearSVR().fit(X, y)
        assert killed
        assert_array_equal(model.coef_, expected.coef_)
        assert (model.n_iter_, model.objective_) == (expected.n_iter_, expected.objective_)


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_data_larger_than_the_workers_memory_trains(tmp_path):
    limit = 400 << 20
    X, y = noisy_plane(2_200_000, 50, 25_000)
    assert X.nbytes > 2 * limit
    # The interpreter takes half of so small a limit, which Dask's default share does not allow for.
    with (
        dask.config.set({"distributed.worker.memory.target": 0.2}),
        loopback_client(memory_limit=limit, local_directory=tmp_path) as client,
    ):
        processes = client.run(os.getpid)
        model = LinearSVR(loss="squared_epsilon_insensitive").fit(X, y)
        assert client.run(os.getpid) == processes
    assert model.duality_gap_ <= model.tol
    assert_allclose(model.coef_, np.arange(50) < 4, atol=0.005)
