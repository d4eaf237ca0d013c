"""What the PyTorch and JAX networks share: scikit-learn's settings, start and scoring."""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from bench.race.rows import Row

LEARNING_RATE = 1e-3
ALPHA = 1e-4


class PeerNetwork:
    """A ReLU network; subclasses train `self.layers`, a list of (weights, biases)."""

    def __init__(self, row: Row) -> None:
        self.is_regressor = row.estimator == "MLPRegressor"
        self.hidden = row.params["hidden_layer_sizes"]
        self.batch_size = row.params["batch_size"]
        self.n_iter_ = row.params["max_iter"]

    def train(self, X: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def fit(self, X: np.ndarray, y: np.ndarray) -> "PeerNetwork":
        n_outputs, targets = 1, y
        if not self.is_regressor:
            self.classes, targets = np.unique(y, return_inverse=True)
            n_outputs = len(self.classes)
        rng = np.random.default_rng(0)
        self.layers: Any = []
        for shape in pairwise((X.shape[1], *self.hidden, n_outputs)):
            bound = np.sqrt(6 / sum(shape))
            self.layers.append(
                tuple(
                    rng.uniform(-bound, bound, size).astype(X.dtype) for size in (shape, shape[1])
                )
            )
        self.train(X, targets, rng)
        return self

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        outputs = forward(self.layers, X, lambda z: np.maximum(z, 0))
        if self.is_regressor:
            return r2_score(y, outputs[:, 0])
        return accuracy_score(y, self.classes[outputs.argmax(1)])


def forward(layers: Any, X: Any, relu: Any) -> Any:
    for weights, biases in layers[:-1]:
        X = relu(X @ weights + biases)
    return X @ layers[-1][0] + layers[-1][1]
