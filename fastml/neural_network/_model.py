"""What the two multilayer perceptrons share: the steps of a call, and the fitted attributes."""

import warnings
from collections.abc import Callable
from math import isnan, nan
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.exceptions import NotFittedError

from fastml import _core
from fastml._base import Estimator
from fastml._callbacks import with_callbacks
from fastml._linear import Then
from fastml._statistics import validation_split
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, Data, Matrix, Seed
from fastml._validation import check_samples, check_weights, seed_from
from fastml.neural_network._epochs import MOMENTS, Optimiser, Run, Settings, run_epochs
from fastml.neural_network._layers import (
    Layers,
    check_layers,
    draw_layers,
    require_finite,
    sizes_of,
)
from fastml.neural_network._lbfgs import minimise
from fastml.neural_network._network import LOG_LOSSES, Architecture, Rows, predict
from fastml.neural_network._rules import MLP_RULES, Activation, LayerSizes, Precision, Solver
from fastml.neural_network._saved import assembled, check_state, flattened
from fastml.neural_network._scaling import Scaling

T = TypeVar("T")

_DERIVED = ("n_features_in_", "n_outputs_", "n_layers_", "out_activation_")
_OPTIONAL_HISTORIES = (
    "best_loss_",
    "validation_losses_",
    "validation_scores_",
    "best_validation_score_",
)
_settings_of = attrgetter(*Settings._fields)


