"""Times one contender on one row, in a process of its own."""

import json
import os
import subprocess
import sys
import warnings
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils import gen_batches

from bench.datasets import Split, data_folder, load
from bench.race.contenders import BUILDERS
from bench.race.objectives import objective
from bench.race.rows import FAMILIES, Family, Row
from bench.results import ROOT
from bench.timing import best_time

#: A fit is repeated for this long, and a prediction for half as long: in the race, and against
#: another checkout.
RACE_SECONDS, CHECKOUT_SECONDS = 1.5, 0.5
#: With the timed fit's, five seeds measure the noise in a stochastic learner's score.
OTHER_SEEDS = range(1, 5)
WARM_UP_ROWS = 300
THREAD_SETTINGS = ("OPENBLAS_", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
Lap = dict[str, Any]


def run_lap(family: str, row: Row, contender: str, checkout: Path | None = None) -> Lap | None:
    """None if the contender lacks the estimator. A checkout's model is timed but not judged."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(THREAD_SETTINGS)}
    environment["FASTML_DATA"] = str(data_folder().resolve())
    command = [sys.executable, "-m", "bench.race.lap", family, row.name, contender]
    command += [str(checkout)] if checkout else []
    output = subprocess.check_output(command, env=environment, cwd=ROOT)
    return json.loads(output.splitlines()[-1])


class Streamed(BaseEstimator):
    """Its fit is one pass of a fresh model's `partial_fit`."""

    def __init__(self, model: Any, batch_rows: int, random_state: int = 0) -> None:
        self.model, self.batch_rows, self.random_state = model, batch_rows, random_state

    def fit(self, X: Any, y: np.ndarray) -> "Streamed":
        classes = np.unique(y)
        self.fitted = clone(self.model).set_params(random_state=self.random_state)
        for batch in gen_batches(len(y), self.batch_rows):
            self.fitted.partial_fit(X[batch], y[batch], classes=classes)
        return self

    def score(self, X: Any, y: np.ndarray) -> float:
        return self.fitted.score(X, y)


def _timed(family: Family, row: Row, model: Any, data: Split, seconds: float) -> Lap:
    X, y, X_test, y_test = data
    # A first call loads code and starts workers. Our wrappers of peers compile or convert in it.
    if row.estimator in ("SVC", "SVR", "SVCCV", "LinearSVCCV") and "kernel" not in row.params:
        few = slice(None, None, len(y) // WARM_UP_ROWS)
        model.fit(X[few].copy(), y[few].copy())
    elif not isinstance(model, BaseEstimator) or "fit" not in family.calls:
        model.fit(X, y)
    lap = {"fit": best_time(lambda: model.fit(X, y), seconds)} if "fit" in family.calls else {}
    if "predict" not in family.calls:
        return lap | {"score": float(model.score(X_test, y_test))}
    if "predict one row" in family.calls:
        lap["predict one row"] = best_time(partial(model.predict, X_test[:1]), seconds / 4)
    predictions: deque[np.ndarray] = deque(maxlen=1)
    lap["predict"] = best_time(lambda: predictions.append(model.predict(X_test)), seconds / 2)
    if row.estimator == "OneClassSVM":
        return lap | {"score": float(np.mean(predictions[0] == 1))}
    metric = r2_score if row.estimator.endswith(("SVR", "Regressor")) else accuracy_score
    return lap | {"score": float(metric(y_test, predictions[0]))}


def _quality(row: Row, model: Any, data: Split, tries_seeds: bool) -> Lap:
    X, y, X_test, y_test = data
    lap: Lap = {"objective": objective(row, model, X, y)}
    if "max_iter" in row.params:
        lap["epochs"] = int(np.max(model.n_iter_))
    if hasattr(model, "coefs_"):
        # Forward, the weights' gradient and, past the first layer, backward.
        per_row = 3 * sum(weights.size for weights in model.coefs_) - model.coefs_[0].size
        lap["multiply-adds"] = per_row * len(y) * int(model.n_iter_)
    if tries_seeds:
        lap["other seeds' scores"] = [
            float(model.set_params(random_state=seed).fit(X, y).score(X_test, y_test))
            for seed in OTHER_SEEDS
        ]
    return lap


def main(family_name: str, row_name: str, contender: str, checkout: str = "") -> Lap | None:
    family = FAMILIES[family_name]
    row = next(row for row in family.rows if row.name == row_name)
    if checkout:
        sys.path.insert(0, checkout)
    if (model := BUILDERS[contender](row)) is None:
        return None
    model = Streamed(model, row.stream_rows) if row.stream_rows else model
    data = load(row.data, row.n_rows, row.dtype or family.dtype)
    if row.params.get("kernel") == "precomputed":
        data = data._replace(X=rbf_kernel(data.X), X_test=rbf_kernel(data.X_test, data.X))
    if checkout:
        return _timed(family, row, model, data, CHECKOUT_SECONDS)
    lap = _timed(family, row, model, data, RACE_SECONDS)
    is_stochastic = "max_iter" in row.params or bool(row.stream_rows)
    return lap | _quality(row, model, data, contender == "fastml" and is_stochastic)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(main(*sys.argv[1:])))
