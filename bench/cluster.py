"""The linear SVMs on two Dask workers, beside one process and dask-ml's `Incremental`.

python -m bench.cluster [--rows N]
"""

import argparse
import pickle
import tracemalloc
from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
from dask_ml.wrappers import Incremental
from distributed import Client, LocalCluster, futures_of, wait
from sklearn.base import clone, is_classifier
from sklearn.linear_model import SGDClassifier, SGDRegressor

from bench.results import Figures, record
from bench.timing import best_time
from fastml import LinearSVC, LinearSVR

N_COLUMNS, N_BLOCKS, N_REPEATS = 50, 10, 3
#: Each machine, and scikit-learn's stochastic gradient descent on its loss. The squared hinge
#: diverges at the default rate.
FITS = {
    "LinearSVC": (
        LinearSVC(),
        SGDClassifier("squared_hinge", learning_rate="invscaling", eta0=0.01),
    ),
    "LinearSVC, hinge": (
        LinearSVC(loss="hinge"),
        SGDClassifier("hinge", learning_rate="invscaling", eta0=0.01),
    ),
    "LinearSVR": (LinearSVR(), SGDRegressor("epsilon_insensitive", epsilon=0)),
}


def noisy_plane(n_rows: int) -> tuple[da.Array, da.Array]:
    random, size = da.random.default_rng(0), n_rows // N_BLOCKS
    X = random.standard_normal((n_rows, N_COLUMNS), dtype=np.float32, chunks=(size, -1))
    slopes = np.random.default_rng(0).standard_normal(N_COLUMNS, np.float32)
    return X, (X * slopes).sum(1) + 3 * random.normal(size=n_rows, chunks=size)


def collected(client: Client, array: da.Array) -> np.ndarray:
    """`compute` would join the blocks on a worker, and leave copies there."""
    return np.concatenate(client.gather(sorted(futures_of(array), key=lambda each: each.key)))


def objective(machine, fitted, X: np.ndarray, y: np.ndarray) -> float:
    """The machine's, at the weights of `fitted`."""
    coef = fitted.coef_.ravel().astype(np.float64)
    scores = np.einsum("ij,j->i", X, coef) + fitted.intercept_
    slacks = np.maximum(1 - (2 * y - 1) * scores, 0) if is_classifier(machine) else abs(y - scores)
    return float(coef @ coef / 2 + (slacks ** (2 if "squared" in machine.loss else 1)).sum())


def traffic(client: Client, fit) -> Figures:
    """Of one fit. The scheduler is in the client's process, so its memory counts too."""
    sizes, gather = [], client.gather

    def measured_gather(futures):
        results = gather(futures)
        sizes.append(len(pickle.dumps(results)))
        return results

    def bytes_sent() -> int:
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(sent.values())

    before = bytes_sent()
    tracemalloc.start()
    with mock.patch.object(client, "gather", measured_gather):
        fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "round trips": len(sizes),
        "MB to the client": sum(sizes) / 1e6,
        "MB sent by workers": (bytes_sent() - before) / 1e6,
        "client's peak MB": peak / 1e6,
    }


def compare(client: Client, machine, descent, X: da.Array, y: da.Array) -> Figures:
    local_X, local_y = collected(client, X), collected(client, y)
    spread, local, epoch = clone(machine), clone(machine), Incremental(descent, random_state=0)
    classes = {"classes": [0, 1]} if is_classifier(machine) else {}
    fit = partial(spread.fit, X, y)
    figures = {"MB of X": X.nbytes / 1e6} | traffic(client, fit)
    figures["cluster s"] = best_time(fit, 0, N_REPEATS)
    figures["one process s"] = best_time(partial(local.fit, local_X, local_y), 0, N_REPEATS)
    # Last, since it may move blocks between the workers, and once, since Dask keeps its result.
    figures["Incremental s"] = best_time(partial(epoch.fit, X, y, **classes), 0)
    best = objective(machine, local, local_X, local_y)
    return figures | {
        "cluster / one process": figures["cluster s"] / figures["one process s"],
        "duality gap": float(np.max(spread.duality_gap_)),
        "cluster's excess": objective(machine, spread, local_X, local_y) / best - 1,
        "Incremental's excess": objective(machine, epoch.estimator_, local_X, local_y) / best - 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    n_rows = parser.parse_args().rows
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    for name, (machine, descent) in FITS.items():
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster,
            Client(cluster) as client,
        ):
            X, y = noisy_plane(n_rows)
            X, y = dask.persist(X, (y > 0).astype(int) if is_classifier(machine) else y)
            wait([X, y])
            record("cluster", f"{name}, {n_rows} rows", compare(client, machine, descent, X, y))


if __name__ == "__main__":
    main()