class derived(Generic[T]):
    """An attribute that follows from the weights, unless it is assigned."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> T:
        if model is None:
            return self  # type: ignore[return-value]
        if "coefs_" not in model.__dict__:
            raise AttributeError(f"This {type(model).__name__} has no weights yet.")
        return self.compute(model)


def is_stochastic(model: "NetworkModel") -> bool:
    if model.solver == "lbfgs":
        raise AttributeError("partial_fit is only available for the solvers 'sgd' and 'adam'.")
    return True


class NetworkModel(Estimator):
    _rules = MLP_RULES

    hidden_layer_sizes: LayerSizes
    activation: Activation
    solver: Solver
    alpha: float
    max_iter: int
    tol: float
    dropout: float
    precision: Precision
    random_state: Seed
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    max_fun: int

    coefs_: list[Array]
    intercepts_: list[Array]
    out_activation_: Any
    t_: int
    loss_curve_: list[float]
    best_loss_: float | None
    validation_losses_: list[float] | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None

    _optimiser: Optimiser
    _scaling: Scaling
    _trained_sizes: tuple[int, ...]
    _trained_solver: str
    _asked_sizes: tuple[int, ...]  # hidden_layer_sizes at the last call

    @derived
    def n_features_in_(self) -> int:
        return len(self.coefs_[0])

    @derived
    def n_outputs_(self) -> int:
        return len(self.intercepts_[-1])

    @derived
    def n_layers_(self) -> int:
        return len(self.coefs_) + 1

    @with_callbacks
    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        X_val: Data = None,
        y_val: Data = None,
    ) -> Self:
        """Train on X (n_samples, n_features) and y, (n_samples,) or (n_samples, n_outputs).

        `X_val` and `y_val` are held-out rows for `early_stopping`.
        """
        max_epochs = 0 if self.solver == "lbfgs" else self.max_iter
        with Training(self, (X, y, sample_weight), max_epochs) as training:
            self._check_combination(X_val, y_val)
            if not (self.warm_start and "coefs_" in vars(self)):
                self._forget()
            layers, rows = self._prepare(training, X, y, sample_weight, whole_fit=True)
            training.count_steps(self.max_iter, "epoch")
            if self.solver == "lbfgs":
                self._run_lbfgs(training, layers, rows)
            else:
                rows, validation = self._hold_out(training, rows, X_val, y_val)
                self._run_epochs(training, layers, rows, validation, whole_fit=True)
        return self

    def _partial_fit(self, training: Training, X: Data, y: Data, sample_weight: Data) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        layers, rows = self._prepare(training, X, y, sample_weight, whole_fit=False)
        training.count_steps(1, "epoch")
        self._run_epochs(training, layers, rows, None, whole_fit=False)

    def _check_combination(self, X_val: Data, y_val: Data) -> None:
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is not None and (not self.early_stopping or self.solver == "lbfgs"):
            raise ValueError(
                "X_val and y_val need early_stopping=True and the solver 'sgd' or 'adam'."
            )
        if self.solver == "lbfgs" and self.dropout:
            raise ValueError(
                "dropout needs the solver 'sgd' or 'adam': lbfgs takes no noisy gradient."
            )

    def _hold_out(
        self, training: Training, rows: Rows, X_val: Data, y_val: Data
    ) -> tuple[Rows, Rows | None]:
        if not self.early_stopping:
            return rows, None
        if X_val is not None:
            validation = self._rows(training, X_val, y_val, None, first_call=False)
            is_dense = isinstance(rows.X, np.ndarray)
            if isinstance(validation.X, np.ndarray) != is_dense:
                raise ValueError("X and X_val must be both dense or both sparse.")
            return rows, self._scaling.units().working_rows(
                validation, rows.X.dtype, self._loss()[1]
            )
        strata = np.zeros(len(rows.used), np.int8)
        if self._loss()[0] in LOG_LOSSES:
            strata = rows.take(rows.targets).reshape(len(strata), -1)[:, 0]
        kept, held = validation_split(strata, self.validation_fraction, self._optimiser.seed)
        return rows._replace(used=rows.used[kept]), rows._replace(used=rows.used[held])

    def _predict(self, X: Data, then: Then) -> Array:
        n_threads = thread_count(self.n_jobs)
        X = check_samples(self, X, n_threads)
        self._check_outputs()
        layers = self.coefs_, self.intercepts_
        return predict(layers, self.activation, self.out_activation_, X, n_threads, then)

    def _loss(self) -> tuple[str, float]:
        """The core's name for the loss, and Huber's delta."""
        raise NotImplementedError

    def _encode(self, n_rows: int, y: Data, weights: Array | None) -> tuple[Array, Array | None]:
        """The targets as `Rows` holds them, and the rows' final weights."""
        raise NotImplementedError

    def _forget(self) -> None:
        """Drops an earlier fit."""
        self.__dict__ = {
            name: value for name, value in self.__dict__.items() if not name.endswith("_")
        }

    def _count_outputs(self, targets: Array) -> int:
        return targets.shape[1]

    def _check_outputs(self) -> None:
        if "intercepts_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} has coefs_ but no intercepts_.")

    def _layers(self) -> Layers:
        self._check_outputs()
        return check_layers(self.coefs_, self.intercepts_)

    def _hidden_sizes(self) -> tuple[int, ...]:
        sizes: Any = self.hidden_layer_sizes
        return tuple(map(int, sizes if hasattr(sizes, "__len__") else [sizes]))

    def _architecture(self, training: Training) -> Architecture:
        is_bfloat16 = self.precision == "bfloat16" and "bf16" in _core.active_features()
        return Architecture(self.activation, *self._loss(), training.n_threads, is_bfloat16)

    def _check_bfloat16(self, training: Training, X: Matrix) -> None:
        if self.solver == "lbfgs":
            raise ValueError(
                "precision='bfloat16' needs the solver 'sgd' or 'adam': lbfgs takes no noisy "
                "gradient."
            )
        if not isinstance(X, np.ndarray):
            raise ValueError("precision='bfloat16' needs dense X, but X is sparse.")
        if not self._architecture(training).is_bfloat16:
            warnings.warn(
                "precision='bfloat16' needs AVX-512 BF16, which this processor lacks or which is "
                "turned off. Training is in float32.",
                UserWarning,
                stacklevel=2,
            )

    def _rows(
        self, training: Training, X: Data, y: Data, sample_weight: Data, first_call: bool
    ) -> Rows:
        X = check_samples(self, X, training.n_threads, reset=first_call)
        n_rows = X.shape[0]
        targets, weights = self._encode(n_rows, y, check_weights(sample_weight, n_rows))
        index = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        if len(index) == 0:
            raise ValueError("Every row has weight zero once the class weights are applied.")
        return Rows(X, targets, weights, index.astype(np.int32))

    def _prepare(
        self, training: Training, X: Data, y: Data, sample_weight: Data, whole_fit: bool
    ) -> tuple[Layers, Rows]:
        """The weights to start from and the rows, both in working units."""
        first_call, hidden = "coefs_" not in vars(self), self._hidden_sizes()
        rows = self._rows(training, X, y, sample_weight, first_call)
        # From here on these follow from the weights, whoever assigns them.
        for name in _DERIVED:
            self.__dict__.pop(name, None)
        layers, dtype = (
            self._start(training, rows, hidden)
            if first_call
            else self._resume(training, rows, hidden, whole_fit)
        )
        if self.precision == "bfloat16":
            self._check_bfloat16(training, rows.X)
            dtype = np.dtype(np.float32)
        self._asked_sizes, self._trained_solver = hidden, self.solver
        return layers, self._scaling.units().working_rows(rows, dtype, self._loss()[1])

    def _start_training_state(self, sizes: tuple[int, ...], seed: int) -> None:
        self._trained_sizes = sizes
        self._optimiser = Optimiser(seed)
        self._scaling = Scaling.plain(self._loss()[0], sizes[-1])
        self._start_histories()

    def _start_histories(self) -> None:
        """Those that are not there: weights may have been assigned with or without them."""
        for name, value in (
            {"t_": 0, "loss_curve_": []} | dict.fromkeys(_OPTIONAL_HISTORIES)
        ).items():
            self.__dict__.setdefault(name, value)

    def _start(self, training: Training, rows: Rows, hidden: tuple[int, ...]) -> tuple[Layers, Any]:
        """New working weights, and their type."""
        sizes = (rows.X.shape[1], *hidden, self._count_outputs(rows.targets))
        dtype, seed = rows.X.dtype, seed_from(self.random_state)
        self.coefs_, self.intercepts_ = drawn = draw_layers(sizes, self.activation, dtype, seed)
        self._start_training_state(sizes, seed)
        return self._scaling.start(drawn, rows, self._architecture(training), self.solver), dtype

    def _resume(
        self, training: Training, rows: Rows, hidden: tuple[int, ...], whole_fit: bool
    ) -> tuple[Layers, Any]:
        """The current weights in working units, and their type."""
        given = self._layers()
        sizes = sizes_of(given)
        wanted = (sizes[0], *hidden, self._count_outputs(rows.targets))
        # Weights that were assigned need not have the layers that hidden_layer_sizes asks for.
        is_resized = hidden not in (sizes[1:-1], self.__dict__.get("_asked_sizes", hidden))
        if is_resized or wanted[-1] != sizes[-1]:
            raise ValueError(
                f"The fitted network has layers of sizes {sizes}, but hidden_layer_sizes and y "
                f"now call for {wanted}. Start again, with a clone or with warm_start=False."
            )
        if sizes != self.__dict__.get("_trained_sizes"):
            self._start_training_state(sizes, seed_from(self.random_state))
        # Copies, so that a call that fails leaves the earlier state as it was.
        optimiser, scaling = Optimiser(**vars(self._optimiser)), Scaling(**vars(self._scaling))
        architecture, old_units = self._architecture(training), scaling.units()
        if old_units.loss != architecture.loss:
            scaling = Scaling.plain(architecture.loss, sizes[-1])
        is_new_solver = self.solver != self.__dict__.get("_trained_solver")
        layers, dtype = scaling.resume(
            given, rows, architecture, self.solver, whole_fit=whole_fit, is_new_solver=is_new_solver
        )
        has_new_units = not scaling.units().equals(old_units)
        if is_new_solver or has_new_units:
            optimiser.moments, optimiser.n_steps = {}, 0
        if whole_fit or has_new_units:
            # The data may be new, so earlier losses are no yardstick.
            optimiser.forget_progress()
        self._optimiser, self._scaling = optimiser, scaling
        return layers, dtype

    def _run_lbfgs(self, training: Training, layers: Layers, rows: Rows) -> None:
        layers, self.n_iter_, self.loss_, complaint = minimise(
            training,
            self._architecture(training),
            layers,
            rows,
            alpha=self.alpha,
            tol=self.tol,
            max_iter=self.max_iter,
            max_fun=self.max_fun,
        )
        self.coefs_, self.intercepts_ = self._scaling.publish(layers)
        training.complain(complaint)

    def _run_epochs(
        self,
        training: Training,
        layers: Layers,
        rows: Rows,
        validation: Rows | None,
        whole_fit: bool,
    ) -> None:
        run = run_epochs(
            training,
            Settings._make(_settings_of(self)),
            self._optimiser,
            self._architecture(training),
            self._scaling.units(),
            layers,
            rows,
            validation,
            whole_fit,
            self.t_,
        )
        self.coefs_, self.intercepts_ = self._scaling.publish(run.layers)
        self._record(run, is_validated=validation is not None)
        if run.is_unfinished:
            training.complain(
                f"was still making progress at max_iter={self.max_iter} epochs. Raise max_iter."
            )

    def _record(self, run: Run, is_validated: bool) -> None:
        """Adds epochs to the histories. Those not validated have NaN, to keep them in step."""
        if is_validated or self.validation_scores_ is not None:
            gap, added = [nan] * len(self.loss_curve_), run.checks or [(nan, nan)] * len(run.losses)
            self.validation_losses_ = (self.validation_losses_ or gap) + [c[0] for c in added]
            self.validation_scores_ = (self.validation_scores_ or gap) + [c[1] for c in added]
            scores = [score for score in self.validation_scores_ if not isnan(score)]
            self.best_validation_score_ = max(scores, default=None)
        earlier = self.loss_curve_ if self.best_loss_ is None else [self.best_loss_]
        self.best_loss_ = None if is_validated else min(earlier + run.losses, default=None)
        self.n_iter_, self.loss_, self.t_ = len(run.losses), run.last_loss, run.n_seen
        self.loss_curve_.extend(run.losses)

    def __getstate__(self) -> dict[str, Any]:
        return flattened(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"precision": "auto"} | state)
        if "coefs_" in state:
            require_finite(self._layers())
            check_state(self.__dict__)
        self.__dict__ = assembled(self.__dict__)

    def _migrate(self, saved_format: int) -> None:
        """Format 1 trained in the user's units, and validated only the last call's epochs."""
        if "coefs_" not in vars(self):
            return
        sizes, state = sizes_of(self._layers()), self.__dict__
        for name in ("n_features_in_", "n_outputs_", "n_layers_"):
            state.pop(name, None)
        self._trained_sizes, self._asked_sizes = sizes, sizes[1:-1]
        solvers = [name for name, moments in MOMENTS.items() if moments == list(state["_moments"])]
        self._trained_solver = solvers[0] if solvers else "lbfgs"
        self._start_histories()
        state.update(flattened({"_scaling": Scaling.plain(self._loss()[0], sizes[-1])}))
        for name in ("validation_losses_", "validation_scores_"):
            if (history := state[name]) is not None:
                n_epochs = len(self.loss_curve_)
                state[name] = ([nan] * n_epochs + history)[len(history) :]
