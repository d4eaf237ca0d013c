"""A call that trains a multilayer perceptron: its rows, its start and its choice of solver."""

from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks

from fastml._statistics import validation_split
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_samples, check_weights, seed_from
from fastml.neural_network._data import Layers, Rows
from fastml.neural_network._epochs import MOMENTS, EpochLearner
from fastml.neural_network._lbfgs import minimise
from fastml.neural_network._model import require_finite, sizes_of
from fastml.neural_network._rules import MLP_RULES
from fastml.neural_network._saved import check_state

_DERIVED = ("n_features_in_", "n_outputs_", "n_layers_", "out_activation_")


class MultilayerPerceptron(EpochLearner):
    _rules = MLP_RULES

    random_state: Any
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    max_fun: int

    _trained_sizes: tuple[int, ...]
    _trained_solver: str
    _asked_sizes: tuple[int, ...]  # hidden_layer_sizes at the last call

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

    def _strata(self, targets: Array) -> Array:
        return np.zeros(len(targets), np.int8)

    def _is_fitted(self) -> bool:
        return "coefs_" in self.__dict__

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit is only available for the solvers 'sgd' and 'adam'.")
        return True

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

    def _start_histories(self) -> None:
        """Those that are not there: weights may have been assigned with or without them."""
        fresh: dict[str, Any] = {"t_": 0, "loss_curve_": [], "best_loss_": None}
        fresh |= dict.fromkeys(
            ("validation_losses_", "validation_scores_", "best_validation_score_")
        )
        for name, value in fresh.items():
            self.__dict__.setdefault(name, value)

    def _start_optimiser(self, sizes: tuple[int, ...], seed: int) -> None:
        self._trained_sizes, self._seed, self._slowdown = sizes, seed, 1.0
        self._moments, self._n_steps = {}, 0
        self._reset_progress()
        self._start_histories()

    def _start(self, training: Training, rows: Rows) -> tuple[Layers, Any]:
        """New working weights, and their type."""
        sizes = (rows.X.shape[1], *self._hidden_sizes(), self._count_outputs(rows.targets))
        self._start_optimiser(sizes, seed_from(self.random_state))
        self.coefs_, self.intercepts_ = layers = self._draw_weights(sizes, rows.X.dtype, self._seed)
        return self._start_units(layers, rows, training.n_threads), rows.X.dtype

    def _resume(self, training: Training, rows: Rows, whole_fit: bool) -> tuple[Layers, Any]:
        """The current weights in working units, and their type."""
        given = self._layers()
        sizes, hidden = sizes_of(given), self._hidden_sizes()
        wanted = (sizes[0], *hidden, self._count_outputs(rows.targets))
        # Weights that were assigned need not have the layers that hidden_layer_sizes asks for.
        is_resized = hidden not in (sizes[1:-1], self.__dict__.get("_asked_sizes", hidden))
        if is_resized or wanted[-1] != sizes[-1]:
            raise ValueError(
                f"The fitted network has layers of sizes {sizes}, but hidden_layer_sizes and y "
                f"now call for {wanted}. Start again, with a clone or with warm_start=False."
            )
        if sizes != self.__dict__.get("_trained_sizes"):
            self._start_optimiser(sizes, seed_from(self.random_state))
            self._forget_units()
        is_new_solver = self.solver != self.__dict__.get("_trained_solver")
        layers, dtype, has_new_units = self._resume_units(
            given, rows, training.n_threads, whole_fit=whole_fit, is_new_solver=is_new_solver
        )
        if is_new_solver or has_new_units:
            self._moments, self._n_steps = {}, 0
        if whole_fit or has_new_units:
            # The data may be new, so earlier losses are no yardstick.
            self._reset_progress()
        return layers, dtype

    def _prepare(
        self, training: Training, X: Data, y: Data, sample_weight: Data, whole_fit: bool
    ) -> tuple[Layers, Rows]:
        """The weights to start from and the rows, both in working units."""
        first_call = not self._is_fitted()
        rows = self._rows(training, X, y, sample_weight, first_call)
        # From here on these follow from the weights, whoever assigns them.
        for name in _DERIVED:
            self.__dict__.pop(name, None)
        layers, dtype = (
            self._start(training, rows) if first_call else self._resume(training, rows, whole_fit)
        )
        self._asked_sizes, self._trained_solver = self._hidden_sizes(), self.solver
        return layers, self._units().working_rows(rows, dtype)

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
        """Train on the rows of X. `X_val` and `y_val` are held-out rows for `early_stopping`."""
        max_epochs = 0 if self.solver == "lbfgs" else self.max_iter
        with Training(self, (X, y, sample_weight), max_epochs) as training:
            self._check_combination(X_val, y_val)
            if not (self.warm_start and self._is_fitted()):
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
            return rows, self._units().working_rows(validation, rows.X.dtype)
        kept, held = validation_split(
            self._strata(rows.take(rows.targets)), self.validation_fraction, self._seed
        )
        return rows._replace(used=rows.used[kept]), rows._replace(used=rows.used[held])

    def _run_lbfgs(self, training: Training, layers: Layers, rows: Rows) -> None:
        X, step = rows.X, ("gradient", 0, 0, 0, 0)
        network = self._network(layers, X, X.dtype, X.shape[0], *self._loss(), learns=True)

        def evaluate() -> tuple[float, float]:
            loss = self._pass(
                training, network, rows, order=rows.used, step=step, alpha=self.alpha
            )[0]
            return loss.objective, loss.reported

        self.n_iter_, self.loss_ = minimise(
            training, network, evaluate, tol=self.tol, max_iter=self.max_iter, max_fun=self.max_fun
        )
        self._publish_layers(network.read("parameters"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._is_fitted():
            require_finite(self._layers())
            check_state(self.__dict__)

    def _migrate(self, saved_format: int) -> None:
        """Format 1 trained in the user's units, and validated only the last call's epochs."""
        if not self._is_fitted():
            return
        sizes, state = sizes_of(self._layers()), self.__dict__
        for name in ("n_features_in_", "n_outputs_", "n_layers_"):
            state.pop(name, None)
        self._trained_sizes, self._asked_sizes = sizes, sizes[1:-1]
        solvers = [name for name, moments in MOMENTS.items() if moments == list(self._moments)]
        self._trained_solver = solvers[0] if solvers else "lbfgs"
        self._start_histories()
        self._forget_units()
        for name in ("validation_losses_", "validation_scores_"):
            if (history := state[name]) is not None:
                n_epochs = len(self.loss_curve_)
                state[name] = ([np.nan] * n_epochs + history)[len(history) :]
