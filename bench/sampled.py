"""Times calls beside the fastest peer's on random problems, and counts those where ours is slower.

python -m bench.sampled [FIRST_SEED END_SEED]
"""

import multiprocessing
import sys
import time
import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from bench.breadth import CALLS, KERNEL_MACHINES, SCALABLE
from bench.race.contenders import BUILDERS
from bench.race.rows import KERNEL_PEERS, Row
from bench.results import record
from bench.timing import best_time

ESTIMATORS = SCALABLE + KERNEL_MACHINES
#: A first call starts a library's threads.
SECONDS_PER_FIGURE, MIN_CALLS = 0.03, 2
NEW_ROWS = 1000
#: The peer is stopped once it has taken this many times as long.
PATIENCE = 3
#: BLAS's threads spin for about this long after a product.
SPIN_SECONDS = 0.12


def sparse_samples(rng: np.random.Generator, n_rows: int, kind: str) -> sparse.csr_matrix:
    n_columns = int(10 ** rng.uniform(1.5, 4.7))
    per_row = min(n_columns // 4, rng.choice([3, 15, 80]))
    count = n_rows * per_row
    columns = (n_columns * rng.random(count) ** (1 if kind == "normal" else 3)).astype(int)
    values = np.ceil(rng.exponential(size=count)) if kind == "counts" else rng.normal(size=count)
    places = np.arange(count) // per_row, columns
    return sparse.csr_matrix((values, places), (n_rows, n_columns))


def dense_samples(rng: np.random.Generator, n_rows: int, kind: str) -> np.ndarray:
    shape = n_rows, int(min(10 ** rng.uniform(0, 3.6), 2e6 / n_rows))
    if kind == "counts":
        return rng.poisson(0.5, shape).astype(float)
    X = rng.normal(size=shape)
    if kind == "correlated":
        return rng.normal(size=(n_rows, 5)) @ rng.normal(size=(5, shape[1])) / 2 + X / 5
    return X


def problem(row: Row, seed: int) -> tuple[Any, np.ndarray, str]:
    rng = np.random.default_rng(seed)
    n_rows = int(10 ** rng.uniform(2, 4.7 if row in SCALABLE else 3.7))
    kind = rng.choice(["normal", "clusters", "correlated", "counts"])
    X = (sparse_samples if rng.random() < 0.35 else dense_samples)(rng, n_rows, kind)
    is_noisy = row.estimator != "HardMarginSVC"
    y = X @ rng.normal(size=X.shape[1])
    y = (y - y.mean()) / y.std() + is_noisy * rng.normal(0, rng.choice([0.05, 0.5]), n_rows)
    if is_classifier(BUILDERS["fastml"](row)):
        n_classes = min(rng.choice([2, 2, 3, 10, 40]), n_rows // 10)
        y, kind = y.argsort().argsort() * n_classes // n_rows, f"{kind}, {n_classes} classes"
        if kind.startswith("clusters") and is_noisy and not sparse.issparse(X):
            X += 2 * rng.normal(size=(n_classes, X.shape[1]))[y]
    X = X.astype(rng.choice(["float32", "float64"]))
    layout = "sparse" if sparse.issparse(X) else "dense"
    return X, y, f"{n_rows:,} x {X.shape[1]:,}, {layout} {X.dtype}, {kind}"


def times_of(library: str, row: Row, X: Any, y: np.ndarray) -> dict[str, float]:
    model, new = BUILDERS[library](row), (X[:NEW_ROWS], y[:NEW_ROWS])
    arguments = {"fit": (X, y), "partial_fit": new}
    return {
        call: best_time(
            partial(getattr(model, call), *arguments.get(call, new[:1])),
            SECONDS_PER_FIGURE,
            MIN_CALLS,
        )
        for call in CALLS
        if hasattr(model, call)
    }


def peer_times(peer: str, row: Row, X: Any, y: np.ndarray, limit: float) -> dict[str, float]:
    """Empty if the peer lacks the estimator, refuses the problem or runs past the limit."""
    if BUILDERS[peer](row) is None:
        return {}
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(times_of, (peer, row, X, y))
        result.wait(limit)
    return result.get() if result.ready() and result.successful() else {}


def main(first: int = 0, end: int = 480) -> None:
    counts = dict.fromkeys(["problems refused", "calls faster", "calls slower", "peers stopped"], 0)
    for seed in range(first, end):
        row = ESTIMATORS[seed % len(ESTIMATORS)]
        X, y, label = problem(row, seed)
        time.sleep(SPIN_SECONDS)
        try:
            ours = times_of("fastml", row, X, y)
        except ValueError:  # a hard margin or a nu that these classes do not allow
            counts["problems refused"] += 1
            continue
        limit = 0.5 + MIN_CALLS * PATIENCE * sum(ours.values())
        if not any(peers := [peer_times(peer, row, X, y, limit) for peer in KERNEL_PEERS]):
            counts["peers stopped"] += 1
            continue
        ratios = {
            call: min(times.get(call, np.inf) for times in peers) / seconds
            for call, seconds in ours.items()
        }
        for ratio in ratios.values():
            counts["calls faster" if ratio >= 1 else "calls slower"] += 1
        problem_name = f"{row.estimator} {row.note}".strip() + f", {label}"
        record("sampled", f"seed {seed}", {"problem": problem_name} | ratios)
    record("sampled", f"seeds {first} to {end - 1}", counts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*map(int, sys.argv[1:]))
