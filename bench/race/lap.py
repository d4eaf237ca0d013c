"""Times one contender on one row and prints the result as JSON."""

import json
import sys
import warnings
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from bench.datasets import load
from bench.race.contenders import BUILDERS
from bench.race.objectives import objective
from bench.race.rows import FAMILIES

MAX_CALLS = 7
ENOUGH_SECONDS = 3.0


def best_time(call: Callable[[], Any], min_calls: int = 1) -> float:
    times: list[float] = []
    while len(times) < min_calls or (len(times) < MAX_CALLS and sum(times) < ENOUGH_SECONDS):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def run_lap(family_name: str, row_index: int, contender: str) -> dict[str, Any] | None:
    family = FAMILIES[family_name]
    row = family.rows[row_index]
    model = BUILDERS[contender](row)
    if model is None:
        return None
    X, y, X_test, y_test = load(row.data, row.n_rows, row.dtype or family.dtype)
    if row.params.get("kernel") == "precomputed":
        X, X_test = rbf_kernel(X), rbf_kernel(X_test, X)
    # JAX compiles in its first call and a search starts its workers, so they get a second.
    warms_up = contender == "jax" or row.estimator == "SVCCV"
    result: dict[str, Any] = {"fit": best_time(lambda: model.fit(X, y), 2 if warms_up else 1)}
    predictions = []
    if family.times_predict:
        result["predict"] = best_time(lambda: predictions.append(model.predict(X_test)))
        model.predict = lambda _: predictions[0]  # scoring need not wait for them again
    if row.estimator == "OneClassSVM":
        result["score"] = float(np.mean(predictions[0] == 1))
    else:
        result["score"] = float(model.score(X_test, y_test))
    result["objective"] = objective(row, model, X, y)
    if hasattr(model, "coefs_"):
        # Forward, the weights' gradient and, past the first layer, backward.
        per_row = 3 * sum(weights.size for weights in model.coefs_) - model.coefs_[0].size
        result["multiply_adds"] = per_row * len(y) * model.n_iter_
    if "max_iter" in row.params and np.max(model.n_iter_) != row.params["max_iter"]:
        result["stopped_early"] = True
    return result


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(run_lap(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
