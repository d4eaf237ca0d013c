"""Chooses the units that a network trains in, and changes them when the data calls for others.

Units hold for as long as the data stays near what they were chosen for, so that training in pieces
gives the bits of one run. A change keeps the network's function, unless that no longer suits the
data. Weights that the user has assigned always keep their function.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fastml._statistics import sample_rows
from fastml._typing import Array
from fastml.neural_network import _spreads
from fastml.neural_network._layers import Layers, require_finite
from fastml.neural_network._network import LOG_LOSSES, Architecture, Rows, raw_scores
from fastml.neural_network._spreads import are_near
from fastml.neural_network._units import Units, nonzero

# How far the data may move before its units follow.
_COLUMN_RATIO, _TARGET_RATIO = 4, 2
# Fewer rows say little of a spread.
_FEW_ROWS = 32
# Working values beyond these call for a new measurement.
_STRAY_COLUMN, _STRAY_TARGET = 32, 8
# Working weights and outputs are seldom larger than this.
_WILD = 4
_MAX_EXPONENT = 700


def _plain(n_values: int, shift: float = 0.0) -> Array:
    return np.array([[shift], [1.0]]).repeat(n_values, 1)


def _plain_targets(loss: str, n_outputs: int) -> Array | None:
    """The units that leave the targets as they are, or None if targets have no units."""
    return None if loss in LOG_LOSSES else _plain(n_outputs, float(loss == "poisson"))


def _sample_scores(user_layers: Layers, activation: str, rows: Rows) -> Array:
    return raw_scores(user_layers, activation, sample_rows(rows.X, rows.used).astype(np.float64))


def _unless_plain(columns: Array) -> Array | None:
    return columns if columns[0].any() or (columns[1] != 1).any() else None


def _rms(values: Array, axis: int | None = None) -> Array:
    return np.sqrt(np.square(values, dtype=np.float64).mean(axis))


def _with_first_layer_moved(layers: Layers, old: Array, new: Array, may_restart: bool) -> Layers:
    """Working weights for the new units of the columns.

    Where the same function would take wild weights, the column has left the range that they were
    learnt on, and the old working weights are the better start.
    """
    (first, *weights), (bias, *biases) = layers
    ratios, moves, sizes = new[1] / old[1], (new[0] - old[0]) / old[1], _rms(first, 1)
    is_tame = (ratios <= np.maximum(1, 1 / nonzero(sizes))) & (sizes * abs(moves) <= _WILD / 2)
    is_tame |= not may_restart
    bias = bias + np.einsum("i,ij", moves * is_tame, first)
    return [first * np.where(is_tame, ratios, 1)[:, None], *weights], [bias, *biases]


@dataclass
class Scaling:
    """The units, and the measurements behind them."""

    units_loss: str
    target_units: Array | None
    column_units: Array | None = None
    #: The "moments" of the columns and targets so far, and the "basis": the units that those
    #: called for when the units last changed.
    measured: dict[str, Array] = field(default_factory=dict)
    n_measured: int = 0
    #: Assigned weights came with too few rows to tell the range that they were learnt on.
    has_guessed_units: bool = False
    #: The ends as training left them, and as they were published: the way back would round.
    working_ends: Layers = ([], [])
    published_ends: Layers = ([], [])

    @classmethod
    def plain(cls, loss: str, n_outputs: int) -> Self:
        return cls(loss, _plain_targets(loss, n_outputs))

    def units(self) -> Units:
        return Units(self.column_units, self.target_units, self.units_loss)

    def _ends(self, layers: Layers) -> Layers:
        """Copies of the layers that units bear on: the last, and the first if columns have any."""
        weights, biases = layers
        if self.column_units is None:
            return [weights[-1].copy()], [biases[-1].copy()]
        return [weights[-1].copy(), weights[0].copy()], [biases[-1].copy(), biases[0].copy()]

    def publish(self, layers: Layers) -> Layers:
        """The weights in the user's units. Remembers the ends, to know them again."""
        published = self.units().published(layers)
        self.published_ends = self._ends(published)
        self.working_ends = self.published_ends if published is layers else self._ends(layers)
        return published

    def _own_layers(self, given: Layers) -> Layers | None:
        """The working weights that training left, unless the user has since changed an end."""
        own = list(given[0]), list(given[1])
        for layers, published, working in zip(own, self.published_ends, self.working_ends):
            for place, published_end in zip((-1, 0), published):
                if layers[place].tobytes() != published_end.tobytes():
                    return None
            for place, working_end in zip((-1, 0), working):
                layers[place] = working_end
        return own if self.working_ends[0] else None

    def start(self, drawn: Layers, rows: Rows, architecture: Architecture, solver: str) -> Layers:
        """Returns the working weights to start from."""
        columns, targets = self._measure(rows, architecture, solver)
        self.column_units, self.target_units = _unless_plain(columns), targets
        self.measured["column_basis"] = columns
        if targets is not None:
            self.measured["target_basis"] = targets
        is_linear = len(drawn[0]) == 1 or architecture.activation == "identity"
        moments, is_regression = self.measured["column_moments"], targets is not None
        first = _spreads.first_weights(
            drawn[0][0], rows, moments, columns[1], is_regression, is_linear
        )
        return [first, *drawn[0][1:]], drawn[1]

    def _measure(
        self, rows: Rows, architecture: Architecture, solver: str
    ) -> tuple[Array, Array | None]:
        """Adds these rows to the moments. Returns the units that columns and targets call for."""
        _, loss, huber_delta, n_threads, _ = architecture
        share = len(rows.used) / (self.n_measured + len(rows.used))
        self.n_measured += len(rows.used)
        measured = self.measured = dict(self.measured)

        is_regression = self.target_units is not None
        moments = _spreads.column_moments(rows, is_regression, n_threads)
        if share < 1:
            moments = _spreads.pooled_columns(measured["column_moments"], moments, share)
        measured["column_moments"] = moments
        # Adam's steps are bounded, and so are the slopes of a log loss.
        bears_outliers = solver == "adam" or (solver == "sgd" and not is_regression)
        columns = _spreads.column_units(moments, bears_outliers)
        if not is_regression:
            return columns, None
        moments = _spreads.target_moments(
            rows.take(rows.targets), rows.used_weights(), loss, huber_delta
        )
        if share < 1:
            is_robust = loss in _spreads.ROBUST_LOSSES
            moments = _spreads.pooled(measured["target_moments"], moments, share, is_robust)
        measured["target_moments"] = moments
        return columns, _spreads.target_units(moments, loss)

    def _is_measurement_due(self, rows: Rows) -> bool:
        """In a stream: at first, whenever its length doubles, and when values stray."""
        n_before = self.n_measured
        if n_before < _FEW_ROWS or (n_before + len(rows.used)).bit_length() > n_before.bit_length():
            return True
        X = rows.X if len(rows.used) < _FEW_ROWS else sample_rows(rows.X)
        X = X if self.column_units is None else self.units().working_columns(X)
        if np.count_nonzero(abs(X if isinstance(X, np.ndarray) else X.data) > _STRAY_COLUMN):
            return True
        if self.target_units is None:
            return False
        distances = abs(rows.targets - self.target_units[0])
        return bool(np.count_nonzero(distances > _STRAY_TARGET * self.target_units[1]))

    def resume(
        self,
        given: Layers,
        rows: Rows,
        architecture: Architecture,
        solver: str,
        *,
        whole_fit: bool,
        is_new_solver: bool,
    ) -> tuple[Layers, Any]:
        """The working weights to go on from, and their type."""
        own = self._own_layers(given)
        dtype = (own or given)[0][-1].dtype
        if own and not (whole_fit or is_new_solver or self._is_measurement_due(rows)):
            self.n_measured += len(rows.used)
            return own, dtype
        is_new_data = whole_fit and len(rows.used) >= _FEW_ROWS
        if is_new_data:
            self.n_measured = 0
        columns, targets = self._measure(rows, architecture, solver)
        if own:
            layers = self._follow_columns(own, columns, is_new_solver)
            layers = self._follow_targets(
                layers, rows, architecture.activation, targets, is_new_data, is_new_solver
            )
        else:
            layers = self._adopt(given, rows, architecture.activation, columns, targets)
        if not own or self.has_guessed_units:
            self.has_guessed_units = self.n_measured < _FEW_ROWS
        return layers, dtype

    def _columns_or_plain(self, n_columns: int) -> Array:
        return _plain(n_columns) if self.column_units is None else self.column_units

    def _follow_columns(self, layers: Layers, wanted: Array, is_new_solver: bool) -> Layers:
        basis, old = self.measured["column_basis"], self._columns_or_plain(wanted.shape[1])
        has_moved = ~are_near(wanted, basis, _COLUMN_RATIO)
        # A column that is constant here, at a value it has had before, says nothing of its units.
        is_familiar = abs(self.measured["column_moments"][0] - old[0]) <= _COLUMN_RATIO * old[1]
        has_moved &= (self.measured["column_moments"][1] > 0) | ~is_familiar
        if not has_moved.any():
            return layers
        new = np.where(has_moved, wanted, old)
        self.measured["column_basis"] = np.where(has_moved, wanted, basis)
        self.column_units = _unless_plain(new)
        may_restart = not (self.has_guessed_units or is_new_solver)
        return _with_first_layer_moved(layers, old, new, may_restart)

    def _follow_targets(
        self,
        layers: Layers,
        rows: Rows,
        activation: str,
        wanted: Array | None,
        is_new_data: bool,
        is_new_solver: bool,
    ) -> Layers:
        old = self.units()
        if wanted is None or old.targets is None:
            return layers
        is_near = are_near(wanted, self.measured["target_basis"], _TARGET_RATIO).all()
        if is_near and not is_new_solver:
            return layers
        user_layers = old.to_user(layers)
        scores = _sample_scores(user_layers, activation, rows)
        # These outputs have nothing to keep: their working weights start again in the new units.
        restarts = old.targets[1] == 0
        if is_new_data and not self.has_guessed_units:
            shifts, factors = old._replace(targets=wanted).output_map()
            restarts |= (factors > 0) & (np.median(abs(scores - shifts), 0) > _WILD / 2 * factors)
        kept = self._units_for_weights(user_layers, scores, wanted)
        self.target_units = np.where(restarts, wanted, kept)
        self.measured["target_basis"] = wanted
        moved = self.units().to_working(user_layers)
        for new, earlier in zip(moved, layers):
            new[-1] = np.where(restarts, earlier[-1], new[-1])
        return moved

    def _adopt(
        self, given: Layers, rows: Rows, activation: str, columns: Array, targets: Array | None
    ) -> Layers:
        """Finds units for weights that were not trained here, and returns them in those units."""
        require_finite(given)
        old = self._columns_or_plain(columns.shape[1])
        new = np.where(are_near(columns, old, _COLUMN_RATIO), old, columns)
        if len(given[0]) > 1:
            # A column that is constant here has no scale but the one that its weights imply.
            implied = 1 / (_WILD * nonzero(_rms(given[0][0], 1)))
            is_unknown = (self.measured["column_moments"][1] == 0) & (new[1] > _WILD**2 * implied)
            new = np.where(is_unknown, [self.measured["column_moments"][0], implied], new)
        weights, biases = Units(new, None, "").to_working(given)
        is_wild = len(weights) > 1 and max(_rms(weights[0]), _rms(biases[0])) > _WILD
        self.column_units = None if is_wild else _unless_plain(new)
        self.measured["column_basis"] = columns
        if targets is not None:
            scores = _sample_scores(given, activation, rows)
            self.target_units = self._units_for_weights(given, scores, targets)
            self.measured["target_basis"] = targets
        return self.units().to_working(given)

    def _units_for_weights(self, user_layers: Layers, scores: Array, wanted: Array) -> Array:
        """Target units in which weights that give these raw scores can go on learning.

        The plain units come first, so that such weights take scikit-learn's steps if those suit.
        """
        units = self.units()._replace(targets=wanted)
        shifts, factors = units.output_map()
        is_logarithm = units.loss == "poisson"
        if is_logarithm:
            shifts = np.maximum(shifts, np.median(scores, 0).clip(max=_MAX_EXPONENT) - 1)
        last_weights = units._replace(targets=None).to_working(user_layers)[0][-1]
        if len(user_layers[0]) == 1:
            last_weights = last_weights * (self.measured["column_moments"][1] > 0)[:, None]
        reach = np.maximum(np.hypot.reduce(abs(last_weights)), np.median(abs(scores - shifts), 0))
        factors = np.maximum(factors, reach / _WILD)
        wide = np.array([shifts, factors])
        if is_logarithm:
            wide = np.exp(shifts) * np.array([np.ones_like(factors), np.minimum(factors, 1)])
        for known in (_plain_targets(units.loss, wanted.shape[1]), self.target_units):
            assert known is not None
            is_near = are_near(wanted, known, _TARGET_RATIO) | are_near(wide, known, _TARGET_RATIO)
            if is_near.all() and known[1].all():
                return known
        return wide
