"""LocalSVC and LocalSVR: on real data, beside a subsample that takes as long, and as rows grow.

FASTML_DATA=folder python -m bench.local [--parts covtype casp subsample growth] [--sets NAME ...]
"""

import argparse
import multiprocessing
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

import fastml
from bench.datasets import Split, data_folder, load
from bench.large import measured_fit
from bench.results import Figures, record

COVTYPE = {"C": 32, "gamma": 1}
CASP = {"C": 10, "gamma": 1}
TEST_ROWS = 100_000
FIRST_SUBSAMPLE = 20_000


def covtype(positive: int | None = None) -> Split:
    """All of it, standardised; with `positive`, that class against the rest."""
    archive = np.load(data_folder() / "covtype.npz")
    X, y, X_test, y_test = (archive[k] for k in ("X_train", "y_train", "X_test", "y_test"))
    X, X_test = map(StandardScaler().fit(X).transform, (X, X_test))
    if positive is not None:
        y, y_test = y == positive, y_test == positive
    return Split(np.ascontiguousarray(X), y, np.ascontiguousarray(X_test), y_test)


def waves(n_rows: int, n_columns: int, frequency: float, noise: float) -> Split:
    """The sign of a sum of waves in random directions, with noise of this size relative to it."""
    rng = np.random.default_rng(0)
    directions = rng.normal(0, frequency / np.sqrt(n_columns), (20, n_columns))
    phases = rng.uniform(0, 2 * np.pi, 20)
    X = rng.normal(size=(TEST_ROWS + n_rows, n_columns))
    signal = sum(np.cos(X @ direction + phase) for direction, phase in zip(directions, phases))
    y = signal + noise * np.std(signal) * rng.normal(size=len(X)) > np.median(signal)
    return Split(X[TEST_ROWS:], y[TEST_ROWS:], X[:TEST_ROWS], y[:TEST_ROWS])


SUBSAMPLED: dict[str, tuple[Callable[[], Split], dict[str, Any]]] = {
    "covtype-2": (lambda: covtype(2), COVTYPE),
    "smooth": (lambda: waves(300_000, 18, 1, 0.7), {"gamma": 0.05}),
    "intricate": (lambda: waves(1_000_000, 4, 6, 0.2), {"C": 3, "gamma": 4}),
    "ijcnn1": (lambda: load("ijcnn1"), {"C": 32, "gamma": 2}),
}


def fit_seconds(model: Any, X: Any, y: np.ndarray) -> float:
    start = perf_counter()
    model.fit(X, y)
    return perf_counter() - start


def fit_and_score(model: Any, data: Split, n_fits: int = 1) -> Figures:
    seconds = float(np.median([fit_seconds(model, data.X, data.y) for _ in range(n_fits)]))
    start = perf_counter()
    score = float(model.score(data.X_test, data.y_test))
    figures = {"seconds": seconds, "predict seconds": perf_counter() - start, "test score": score}
    if hasattr(model, "cell_size_"):
        figures |= {"cell size": model.cell_size_, "cells": len(model.estimators_)}
    return figures


def beside_subsample(name: str) -> Figures:
    """The subsample grows until SVC takes at least as long, or has all the rows."""
    make, parameters = SUBSAMPLED[name]
    data, exact, n_rows = make(), fastml.SVC(**parameters), FIRST_SUBSAMPLE
    local, n_all = fit_and_score(fastml.LocalSVC(**parameters), data), len(data.y)
    order = np.random.default_rng(0).permutation(n_all)
    while True:
        seconds = fit_seconds(exact, data.X[order[:n_rows]], data.y[order[:n_rows]])
        if seconds >= local["seconds"] or n_rows == n_all:
            break
        n_rows = min(int(1.1 * n_rows * (local["seconds"] / seconds) ** 0.5), n_all)
    score = float(exact.score(data.X_test, data.y_test))
    return local | {"SVC's rows": n_rows, "SVC's seconds": seconds, "SVC's test score": score}


def growth(n_rows: int) -> Figures:
    data, model = waves(n_rows, 4, 6, 0.2), fastml.LocalSVC(**SUBSAMPLED["intricate"][1])
    cost = measured_fit(model, data.X, data.y)
    score = float(model.score(data.X_test, data.y_test))
    return cost | {
        "MB of X": data.X.nbytes / 1e6,
        "test score": score,
        "cell size": model.cell_size_,
    }


def main() -> None:
    parts = ["covtype", "casp", "subsample", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=SUBSAMPLED, default=SUBSAMPLED)
    parser.add_argument("--millions", nargs="+", type=int, default=[1, 3, 10])
    options = parser.parse_args()
    if "covtype" in options.parts:
        for name, positive in (("covtype-2", 2), ("covtype", None)):
            figures = fit_and_score(fastml.LocalSVC(**COVTYPE), covtype(positive), n_fits=3)
            record("local", f"LocalSVC on all of {name}", figures)
    if "casp" in options.parts:
        for model in (fastml.LocalSVR(**CASP), fastml.SVR(**CASP)):
            record("local", f"{type(model).__name__} on casp", fit_and_score(model, load("casp")))
    for name in options.sets if "subsample" in options.parts else ():
        record("local", f"beside a subsample of {name}", beside_subsample(name))
    # A fresh process for each fit, so that none finds memory that another has freed.
    for millions in options.millions if "growth" in options.parts else ():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            record("local", f"{millions} million rows", pool.apply(growth, (millions * 10**6,)))


if __name__ == "__main__":
    main()
