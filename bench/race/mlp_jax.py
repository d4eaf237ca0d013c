"""The JAX peer: Optax's Adam with a whole epoch in one jitted scan."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from bench.race.mlp_peer import ALPHA, LEARNING_RATE, PeerNetwork, forward

ADAM = optax.adam(LEARNING_RATE)


@partial(jax.jit, static_argnames="is_regressor")
def _epoch(state: Any, X: Any, targets: Any, batches: Any, is_regressor: bool) -> Any:
    def loss(layers: Any, rows: Any) -> Any:
        outputs = forward(layers, X[rows], jax.nn.relu)
        if is_regressor:
            errors = optax.l2_loss(outputs[:, 0], targets[rows])
        else:
            errors = optax.softmax_cross_entropy_with_integer_labels(outputs, targets[rows])
        return (errors.sum() + ALPHA / 2 * sum((w * w).sum() for w, _ in layers)) / len(rows)

    def step(state: Any, rows: Any) -> Any:
        layers, moments = state
        updates, moments = ADAM.update(jax.grad(loss)(layers, rows), moments)
        return (optax.apply_updates(layers, updates), moments), None

    return jax.lax.scan(step, state, batches)[0]


class JaxNetwork(PeerNetwork):
    def train(self, X: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        data = jax.device_put((X, targets))
        state = (self.layers, ADAM.init(self.layers))
        whole_batches = len(X) - len(X) % self.batch_size  # a scan needs batches of one size
        for _ in range(self.n_iter_):
            batches = rng.permutation(len(X))[:whole_batches].reshape(-1, self.batch_size)
            state = _epoch(state, *data, batches, self.is_regressor)
        self.layers = jax.device_get(state[0])
