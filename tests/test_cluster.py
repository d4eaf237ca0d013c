"""Dask, on a real cluster of two worker processes on loopback."""

import os

import dask.array
import joblib
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier

from fastml import (
    SVCCV,
    DeltaRuleClassifier,
    DeltaRuleRegressor,
    LocalSVC,
    MLPClassifier,
    MLPRegressor,
    Perceptron,
)
from tests.cluster import loopback_client
from tests.estimators import each
from tests.support import classification, problem_for


@pytest.fixture(scope="module")
def client():
    with loopback_client() as client:
        yield client


def test_the_search_stays_on_a_cluster_of_one_worker():
    X, y = classification(100, 5, 2)
    with loopback_client(1, set_as_default=False) as client:
        (worker,) = client.run(os.getpid).values()
        with joblib.parallel_config(backend="dask", client=client):
            search = SVCCV(Cs=[1], scoring=lambda *_: os.getpid()).fit(X, y)
    assert_array_equal(search.cv_results_["mean_test_score"], worker)


@pytest.mark.parametrize("fatal_call", [None, 1, 20])
@pytest.mark.slow
def test_the_search_gives_the_local_result_even_if_a_worker_dies(client, tmp_path, fatal_call):
    def accuracy_with_a_trace(model, X, y):
        with (tmp_path / "calls").open("a") as calls:
            print(os.getpid(), file=calls)
        if (
            fatal_call
            and len((tmp_path / "calls").read_text().split()) >= fatal_call
            and not (tmp_path / "died").exists()
        ):
            (tmp_path / "died").touch()
            psutil.Process().kill()
        return model.score(X, y)

    X, y = classification(800, 5, 3)
    client.wait_for_workers(2)
    with joblib.parallel_config(backend="dask"):
        spread = SVCCV(scoring=accuracy_with_a_trace).fit(X, y)
    local = SVCCV().fit(X, y)
    assert_array_equal(spread.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert_array_equal(spread.decision_function(X), local.decision_function(X))
    processes = set(map(int, (tmp_path / "calls").read_text().split()))
    assert len(processes) >= 2
    assert os.getpid() not in processes
    assert (tmp_path / "died").exists() == bool(fatal_call)


@pytest.mark.parametrize("fatal_call", [None, 5])
def test_cells_go_to_the_workers_with_only_their_rows(client, tmp_path, fatal_call):
    home = os.getpid()

    def kernel_with_a_trace(A, B):
        if os.getpid() != home:
            with (tmp_path / "calls").open("a") as calls:
                print(len(A), file=calls)
            n_calls = len((tmp_path / "calls").read_text().split())
            if fatal_call and n_calls >= fatal_call and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                psutil.Process().kill()
        return np.exp(-cdist(A, B, "sqeuclidean"))

    X, y = classification(3000, 5, 3, noise=1)
    client.wait_for_workers(2)
    with joblib.parallel_config(backend="dask"):
        spread = LocalSVC(kernel=kernel_with_a_trace, cell_size=300).fit(X, y)
    local = LocalSVC(kernel=kernel_with_a_trace, cell_size=300).fit(X, y)
    assert_array_equal(spread.decision_function(X), local.decision_function(X))
    sizes = list(map(int, (tmp_path / "calls").read_text().split()))
    assert len(sizes) >= len(local.estimators_)
    assert max(sizes) <= 450
    assert (tmp_path / "died").exists() == bool(fatal_call)


@pytest.mark.usefixtures("client")
@each(
    [
        Perceptron(average=True),
        DeltaRuleClassifier(),
        DeltaRuleRegressor(),
        MLPClassifier(batch_size=8),
        MLPRegressor(batch_size=8),
    ]
)
def test_partial_fit_learns_from_a_dask_array(model):
    X, y = problem_for(model, 4000)
    classes = {"classes": np.unique(y)} if is_classifier(model) else {}
    wrapper = (
        pytest.importorskip("dask_ml.wrappers")
        .Incremental(model)
        .fit(dask.array.from_array(X, (500, -1)), dask.array.from_array(y, 500), **classes)
    )
    assert wrapper.estimator_.score(X, y) > 0.85
