"""The sparse linear peer: multi-core LIBLINEAR, with the settings that suit the data best."""

from functools import partial
from typing import Any

import numpy as np
from joblib import cpu_count
from liblinear.liblinearutil import parameter, problem, train

from bench.race.rules import OBJECTIVE_TOLERANCE
from bench.timing import best_time

#: LIBLINEAR's numbers for dual descent and for Newton's method.
SOLVERS = {"squared_hinge": (1, 2), "hinge": (3,)}
TOLERANCES = (1, 0.5, 0.2, 0.1, 0.03, 0.01, 0.003, 0.001)


class MulticoreLiblinear:
    """Its first fit converts the data, and finds the quickest way to LIBLINEAR's best objective."""

    def __init__(self, loss: str) -> None:
        self.loss, self.options = loss, ""

    def _train(self, options: str) -> None:
        self.model = train(self.problem, parameter(f"{options} -c 1 -B 1 -m {cpu_count()} -q"))

    def _weights(self) -> tuple[np.ndarray, float]:
        weights, intercept = self.model.get_decfun()
        sign = self.model.get_labels()[0]
        return sign * np.array(weights), sign * intercept

    @property
    def coef_(self) -> np.ndarray:
        return self._weights()[0]

    @property
    def intercept_(self) -> float:
        return self._weights()[1]

    def _quickest_options(self, X: Any, signs: np.ndarray) -> str:
        seconds, objectives = {}, {}
        for options in (f"-s {s} -e {tol}" for s in SOLVERS[self.loss] for tol in TOLERANCES):
            seconds[options] = best_time(partial(self._train, options), 0.1)
            weights, intercept = self._weights()
            slack = np.maximum(0, 1 - signs * (X @ weights + intercept))
            losses = slack**2 if self.loss == "squared_hinge" else slack
            objectives[options] = (weights @ weights + intercept**2) / 2 + losses.sum()
        enough = min(objectives.values()) * (1 + OBJECTIVE_TOLERANCE)
        return min((each for each in seconds if objectives[each] <= enough), key=seconds.get)

    def fit(self, X: Any, y: np.ndarray) -> "MulticoreLiblinear":
        if not self.options:
            self.classes_ = np.unique(y)
            signs = np.where(y == self.classes_[1], 1.0, -1.0)
            self.problem = problem(signs, X)
            self.options = self._quickest_options(X, signs)
        self._train(self.options)
        return self

    def score(self, X: Any, y: np.ndarray) -> float:
        return np.mean((X @ self.coef_ + self.intercept_ > 0) == (y == self.classes_[1]))
