"""The plain values that the parts of a multilayer perceptron hand to each other."""

from typing import Any, NamedTuple

from fastml import _core
from fastml._typing import Array, Matrix

#: The weights (fan_in, fan_out) of each layer, and the biases of each.
Layers = tuple[list[Array], list[Array]]


class Rows(NamedTuple):
    X: Matrix
    targets: Array  # class numbers for a softmax, else (n_rows, n_outputs)
    weights: Array | None
    used: Array  # the rows of X that count
    column_units: Array | None = None
    target_scales: Array | None = None

    def epoch(self, network: _core.Network, n_threads: int, **options: Any) -> _core.Epoch:
        """A pass of the network over X, with these targets and weights."""
        options.update(column_units=self.column_units, target_scales=self.target_scales)
        return _core.Epoch(
            network, self.X, n_threads, targets=self.targets, weights=self.weights, **options
        )

    def take(self, values: Array) -> Array:
        return values if len(self.used) == len(values) else values[self.used]
