"""The kernels, and the layout in which the core reads their rows."""

from collections.abc import Callable
from math import e, log, log2, sqrt
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._statistics import column_medians, dense, sample_rows, stored_per_row
from fastml._typing import Array, Matrix

FLOAT32_ROUNDING = 2.0**-24
# A stored value costs about this many times as much in a sparse row as in a dense one.
_SPARSE_COST = 2.5
# Fewer values, or fewer columns, leave a sparse layout nothing to win.
_MIN_SPARSE_VALUES = 1 << 16
_MIN_SPARSE_COLUMNS = 24
# Long dense rows spend their time in products, which are twice as fast on 16-bit integers. The
# error that this adds to a product of unit rows is in units of float32 rounding.
_MIN_QUANTISED_COLUMNS = 96
_QUANTISED_ERROR = 200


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


class Form(NamedTuple):
    """A kernel as the core takes it: a function of a metric between rows multiplied by `scale`."""

    metric: str
    function: str
    scale: float = 1.0
    coef0: float = 0.0
    degree: int = 1

    @property
    def is_distance(self) -> bool:
        return self.metric in ("squared", "l1")


LINEAR = Form("dot", "identity")
PRECOMPUTED = Form("lookup", "identity")

#: From gamma, coef0 and degree.
KERNELS: dict[str, Callable[[float, float, int], Form]] = {
    "rbf": lambda gamma, *_: Form("squared", "exp2", sqrt(gamma * log2(e))),
    "laplacian": lambda gamma, *_: Form("l1", "exp2", gamma * log2(e)),
    "linear": lambda *_: LINEAR,
    "poly": lambda gamma, coef0, degree: Form("dot", "power", sqrt(gamma), coef0, degree),
    "sigmoid": lambda gamma, coef0, _: Form("dot", "tanh", sqrt(gamma), coef0),
    "precomputed": lambda *_: PRECOMPUTED,
}


class Frame:
    """Where the origin lies for a set of rows, and whether they are read as sparse.

    A distance does not care where the origin is, but rounding does. The columns' medians put it
    among the rows whatever the outliers, and turn a column's commonest value into zeros.
    """

    def __init__(self, form: Form, X: Matrix, rows: Array | None = None) -> None:
        self.form = form
        self.shift: Array | None = None
        self.is_sparse = False
        if form.metric == "lookup":
            return
        n_rows, n_columns = X.shape
        may_be_sparse = (
            n_rows * n_columns >= _MIN_SPARSE_VALUES and n_columns >= _MIN_SPARSE_COLUMNS
        )
        if may_be_sparse and stored_per_row(X) * _SPARSE_COST < n_columns:
            self.is_sparse = True
            medians = column_medians(sample_rows(X, rows)) if form.is_distance else np.zeros(0)
            # Shifting sparse rows copies them, which only an offset wider than the kernel repays.
            self.shift = medians if np.abs(medians).max(initial=0) * form.scale > 1 else None
            return
        self.shift = np.zeros(n_columns)
        if n_rows and (form.is_distance or may_be_sparse):
            sample = dense(sample_rows(X, rows))
            if form.is_distance:
                self.shift = column_medians(sample)
            self.is_sparse = may_be_sparse and np.mean(sample != self.shift) * _SPARSE_COST < 1

    def row_size(self, X: Matrix) -> float:
        return stored_per_row(X) if self.is_sparse else X.shape[1]

    def points(self, X: Matrix, n_threads: int, may_quantise: bool = True) -> _core.Points:
        points = _core.Points(
            X if self.is_sparse else dense(X),
            self.form,
            self.shift,
            self.is_sparse,
            may_quantise and X.shape[1] >= _MIN_QUANTISED_COLUMNS,
            n_threads,
        )
        if (
            not value_bound(self.form, points.largest_norm) < 1e150
            or not points.largest_norm < 1e300
        ):
            raise ValueError(
                "The kernel's values overflow: X, gamma or degree is too large. Scale X first."
            )
        return points


def value_bound(form: Form, largest_norm: float) -> float:
    """No kernel value between rows within this norm is larger in size."""
    argument = float(largest_norm + abs(form.coef0))
    try:
        return FUNCTIONS[form.function].bounds(argument, form.degree)[0]
    except OverflowError:
        return np.inf


def typical_norm(form: Form, points: _core.Points) -> float:
    """The norm of the rows that `float32_error` speaks of."""
    if not form.is_distance:
        return points.largest_norm
    return float(np.minimum(points.norms, _core.FAR_NORM_IN_FLOAT32).mean())


def float32_error(form: Form, points: _core.Points, X: Matrix) -> float:
    """The typical error of a kernel value in float32; infinite where float32 will not do."""
    if (
        form.metric == "lookup"
        or max(points.largest_norm, value_bound(form, points.largest_norm)) > 1e20
    ):
        return np.inf
    sum_growth = _QUANTISED_ERROR if points.is_quantised else 1 + sqrt(stored_per_row(X)) / 8
    if form.is_distance:
        # Far rows are right in float32 too, but slow.
        if np.count_nonzero(points.norms > _core.FAR_NORM_IN_FLOAT32) > len(points.norms) / 10:
            return np.inf
        return FLOAT32_ROUNDING * (2 + sum_growth * typical_norm(form, points))
    argument = points.largest_norm + abs(form.coef0)
    if argument < 1e-10:
        return np.inf
    value, slope = FUNCTIONS[form.function].bounds(argument, form.degree)
    return FLOAT32_ROUNDING * (2 * value + sum_growth * argument * slope)
