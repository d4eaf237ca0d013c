"""Puts weights into the core's network, and passes rows through it."""

from collections.abc import Sequence
from math import inf, nan
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._linear import Then
from fastml._statistics import in_row_blocks
from fastml._typing import Array, Matrix
from fastml._validation import FLOATS
from fastml.neural_network._layers import Layers, cast, check_layers, require_finite, sizes_of

LOG_LOSSES = ("softmax", "logistic")
OUTPUT_ACTIVATIONS = {"softmax": "softmax", "logistic": "logistic", "poisson": "exp"}
_LOSS_FOR_OUTPUT = {output: loss for loss, output in OUTPUT_ACTIVATIONS.items()}
# Values that a block of predictions, or a converted block of X, may take.
_BLOCK_VALUES = 1 << 20
# So few rows are always one block.
_FEW_ROWS = 16


class Architecture(NamedTuple):
    """What makes a network, besides its weights."""

    activation: str
    loss: str  # the core's name for it
    huber_delta: float
    n_threads: int
    is_bfloat16: bool = False

    def network(self, layers: Layers, X: Matrix, batch_size: int) -> _core.Network:
        is_sparse = not isinstance(X, np.ndarray)
        network = _core.Network(
            sizes_of(layers),
            X.dtype,
            self.activation,
            self.loss,
            self.huber_delta,
            batch_size,
            is_sparse,
            self.n_threads,
            self.is_bfloat16,
        )
        network.write("parameters", *layers)
        return network


class Loss(NamedTuple):
    objective: float  # whose gradient is followed; infinite if it overflowed
    working: float  # which progress is judged by
    reported: float  # in the user's units


class Rows(NamedTuple):
    X: Matrix
    targets: Array  # class numbers for a softmax, else (n_rows, n_outputs)
    weights: Array | None
    used: Array  # the rows of X that count
    column_units: Array | None = None
    target_scales: Array | None = None
    loss_factors: Sequence[float] = (1.0,)  # each output's loss in the user's units, over its own
    loss_divisor: int = 1

    def take(self, values: Array) -> Array:
        return values if len(self.used) == len(values) else values[self.used]

    def used_weights(self) -> Array | None:
        return None if self.weights is None else self.take(self.weights)


def run_pass(
    budget: Budget, network: _core.Network, rows: Rows, **options: Any
) -> tuple[Loss, int, int]:
    """The mean loss, the rows done and Adam's steps. max_time may cut the pass short."""
    factors = rows.loss_factors
    parts = np.zeros(len(factors)) if len(factors) > 1 else None
    epoch = _core.Epoch(
        network,
        rows.X,
        budget.n_threads,
        targets=rows.targets,
        weights=rows.weights,
        column_units=rows.column_units,
        target_scales=rows.target_scales,
        output_losses=parts,
        **options,
    )
    budget.run(epoch)
    status, data_loss, penalty, n_rows, n_steps = epoch.result()
    if status == "diverged" or not penalty < inf:
        return Loss(inf, inf, inf), n_rows, n_steps
    user_loss = sum(map(mul, factors, [data_loss] if parts is None else parts.tolist()))
    working = data_loss / rows.loss_divisor + penalty
    reported = user_loss / rows.loss_divisor + penalty * (sum(factors) / len(factors))
    count = n_rows or nan
    return Loss((data_loss + penalty) / count, working / count, reported / count), n_rows, n_steps


def predict(
    layers: Layers, activation: str, out_activation: str, X: Matrix, n_threads: int, then: Then
) -> Array:
    """`then` of the network's outputs, a block of rows at a time."""
    loss = _LOSS_FOR_OUTPUT.get(out_activation, "squared_error")
    dtype = getattr(layers[0][0], "dtype", FLOATS[0])
    if X.shape[0] <= _FEW_ROWS and X.dtype == dtype:
        return then(_finite_outputs(layers, activation, loss, X, n_threads), n_threads)
    dtype = FLOATS[X.dtype == dtype == FLOATS[1]]
    layers = cast(layers, dtype)

    def predict_block(block: Matrix) -> Array:
        block = block.astype(dtype, copy=False)
        return then(_finite_outputs(layers, activation, loss, block, n_threads), n_threads)

    copied_values = X.shape[1] if X.dtype != dtype and isinstance(X, np.ndarray) else 16
    block_rows = max(_FEW_ROWS, _BLOCK_VALUES / (len(layers[1][-1]) + copied_values))
    return in_row_blocks(predict_block, X, block_rows)


def _finite_outputs(layers: Layers, activation: str, loss: str, X: Matrix, n_threads: int) -> Array:
    outputs, is_finite = _core.network_outputs(layers[0], layers[1], activation, loss, X, n_threads)
    if not is_finite:
        require_finite(check_layers(*layers))
        raise ValueError(
            f"The network's outputs overflow {X.dtype}: X has values too large for it."
        )
    return outputs


def raw_scores(layers: Layers, activation: str, X: Matrix) -> Array:
    """The last layer's values before its activation."""
    return _core.network_outputs(*layers, activation, "squared_error", X, 1)[0]
