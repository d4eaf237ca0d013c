"""The units that a network is trained in, and the way between those and the user's."""

from typing import Any, NamedTuple

import numpy as np

from fastml._statistics import columns_divided, in_row_blocks, shifted_sparse
from fastml._typing import Array, Matrix
from fastml.neural_network._layers import Layers, cast
from fastml.neural_network._network import Rows

# Past these, weights in the user's units would keep too few of float32's digits, or none.
_MAX_FLOAT32_OFFSET, _MAX_FLOAT32_SCALE = 1e3, 1e25
_BLOCK_VALUES = 1 << 20


def nonzero(scales: Array) -> Array:
    return scales if np.count_nonzero(scales) == len(scales) else scales + (scales == 0)


def _outgrows_float32(shifts: Array, scales: Array) -> bool:
    return any(
        abs(shift) > (_MAX_FLOAT32_OFFSET * scale or _MAX_FLOAT32_SCALE)
        or not (scale == 0 or 1 / _MAX_FLOAT32_SCALE < scale < _MAX_FLOAT32_SCALE)
        for shift, scale in zip(shifts.tolist(), scales.tolist())
    )


class Units(NamedTuple):
    """Training sees (value - shift) / scale. Each array has a row of shifts and one of scales.

    None leaves the values as they are. A target of scale 0 is constant, and is predicted so.
    """

    columns: Array | None
    targets: Array | None
    loss: str

    def equals(self, other: Any) -> bool:
        if self.columns is other.columns and self.targets is other.targets:
            return True
        return all(np.array_equal(np.asarray(a), b) for a, b in zip(self[:2], other[:2]))

    def output_map(self) -> tuple[Array, Array]:
        """The user's raw score is shift + factor * the working one; Poisson's is a logarithm."""
        assert self.targets is not None
        centres, scales = self.targets[0], self.targets[1]
        return (np.log(centres), scales / centres) if self.loss == "poisson" else (centres, scales)

    def _suit_float32(self) -> bool:
        maps = [] if self.columns is None else [tuple(self.columns)]
        if self.targets is not None:
            maps += [tuple(self.targets), self.output_map()][: 1 + (self.loss == "poisson")]
        return not any(_outgrows_float32(*each) for each in maps)

    def published(self, layers: Layers) -> Layers:
        """The weights as `coefs_` and `intercepts_` hold them."""
        if self.columns is None and self.targets is None:
            return layers
        if layers[0][-1].dtype == np.float64:
            return self.to_user(layers)
        return cast(self.to_user(layers), np.float32 if self._suit_float32() else np.float64)

    def to_user(self, layers: Layers) -> Layers:
        weights, biases = list(layers[0]), list(layers[1])
        if self.columns is not None:
            weights[0] = weights[0] / self.columns[1][:, None]
            biases[0] = biases[0] - np.einsum("i,ij", self.columns[0], weights[0])
        if self.targets is not None:
            shifts, factors = self.output_map()
            weights[-1], biases[-1] = weights[-1] * factors, biases[-1] * factors + shifts
        return weights, biases

    def to_working(self, layers: Layers) -> Layers:
        weights, biases = list(layers[0]), list(layers[1])
        if self.targets is not None:
            shifts, factors = self.output_map()
            factors = nonzero(factors)
            weights[-1], biases[-1] = weights[-1] / factors, (biases[-1] - shifts) / factors
        if self.columns is not None:
            biases[0] = biases[0] + np.einsum("i,ij", self.columns[0], weights[0])
            weights[0] = weights[0] * self.columns[1][:, None]
        return weights, biases

    def working_columns(self, X: Matrix) -> Matrix:
        if self.columns is None:
            return X
        shifts, scales = self.columns
        if isinstance(X, np.ndarray):
            return (X - shifts) / scales
        return columns_divided(shifted_sparse(X, shifts) if shifts.any() else X, scales)

    def working_predictions(self, outputs: Array) -> Array:
        """What the core's outputs predict of the working targets."""
        factors = self.output_map()[1]
        if self.loss != "poisson":
            return outputs * (factors > 0)
        return (outputs**factors - 1) / nonzero(factors)

    def working_rows(self, rows: Rows, dtype: Any, huber_delta: float) -> Rows:
        """The core converts dense rows as it reads them, so that they need no copy.

        Rows that lose digits to `dtype` are converted first, since a shift would uncover the loss.
        """
        X, targets, target_scales, column_units = rows.X, rows.targets, None, None
        if not isinstance(X, np.ndarray):
            X = self.working_columns(X)
        elif self.columns is None or np.can_cast(X.dtype, dtype):
            column_units = self.columns
        else:
            X = in_row_blocks(
                lambda block: self.working_columns(block).astype(dtype),
                X,
                _BLOCK_VALUES / X.shape[1],
            )
        if self.targets is not None:
            target_scales = nonzero(self.targets[1])
            targets = (targets - self.targets[0]) / target_scales
            if self.loss == "poisson":
                target_scales = nonzero(self.output_map()[1])
            if len(rows.used) < len(targets):
                targets[rows.weights == 0] = 0
        # As in scikit-learn, the gradient is of the outputs' sum but their mean is reported.
        is_mean = self.targets is not None and self.loss != "poisson"
        return Rows(
            X.astype(dtype, copy=False),
            targets if targets.ndim == 1 else targets.astype(dtype, copy=False),
            rows.weights,
            rows.used,
            column_units,
            target_scales,
            self._loss_factors(huber_delta),
            targets.shape[1] if is_mean else 1,
        )

    def _loss_factors(self, huber_delta: float) -> list[float]:
        """Each output's loss in the user's units, over its loss in the working ones."""
        if self.targets is None:
            return [1.0]
        centres, scales = self.targets.tolist()
        if self.loss == "poisson":
            return [scale / centre * scale for centre, scale in zip(centres, scales)]
        if self.loss == "absolute_error":
            return scales
        limit = huber_delta if self.loss == "huber" else np.inf
        return [scale * min(scale, limit) for scale in scales]
