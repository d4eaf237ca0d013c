"""One-against-one classifiers as graphs, none of whose constants outgrows the model's own.

Pairs i < j run (0,1), (0,2), ..., (1,2), ..., and a pair's value is positive for i.
"""

import numpy as np

from fastml._typing import Array
from fastml.onnx._graph import Graph

# As in csrc/pairs/couple.c.
_MIN_PROBABILITY = 1e-7


def pair_sums(g: Graph, kernel_values: str, dual_coef: Array, n_support: Array) -> str:
    """Each pair's sum of coef * K: class i's vectors use row j - 1, and class j's row i."""
    k, stops = len(n_support), np.cumsum(n_support)
    by_class = [
        g("MatMul", g.columns(kernel_values, start, stop), dual_coef[:, start:stop].T)
        for start, stop in zip(stops - n_support, stops)
    ]
    parts, (i, j) = g("Concat", *by_class, axis=1), np.triu_indices(k, 1)
    return g("Add", g.take(parts, i * (k - 1) + j - 1), g.take(parts, j * (k - 1) + i))


def _table(g: Graph, for_first: str, for_second: str, k: int) -> str:
    """(n, k, k): at [i, j] what class i gets from its pair with j, and zeros on the diagonal."""
    i, j = np.triu_indices(k, 1)
    places = np.zeros((k, k), int)
    places[i, j], places[j, i] = 1 + np.arange(2 * len(i)).reshape(2, -1)
    both = g("Concat", for_first, for_second, axis=1)
    return g.take(g("Pad", both, g.integers([0, 1, 0, 0])), places)


def votes(g: Graph, values: str, k: int) -> str:
    """The 'ovr' scores: votes + s / (3 (|s| + 1)), where s sums the values in a class's favour."""
    lost = g.cast(g("Less", values, 0), np.float64)
    wins = g.sum(_table(g, g("Sub", 1, lost), lost, k), 2)
    support = g.sum(_table(g, values, g("Neg", values), k), 2)
    return g("Add", wins, g("Div", support, g("Mul", g("Add", g("Abs", support), 1), 3)))


def probabilities(g: Graph, values: str, k: int, slopes: Array, offsets: Array) -> str:
    """Couples r_ij = 1 / (1 + exp(slope * value + offset)) as csrc/pairs/couple.c does.

    p is proportional to (Q + 1)^-1 1, where Q_ii = sum_j r_ji^2 and Q_ij = -r_ij r_ji.
    """
    z = g("Add", g("Mul", values, slopes), offsets)
    if k == 2:
        # Softmax keeps the digits of a small probability, which 1 - p would lose.
        return g("Softmax", g("MatMul", z, [[0, 1]]), axis=1)
    r = g("Min", g("Max", g("Sigmoid", g("Neg", z)), _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
    against = _table(g, g("Sub", 1, r), r, k)
    identity = g("EyeLike", g("Expand", 0, g.integers([k, k])))
    diagonal = g("Mul", g.sum(g("Mul", against, against), 2, keepdims=True), identity)
    Q = g("Sub", diagonal, g("Mul", against, g("Sub", 1, against)))
    # The padding becomes the right-hand side of ones.
    system = g("Add", g("Pad", Q, g.integers([0, 0, 0, 0, 0, 1])), 1)
    solved = g.fold(_eliminate, system, identity, [None, k, k + 1])
    p = g("Max", g.take(solved, k, axis=2), 0)
    return g("Div", p, g.sum(p, 1, keepdims=True))


def _eliminate(g: Graph, system: str, unit: str) -> str:
    """A Gauss-Jordan step on (n, k, k + 1), at the unit vector's pivot. Q + 1 is definite."""
    at = g("ArgMax", g.cast(unit, np.float32), axis=0)
    row, column = g("Gather", system, at, axis=1), g("Gather", system, at, axis=2)
    row = g("Div", row, g("Gather", row, at, axis=2))
    return g("Sub", system, g("Mul", g("Sub", column, g.reshape(unit, -1, 1)), row))
