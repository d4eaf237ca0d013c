"""Measures how soon Ctrl-C and max_time act, and how two threads fare beside a busy process.

python -m bench.stopping [SHAPE ...]
"""

import multiprocessing
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

import fastml
from bench.breadth import best_seconds
from bench.results import record
from bench.synthetic import problem_for

TICK_SECONDS = 0.005
WATCHED_SECONDS = 1.5
MAX_TIMES = (0.05, 0.3, 1.0)
#: Rows, columns, classes and density.
SHAPES = {
    "tall": (1_000_000, 20, 2, 1.0),
    "wide": (2000, 20_000, 2, 1.0),
    "200 classes": (40_000, 20, 200, 1.0),
    "sparse": (20_000, 3000, 5, 0.03),
}
ESTIMATORS = [
    fastml.Perceptron(),
    fastml.DeltaRuleClassifier(),
    fastml.MLPClassifier(),
    fastml.MLPRegressor(solver="lbfgs"),
    fastml.LinearSVC(),
    fastml.LinearSVR(),
    fastml.SVC(probability=True),
    fastml.SVC(kernel="linear"),
    fastml.NuSVR(),
    fastml.OneClassSVM(),
    fastml.HardMarginSVC(),
    fastml.HardMarginSVC(kernel="rbf"),
    fastml.SVCCV(),
]


def longest_deaf_spell(call: Callable[[], Any]) -> float:
    """The longest that a signal waits for its handler. In the end the handler acts as Ctrl-C."""
    ticks = [perf_counter()]

    def tick(*_: Any) -> None:
        ticks.append(perf_counter())
        if ticks[-1] - ticks[0] > WATCHED_SECONDS:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, tick)
    with suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    return float(np.diff([*ticks, perf_counter()]).max())


def overshoot(model: Any, X: Any, y: Any, max_time: float) -> float:
    start = perf_counter()
    model.set_params(max_time=max_time).fit(X, y)
    return max(0, perf_counter() - start - max_time)


def report_stopping(name: str) -> None:
    for model in map(clone, ESTIMATORS):
        label = repr(model)
        X, y = problem_for(model, *SHAPES[name])
        X = X if SHAPES[name][3] == 1 else sparse.csr_array(X)
        waits = {
            "Ctrl-C in fit": longest_deaf_spell(partial(model.fit, X, y)),
            "max_time": max(overshoot(model, X, y, max_time) for max_time in MAX_TIMES),
            "Ctrl-C in predict": longest_deaf_spell(partial(model.predict, X)),
        }
        record("stopping", f"{name}: {label}", waits)


def spin() -> None:
    while True:
        pass


def report_neighbour() -> None:
    neighbour = multiprocessing.Process(target=spin, daemon=True)
    neighbour.start()
    for model, shape in [
        (fastml.Perceptron(max_iter=10, tol=None), (100_000, 50, 10)),
        (fastml.MLPClassifier(max_iter=5), (30_000, 50, 10)),
        (fastml.MLPClassifier((256, 128), max_iter=2), (10_000, 500, 10)),
        (fastml.LinearSVC(loss="hinge"), (200_000, 50, 2)),
        (fastml.SVC(), (20_000, 20, 2)),
        (fastml.SVC(), (10_000, 20, 10)),
    ]:
        label, (X, y) = repr(model), problem_for(model, *shape)
        fits = [partial(clone(model).set_params(n_jobs=n).fit, X, y) for n in (1, 2)]
        one, two = np.median([list(map(best_seconds, fits)) for _ in range(5)], axis=0)
        figures = {"one thread": one, "two threads": two}
        record("stopping", f"neighbour: {label}, {shape[2]} classes", figures)
    neighbour.kill()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or [*SHAPES, "neighbour"]:
        report_neighbour() if part == "neighbour" else report_stopping(part)
