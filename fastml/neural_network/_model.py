"""A multilayer perceptron's weights: their start, and predicting with them."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from fastml import _core
from fastml._base import Estimator
from fastml._statistics import in_row_blocks
from fastml._threads import thread_count
from fastml._training import run_to_end
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_samples

_OUTPUT_ACTIVATIONS = {"softmax": "softmax", "logistic": "logistic", "poisson": "exp"}
_LOSS_FOR_OUTPUT = {output: loss for loss, output in _OUTPUT_ACTIVATIONS.items()}
# Values that a block of predictions, or a converted block of X, may take.
_BLOCK_VALUES = 1 << 20


class NetworkModel(Estimator):
    hidden_layer_sizes: Any
    activation: str
    coefs_: list[Array]
    intercepts_: list[Array]
    n_outputs_: int
    out_activation_: str

    def _sizes(self) -> tuple[int, ...]:
        return (len(self.coefs_[0]), *map(len, self.intercepts_))

    def _wanted_sizes(self, n_outputs: int) -> tuple[int, ...]:
        sizes = self.hidden_layer_sizes
        return (self.n_features_in_, *(sizes if hasattr(sizes, "__len__") else [sizes]), n_outputs)

    def _draw_weights(self, sizes: tuple[int, ...], dtype: Any, seed: int) -> None:
        """Glorot and Bengio's uniform start."""
        rng = np.random.default_rng(seed)
        self.coefs_, self.intercepts_ = [], []
        for fan_in, fan_out in pairwise(map(int, sizes)):
            bound = np.sqrt((2 if self.activation == "logistic" else 6) / (fan_in + fan_out))
            drawn = rng.uniform(-bound, bound, (fan_in + 1, fan_out)).astype(dtype, copy=False)
            self.coefs_.append(drawn[:-1])
            self.intercepts_.append(drawn[-1])
        self.n_layers_, self.n_outputs_ = len(sizes), sizes[-1]

    def _use_loss(self, loss: str) -> None:
        self.out_activation_ = _OUTPUT_ACTIVATIONS.get(loss, "identity")

    def _network(
        self,
        X: Matrix,
        dtype: Any,
        batch_size: int,
        loss: str | None = None,
        huber_delta: float = 1.0,
    ) -> _core.Network:
        """The weights in the core's layout. It can learn if it is given a loss."""
        network = _core.Network(
            self._sizes(),
            dtype,
            self.activation,
            loss or _LOSS_FOR_OUTPUT.get(self.out_activation_, "squared_error"),
            huber_delta,
            batch_size,
            not isinstance(X, np.ndarray),
            loss is not None,
            thread_count(self.n_jobs),
        )
        network.write("parameters", self.coefs_, self.intercepts_)
        return network

    def _predict(self, X: Data, from_outputs: Callable[[Array], Array]) -> Array:
        n_threads = thread_count(self.n_jobs)
        X = check_samples(self, X, n_threads)
        dtype = np.promote_types(X.dtype, self.coefs_[0].dtype)
        network = self._network(X, dtype, X.shape[0])
        n_outputs = network.sizes[-1]

        def predict_block(block: Matrix) -> Array:
            outputs = np.empty((block.shape[0], n_outputs), dtype)
            run_to_end(
                _core.Epoch(network, block.astype(dtype, copy=False), n_threads, outputs=outputs)
            )
            if not _core.all_finite(outputs, 1):
                raise ValueError(
                    f"The network's outputs overflow {dtype}: X has values too large for it."
                )
            return from_outputs(outputs)

        row_values = n_outputs + (
            X.shape[1] if X.dtype != dtype and isinstance(X, np.ndarray) else 16
        )
        return in_row_blocks(predict_block, X, _BLOCK_VALUES / row_values)
