"""Times every call of every estimator beside scikit-learn's, on shapes that nothing was tuned to.

python -m bench.breadth [SCENARIO ...]
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier

from bench.race.contenders import BUILDERS
from bench.race.rows import Row
from bench.results import record
from bench.synthetic import problem_for
from bench.timing import best_time

SECONDS_PER_FIGURE = 0.1
MLP = {"max_iter": 5, "n_iter_no_change": 5, "random_state": 0}
ONLINE = {"max_iter": 5, "tol": None}
DELTA = ONLINE | {"learning_rate": 1e-5}
SCALABLE = [
    Row("", "Perceptron", ONLINE),
    Row("", "DeltaRuleRegressor", DELTA),
    Row("", "DeltaRuleClassifier", DELTA),
    Row("", "MLPClassifier", MLP),
    Row("", "MLPRegressor", MLP),
    Row("", "LinearSVC"),
    Row("", "LinearSVR"),
]
KERNEL_MACHINES = [
    *(Row("", name) for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")),
    Row("", "SVC", {"probability": True}, note="with probabilities"),
    Row("", "SVC", {"kernel": "linear"}, note="linear"),
    Row("", "SVR", {"kernel": "linear"}, note="linear"),
    Row("", "HardMarginSVC"),
]
CALLS = ("fit", "partial_fit", "predict", "decision_function", "predict_proba")


class Scenario(NamedTuple):
    n_rows: int
    n_columns: int
    n_classes: int = 2
    density: float = 1.0
    container: Callable[[np.ndarray], Any] = np.asarray
    #: Rows for the calls after `fit`.
    n_new_rows: int = 500
    estimators: list[Row] = SCALABLE + KERNEL_MACHINES


SCENARIOS = {
    "100 rows, then one": Scenario(100, 10, n_new_rows=1),
    "1,500 rows, then one": Scenario(1500, 10, n_new_rows=1),
    "100 rows in a frame": Scenario(100, 10, container=pd.DataFrame, n_new_rows=100),
    "2 columns": Scenario(5000, 2, n_new_rows=2000),
    "20,000 columns": Scenario(300, 20_000, n_new_rows=100),
    "200 classes": Scenario(2000, 20, 200),
    "sparse": Scenario(2000, 5000, 3, 0.005, sparse.csr_array),
    # scikit-learn's LinearSVR takes minutes at this size.
    "800,000 rows": Scenario(800_000, 54, n_new_rows=200_000, estimators=SCALABLE[:-1]),
    "100,000 rows": Scenario(100_000, 10, n_new_rows=5000, estimators=KERNEL_MACHINES[:1]),
}


best_seconds = partial(best_time, seconds=SECONDS_PER_FIGURE)


def times_of(model: Any, scenario: Scenario, X: Any, y: Any) -> dict[str, float]:
    new, new_y = scenario.container(X[: scenario.n_new_rows]), y[: scenario.n_new_rows]
    times = {"fit": best_seconds(partial(model.fit, scenario.container(X), y))}
    times |= {
        call: best_seconds(partial(getattr(model, call), new))
        for call in CALLS[2:]
        if hasattr(model, call)
    }
    if hasattr(model, "partial_fit"):
        learner = clone(model).partial_fit(
            new, new_y, **{"classes": np.unique(y)} if is_classifier(model) else {}
        )
        times["partial_fit"] = best_seconds(partial(learner.partial_fit, new, new_y))
    return times


def compare(name: str) -> None:
    scenario = SCENARIOS[name]
    for row in scenario.estimators:
        X, y = problem_for(BUILDERS["fastml"](row), *scenario[:4])
        ours, theirs = (
            times_of(BUILDERS[library](row), scenario, X, y)
            for library in ("fastml", "scikit-learn")
        )
        figures = {f"{call} ratio": theirs[call] / ours[call] for call in ours}
        figures |= {f"{call} seconds": seconds for call, seconds in ours.items()}
        record("breadth", f"{name}: {row.estimator} {row.note}".strip(), figures)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for scenario_name in sys.argv[1:] or SCENARIOS:
        compare(scenario_name)
