"""The kernels, as the core takes them."""

from collections.abc import Callable
from math import e, inf, log, log2, sqrt
from typing import Any, NamedTuple


class Function(NamedTuple):
    """What Python must know of a function in csrc/simd/kernel_functions.h."""

    #: From the largest size of an argument and the degree: those of a value and of a slope.
    bounds: Callable[[float, int], tuple[float, float]]
    #: From an ONNX graph, the argument's node and the degree: the value's node.
    node: Callable[[Any, str, int], str]


FUNCTIONS = {
    "identity": Function(lambda size, _: (size, 1), lambda g, z, _: z),
    # Its arguments are never positive.
    "exp2": Function(lambda *_: (1, 1), lambda g, z, _: g("Exp", g("Mul", z, log(2)))),
    "power": Function(
        lambda size, degree: (size**degree, degree * size ** max(degree - 1, 0)),
        lambda g, z, degree: g("Pow", z, degree),
    ),
    "tanh": Function(lambda *_: (1, 1), lambda g, z, _: g("Tanh", z)),
}


class Kernel(NamedTuple):
    """A function of a metric between rows multiplied by `scale`."""

    metric: str
    function: str
    scale: float = 1.0
    coef0: float = 0.0
    degree: int = 1

    @property
    def is_distance(self) -> bool:
        return self.metric in ("squared", "l1")

    def bound(self, largest_norm: float) -> float:
        """No value between rows within this norm is larger in size."""
        try:
            argument = float(largest_norm + abs(self.coef0))
            return FUNCTIONS[self.function].bounds(argument, self.degree)[0]
        except OverflowError:
            return inf


LINEAR = Kernel("dot", "identity")
PRECOMPUTED = Kernel("lookup", "identity")

#: From gamma, coef0 and degree.
KERNELS: dict[str, Callable[[float, float, int], Kernel]] = {
    "rbf": lambda gamma, *_: Kernel("squared", "exp2", sqrt(gamma * log2(e))),
    "laplacian": lambda gamma, *_: Kernel("l1", "exp2", gamma * log2(e)),
    "linear": lambda *_: LINEAR,
    "poly": lambda gamma, coef0, degree: Kernel("dot", "power", sqrt(gamma), coef0, degree),
    "sigmoid": lambda gamma, coef0, _: Kernel("dot", "tanh", sqrt(gamma), coef0),
    "precomputed": lambda *_: PRECOMPUTED,
}
