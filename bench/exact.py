"""Exact kernel machines on large data, whole and cut short.

FASTML_DATA=folder python -m bench.exact [--against DIR] [PART ...]
"""

import argparse
import re
import sys
import warnings
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone

from bench.datasets import Split, load
from bench.results import Figures, record
from bench.synthetic import problem_for

SECONDS_ALLOWED = 5


def covtype_as_regression() -> Split:
    """The elevation from the other columns."""
    X, _, X_test, _ = load("all-covtype", None, "float32")
    return Split(X[:, 1:].copy(), X[:, 0].copy(), X_test[:, 1:].copy(), X_test[:, 0].copy())


def noisy_million(model: Any) -> Split:
    X, y = problem_for(model, 1_020_000, 18)
    return Split(X[20_000:], y[20_000:], X[:20_000], y[:20_000])


def whole(model: Any, data: Split) -> Figures:
    started = perf_counter()
    model.fit(data.X, data.y)
    fitted = perf_counter()
    score = model.score(data.X_test, data.y_test)
    seconds = {"fit": fitted - started, "predict": perf_counter() - fitted}
    sizes = {"objective": float(np.sum(model.objective_)), "support vectors": len(model.support_)}
    return seconds | sizes | {"test score": score}


def cut_short(model: Any, data: Split) -> Figures:
    """Beside the largest of a rising series of subsamples that takes a quarter of the time."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        started = perf_counter()
        stopped = clone(model).set_params(max_time=SECONDS_ALLOWED).fit(data.X, data.y)
    figures = {
        "fit": perf_counter() - started,
        "test score": stopped.score(data.X_test, data.y_test),
    }
    figures["rows"] = "".join(re.findall(r"([\d,]+) rows", str(caught[0].message))) or "all"
    for size in np.geomspace(10_000, len(data.y), 20, dtype=int).tolist():
        started = perf_counter()
        subsample = clone(model).fit(data.X[:size], data.y[:size])
        if perf_counter() - started > SECONDS_ALLOWED / 4:
            break
        rival, figures["subsample's rows"] = subsample, size
    return figures | {"subsample's score": rival.score(data.X_test, data.y_test)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.exact", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=[""], help="those with any of these in the name"
    )
    parser.add_argument("--against", metavar="DIR", help="time another built checkout instead")
    arguments = parser.parse_args()
    sys.path[:0] = filter(None, [arguments.against])
    import fastml

    svc, svr = fastml.SVC(C=32, gamma=1), fastml.SVR(gamma=1)
    parts = {
        "covtype, class 2": lambda: whole(svc, load("all-covtype-2", None, "float32")),
        "covtype, 7 classes": lambda: whole(svc, load("all-covtype", None, "float32")),
        "covtype, elevation": lambda: whole(svr, covtype_as_regression()),
        "stopped, covtype": lambda: cut_short(svc, load("all-covtype-2", None, "float32")),
        "stopped, noisy": lambda: cut_short(fastml.SVC(), noisy_million(svc)),
    }
    for name, measure in parts.items():
        if any(part in name for part in arguments.parts):
            record("exact", f"{name}, fastml {fastml.__version__}", measure())


if __name__ == "__main__":
    main()
