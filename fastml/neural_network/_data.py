"""The plain values that the parts of a multilayer perceptron hand to each other."""

from typing import NamedTuple

from fastml._typing import Array, Matrix

#: The weights (fan_in, fan_out) of each layer, and the biases of each.
Layers = tuple[list[Array], list[Array]]


class Rows(NamedTuple):
    X: Matrix
    targets: Array  # class numbers for a softmax, else (n_rows, n_outputs) in the type of X
    weights: Array | None
    used: Array  # the rows of X that count

    def take(self, values: Array) -> Array:
        return values if len(self.used) == len(values) else values[self.used]
