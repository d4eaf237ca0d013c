"""Evaluates a fitted kernel machine."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastml import _core
from fastml._statistics import in_row_blocks, stored_per_row
from fastml._typing import Array, Matrix
from fastml._validation import canonical, plain_array
from fastml.svm._kernels import FLOAT32_ROUNDING, Form, Frame, float32_error, typical_norm

# In multiply-adds: a block between two chances for Ctrl-C, and one worth trying in float32.
_BLOCK_COST = 2e9
_SCREENING_COST = 1e6
_BLOCK_VALUES = 1 << 21
# A stored value of a sparse row costs at most about this many.
_SPARSE_COST = 4
# Standard deviations of rounding error that a value in float32 is allowed for.
_ERROR_MARGIN = 12


class Expansion:
    """The value of each pair of classes, sum(coef * K) + intercept, positive for the first class.

    A regressor has one group and one value. The support vectors are packed on first use.
    """

    def __init__(
        self,
        form: Form,
        vectors: Matrix,
        rows: Array,
        n_support: Array,
        coef: Array,
        intercepts: Array,
    ) -> None:
        self.form, self.vectors = form, vectors
        self.rows = plain_array(rows, np.int32)
        self.n_support = plain_array(n_support, np.int32)
        self.coef = plain_array(coef, np.float64)
        self.intercepts = plain_array(intercepts, np.float64)
        self.n_classes = max(len(n_support), 2)
        product_cost = stored_per_row(vectors) * (
            1 if isinstance(vectors, np.ndarray) else _SPARSE_COST
        )
        self.row_cost = (len(rows) + 16) * (
            product_cost * (form.metric != "lookup") + 10 + self.n_classes
        )
        self._block_rows = min(_BLOCK_COST / self.row_cost, _BLOCK_VALUES / max(len(intercepts), 1))
        self._layout: tuple[Frame, _core.Points] | None = None
        self._predictors: dict[Any, _core.Predictor] = {}

    def _frame_and_points(self, n_threads: int) -> tuple[Frame, _core.Points]:
        if self._layout is None:
            vectors = canonical(self.vectors)
            frame = Frame(self.form, vectors)
            self._layout = frame, frame.points(vectors, n_threads)
        return self._layout

    def _values(
        self,
        X: Matrix,
        n_threads: int,
        dtype: Any = np.float64,
        targets: _core.Points | None = None,
    ) -> Array:
        frame, points = self._frame_and_points(n_threads)
        if dtype not in self._predictors:
            self._predictors[dtype] = _core.Predictor(
                points, self.rows, self.n_support, self.coef, np.dtype(dtype), n_threads
            )
        return self._predictors[dtype].pair_values(
            targets or frame.points(X, n_threads, may_quantise=False), self.intercepts, n_threads
        )

    def _in_blocks(self, function: Callable[[Matrix], Array], X: Matrix) -> Array:
        densified = (
            0 if isinstance(X, np.ndarray) or self._frame_and_points(1)[0].is_sparse else X.shape[1]
        )
        return in_row_blocks(function, X, min(self._block_rows, _BLOCK_VALUES / (densified + 1)))

    def values(
        self, X: Matrix, n_threads: int, then: Callable[[Array], Array] = lambda values: values
    ) -> Array:
        """`then` of the values (n_rows, n_pairs), in float64, a block at a time."""
        return self._in_blocks(lambda block: then(self._values(block, n_threads)), X)

    def labels(self, X: Matrix, n_threads: int) -> Array:
        """The class numbers that the values in float64 vote for."""
        return self._in_blocks(lambda block: self._labels(block, n_threads), X)

    def _labels(self, X: Matrix, n_threads: int) -> Array:
        """Float32 decides the rows whose vote its error cannot change, and float64 the others."""
        if X.shape[0] * self.row_cost < _SCREENING_COST or X.shape[0] < 4 or len(self.rows) == 0:
            return _core.vote(self._values(X, n_threads), self.n_classes)[1]
        frame, points = self._frame_and_points(n_threads)
        targets = frame.points(X, n_threads)
        error = max(float32_error(self.form, part, X) for part in (points, targets))
        lengths, sizes = self._coef_norms
        errors = _ERROR_MARGIN * error * lengths + 2 * FLOAT32_ROUNDING * sizes
        if not errors.mean() < 0.25:
            return _core.vote(self._values(X, n_threads, targets=targets), self.n_classes)[1]
        labels = _core.vote(
            self._values(X, n_threads, np.float32, targets), self.n_classes, errors
        )[1]
        labels[targets.norms > 2 + 3 * typical_norm(self.form, targets)] = -1
        if len(in_doubt := np.flatnonzero(labels < 0)):
            labels[in_doubt] = _core.vote(self._values(X[in_doubt], n_threads), self.n_classes)[1]
        return labels

    @cached_property
    def _coef_norms(self) -> tuple[Array, Array]:
        """Each pair's l2 norm, by which errors of kernel values add up, and l1 norm, for sums'."""
        parts = np.split(self.coef, np.cumsum(self.n_support)[:-1], axis=1)
        first, second = np.triu_indices(len(self.n_support), 1)

        def per_pair(power: int) -> Array:
            by_class = np.array([(np.abs(part) ** power).sum(1) for part in parts])
            return (
                by_class[first, second - 1] + by_class[second, first] if len(first) else by_class[0]
            )

        return np.sqrt(per_pair(2)) + 1e-12, per_pair(1)
