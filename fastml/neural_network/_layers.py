"""A multilayer perceptron's weights as lists of arrays."""

from itertools import pairwise, repeat
from typing import Any

import numpy as np

from fastml import _core
from fastml._typing import Array
from fastml._validation import FLOATS

#: The weights (fan_in, fan_out) of each layer, and the biases of each.
Layers = tuple[list[Array], list[Array]]


def cast(layers: Layers, dtype: Any) -> Layers:
    return [np.asarray(w, dtype) for w in layers[0]], [np.asarray(b, dtype) for b in layers[1]]


def sizes_of(layers: Layers) -> tuple[int, ...]:
    return (len(layers[0][0]), *map(len, layers[1]))


def _is_chain(weights: list[Array], biases: list[Array]) -> bool:
    if not (len(weights) == len(biases) > 0 and weights[0].ndim == 2):
        return False
    fan_in = len(weights[0])
    for w, b in zip(weights, biases):
        if b.ndim != 1 or w.shape != (fan_in, b.size) or w.size == 0:
            return False
        fan_in = b.size
    return True


def check_layers(weights: Any, biases: Any) -> Layers:
    """Arrays of one floating type, whose shapes make a network."""
    if not (hasattr(weights, "__len__") and hasattr(biases, "__len__")):
        raise ValueError("coefs_ and intercepts_ are expected to be lists of arrays.")
    dtype = getattr(weights[0], "dtype", None) if len(weights) else None
    layers = cast((weights, biases), dtype if dtype is not None and dtype in FLOATS else np.float64)
    if not _is_chain(*layers):
        raise ValueError(
            "coefs_ and intercepts_ are expected to have the shapes (fan_in, fan_out) and "
            f"(fan_out,) for each layer, but have {[w.shape for w in layers[0]]} and "
            f"{[b.shape for b in layers[1]]}."
        )
    return layers


def are_finite(arrays: list[Array]) -> bool:
    return all(map(_core.all_finite, map(np.ascontiguousarray, arrays), repeat(1)))


def require_finite(layers: Layers) -> None:
    if not are_finite(layers[0] + layers[1]):
        raise ValueError("coefs_ or intercepts_ contains NaN or infinity.")


def draw_layers(sizes: tuple[int, ...], activation: str, dtype: Any, seed: int) -> Layers:
    """Glorot and Bengio's uniform start."""
    rng = np.random.default_rng(seed)
    layers: Layers = [], []
    for fan_in, fan_out in pairwise(sizes):
        bound = np.sqrt((2 if activation == "logistic" else 6) / (fan_in + fan_out))
        drawn = rng.uniform(-bound, bound, (fan_in + 1, fan_out)).astype(dtype, copy=False)
        layers[0].append(drawn[:-1])
        layers[1].append(drawn[-1])
    return layers
