"""Single large fits with their memory, and the cost and quality of probabilities.

FASTML_DATA=folder python -m bench.large
"""

import multiprocessing
import re
import warnings
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import fastml
from bench.datasets import load
from bench.results import Figures, record
from bench.synthetic import problem_for
from bench.timing import best_time

LARGE_FITS = [
    (fastml.SVC(C=10), "fashion"),
    (fastml.MLPClassifier(random_state=0), "fashion"),
    (fastml.SVC(C=10, gamma=0.1), "covtype"),
]
#: By the columns and the smaller number of rows. Each is also fitted to ten times as many.
SCALING_FITS = {
    (50, 100_000): [
        fastml.LinearSVC(),
        fastml.LinearSVC(loss="hinge"),
        fastml.LinearSVR(),
        fastml.HardMarginSVC(),
        fastml.MLPClassifier(max_iter=1),
    ],
    (10, 40_000): [
        fastml.SVC(),
        fastml.NuSVC(nu=0.25),
        fastml.SVR(epsilon=0.5),
        fastml.NuSVR(nu=0.1),
        fastml.OneClassSVM(nu=0.1),
    ],
}
CALIBRATED: dict[str, dict[str, Any]] = {
    "magic": {"C": 10, "gamma": 0.1},
    "letter": {"C": 10, "gamma": 0.2},
    "pendigits": {"C": 10},
    "ijcnn1": {"C": 32, "gamma": 2, "class_weight": "balanced"},
}


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measured_fit(model: Any, X: np.ndarray, y: np.ndarray) -> Figures:
    """The time, and the rise in the peak of memory. Linux only."""
    warnings.simplefilter("ignore")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = megabytes("VmRSS"), perf_counter()
    model.fit(X, y)
    return {"seconds": perf_counter() - start, "MB": megabytes("VmHWM") - before}


def large_fit(model: Any, name: str) -> Figures:
    X, y, X_test, y_test = load(name, None, "float32")
    if name == "fashion":
        X, X_test = map(StandardScaler().fit(X).transform, (X, X_test))
    cost = measured_fit(model, X, y)
    return cost | {"MB of X": X.nbytes / 1e6, "test accuracy": model.score(X_test, y_test)}


def scaling_fit(model: Any, n_rows: int, n_columns: int) -> Figures:
    return measured_fit(model, *problem_for(model, n_rows, n_columns))


def calibration(name: str) -> Figures:
    X, y, X_test, y_test = load(name, None, "float64")
    plain = fastml.SVC(**CALIBRATED[name])
    ours = clone(plain).set_params(probability=True, random_state=0)
    cost = best_time(lambda: ours.fit(X, y), 3) / best_time(lambda: plain.fit(X, y), 3)
    theirs = svm.SVC(probability=True, random_state=0, cache_size=2000, **CALIBRATED[name]).fit(
        X, y
    )
    loss, peer_loss = (log_loss(y_test, each.predict_proba(X_test)) for each in (ours, theirs))
    return {"cost in plain fits": cost, "test log loss": loss, "LIBSVM's": peer_loss}


def main() -> None:
    # A fresh process for each fit, so that none finds memory that another has freed.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for model, name in LARGE_FITS:
            record("large", f"{model} on {name}", pool.apply(large_fit, (model, name)))
        for (n_columns, n_rows), models in SCALING_FITS.items():
            for model, size in product(models, (n_rows, 10 * n_rows)):
                cost = pool.apply(scaling_fit, (model, size, n_columns))
                record("large", f"{model} on {size:,} x {n_columns}", cost)
    for name in CALIBRATED:
        record("large", f"probabilities on {name}", calibration(name))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
