"""A multilayer perceptron's weights: their start, and predicting with them."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from sklearn.exceptions import NotFittedError

from fastml import _core
from fastml._base import Estimator
from fastml._budget import Budget
from fastml._statistics import in_row_blocks
from fastml._threads import thread_count
from fastml._typing import Array, Data, Matrix
from fastml._validation import FLOATS, check_samples
from fastml.neural_network._data import Layers

T = TypeVar("T")

OUTPUT_ACTIVATIONS = {"softmax": "softmax", "logistic": "logistic", "poisson": "exp"}
_LOSS_FOR_OUTPUT = {output: loss for loss, output in OUTPUT_ACTIVATIONS.items()}
# Values that a block of predictions, or a converted block of X, may take.
_BLOCK_VALUES = 1 << 20


class derived(Generic[T]):
    """An attribute that follows from the weights, unless it is assigned."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> T:
        if model is None:
            return self  # type: ignore[return-value]
        if "coefs_" not in model.__dict__:
            raise AttributeError(f"This {type(model).__name__} has no weights yet.")
        return self.compute(model)


def cast(layers: Layers, dtype: Any) -> Layers:
    return [np.asarray(w, dtype) for w in layers[0]], [np.asarray(b, dtype) for b in layers[1]]


def sizes_of(layers: Layers) -> tuple[int, ...]:
    return (len(layers[0][0]), *map(len, layers[1]))


def check_layers(weights: Any, biases: Any) -> Layers:
    """Arrays of one floating type, whose shapes make a network."""
    if not (hasattr(weights, "__len__") and hasattr(biases, "__len__")):
        raise ValueError("coefs_ and intercepts_ are expected to be lists of arrays.")
    dtype = getattr(weights[0], "dtype", None) if len(weights) else None
    layers = cast((weights, biases), dtype if dtype is not None and dtype in FLOATS else np.float64)
    is_chain = len(weights) == len(biases) > 0 and layers[0][0].ndim == 2
    fan_in = len(layers[0][0]) if is_chain else 0
    for w, b in zip(*layers):
        is_chain = is_chain and w.shape == (fan_in, *b.shape) and w.size > 0 and w.ndim == 2
        fan_in = b.size
    if not is_chain:
        raise ValueError(
            "coefs_ and intercepts_ are expected to have the shapes (fan_in, fan_out) and "
            f"(fan_out,) for each layer, but have {[w.shape for w in layers[0]]} and "
            f"{[b.shape for b in layers[1]]}."
        )
    return layers


def are_finite(arrays: list[Array]) -> bool:
    return all(_core.all_finite(np.ascontiguousarray(array), 1) for array in arrays)


def require_finite(layers: Layers) -> None:
    if not are_finite(layers[0] + layers[1]):
        raise ValueError("coefs_ or intercepts_ contains NaN or infinity.")


def _outputs(network: _core.Network, X: Matrix, n_threads: int) -> Array:
    outputs = np.empty((X.shape[0], network.sizes[-1]), network.dtype)
    X = X.astype(network.dtype, copy=False)
    Budget(n_threads).run(_core.Epoch(network, X, n_threads, outputs=outputs))
    return outputs


class NetworkModel(Estimator):
    hidden_layer_sizes: Any
    activation: str
    coefs_: list[Array]
    intercepts_: list[Array]
    out_activation_: Any

    @derived
    def n_features_in_(self) -> int:
        return len(self.coefs_[0])

    @derived
    def n_outputs_(self) -> int:
        return len(self.intercepts_[-1])

    @derived
    def n_layers_(self) -> int:
        return len(self.coefs_) + 1

    def _check_outputs(self) -> None:
        if "intercepts_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} has coefs_ but no intercepts_.")

    def _layers(self) -> Layers:
        self._check_outputs()
        return check_layers(self.coefs_, self.intercepts_)

    def _hidden_sizes(self) -> tuple[int, ...]:
        sizes = self.hidden_layer_sizes
        return tuple(map(int, sizes if hasattr(sizes, "__len__") else [sizes]))

    def _draw_weights(self, sizes: tuple[int, ...], dtype: Any, seed: int) -> Layers:
        """Glorot and Bengio's uniform start."""
        rng = np.random.default_rng(seed)
        layers: Layers = [], []
        for fan_in, fan_out in pairwise(sizes):
            bound = np.sqrt((2 if self.activation == "logistic" else 6) / (fan_in + fan_out))
            drawn = rng.uniform(-bound, bound, (fan_in + 1, fan_out)).astype(dtype, copy=False)
            layers[0].append(drawn[:-1])
            layers[1].append(drawn[-1])
        return layers

    def _network(
        self,
        layers: Layers,
        X: Matrix,
        dtype: Any,
        batch_size: int,
        loss: str,
        huber_delta: float = 1.0,
        learns: bool = False,
    ) -> _core.Network:
        """The weights in the core's layout."""
        network = _core.Network(
            sizes_of(layers),
            dtype,
            self.activation,
            loss,
            huber_delta,
            batch_size,
            not isinstance(X, np.ndarray),
            learns,
            thread_count(self.n_jobs),
        )
        network.write("parameters", *layers)
        return network

    def _raw_scores(self, layers: Layers, X: Matrix) -> Array:
        """The last layer's values before its activation."""
        return _outputs(self._network(layers, X, X.dtype, X.shape[0], "squared_error"), X, 1)

    def _predict(self, X: Data, from_outputs: Callable[[Array], Array]) -> Array:
        n_threads = thread_count(self.n_jobs)
        X = check_samples(self, X, n_threads)
        self._check_outputs()
        loss = _LOSS_FOR_OUTPUT.get(self.out_activation_, "squared_error")
        layers = self.coefs_, self.intercepts_
        is_single = X.dtype == FLOATS[1] == getattr(layers[0][0], "dtype", FLOATS[0])
        dtype = FLOATS[is_single]
        network = self._network(layers, X, dtype, X.shape[0], loss)
        n_outputs = network.sizes[-1]

        def predict_block(block: Matrix) -> Array:
            outputs = _outputs(network, block, n_threads)
            if not _core.all_finite(outputs, 1):
                require_finite(self._layers())
                raise ValueError(
                    f"The network's outputs overflow {dtype}: X has values too large for it."
                )
            return from_outputs(outputs)

        row_values = n_outputs + (
            X.shape[1] if X.dtype != dtype and isinstance(X, np.ndarray) else 16
        )
        return in_row_blocks(predict_block, X, _BLOCK_VALUES / row_values)
