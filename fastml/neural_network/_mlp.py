"""Training a multilayer perceptron: the state that it keeps between calls, and its epochs."""

from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks

from fastml import _core
from fastml._statistics import validation_split
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_samples, check_weights, seed_from
from fastml.neural_network._data import Layers, Rows
from fastml.neural_network._lbfgs import minimise
from fastml.neural_network._model import NetworkModel
from fastml.neural_network._rules import MLP_RULES

_MOMENTS = {"sgd": ["first_moments"], "adam": ["first_moments", "second_moments"]}
_AUTO_BATCH_SIZE = 200
_MIN_ADAPTIVE_RATE = 1e-6


class MultilayerPerceptron(NetworkModel):
    _rules = MLP_RULES

    solver: str
    alpha: float
    batch_size: Any
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    random_state: Any
    tol: float
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    dropout: float

    t_: int
    loss_curve_: list[float]
    _seed: int
    _moments: dict[str, Layers]
    _n_steps: int  # of Adam
    _slowdown: float  # what "adaptive" has divided the rate by
    _lowest_loss: float
    _flat_epochs: int

    def _loss(self) -> tuple[str, float]:
        """The core's name for the loss, and Huber's delta."""
        raise NotImplementedError

    def _encode(
        self, X: Matrix, y: Data, weights: Array | None, first_call: bool
    ) -> tuple[Array, Array | None]:
        """The targets as the core takes them, and the rows' final weights."""
        raise NotImplementedError

    def _forget(self) -> None:
        """Drops what `_encode` has learnt of the targets."""

    def _count_outputs(self, targets: Array) -> int:
        return targets.shape[1]

    def _strata(self, targets: Array) -> Array:
        return np.zeros(len(targets), np.int8)

    def _validation_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _reported(self, data_loss: float) -> float:
        return data_loss

    def _is_fitted(self) -> bool:
        return "coefs_" in vars(self)

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit is only available for the solvers 'sgd' and 'adam'.")
        return True

    def _rows(
        self, training: Training, X: Data, y: Data, sample_weight: Data, first_call: bool
    ) -> Rows:
        X = check_samples(self, X, training.n_threads, reset=first_call)
        if not first_call:
            X = X.astype(self.coefs_[0].dtype, copy=False)
        targets, weights = self._encode(X, y, check_weights(sample_weight, X.shape[0]), first_call)
        index = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        if len(index) == 0:
            raise ValueError("Every row has weight zero once the class weights are applied.")
        return Rows(X, targets, weights, index.astype(np.int32))

    def _prepare(self, rows: Rows, first_call: bool) -> None:
        sizes = self._wanted_sizes(self._count_outputs(rows.targets))
        if first_call:
            self._seed = seed_from(self.random_state)
            self._draw_weights(sizes, rows.X.dtype, self._seed)
            self.t_, self.loss_curve_ = 0, []
            self._moments, self._slowdown = {}, 1.0
            self._lowest_loss, self._flat_epochs = np.inf, 0
        elif sizes != self._sizes():
            raise ValueError(
                f"The fitted network has layers of sizes {self._sizes()}, but hidden_layer_sizes "
                f"and y now call for {sizes}. Start again, with a clone or with warm_start=False."
            )
        if list(self._moments) != _MOMENTS.get(self.solver) or first_call:
            self._moments, self._n_steps = {}, 0
        self._use_loss(self._loss()[0])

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
        with Training(self, (X, y), max_epochs) as training:
            self._check_combination(X_val, y_val)
            first_call = not (self.warm_start and self._is_fitted())
            if first_call:
                self._forget()
            rows = self._rows(training, X, y, sample_weight, first_call)
            self._prepare(rows, first_call)
            training.count_steps(self.max_iter, "epoch")
            if self.solver == "lbfgs":
                self._run_lbfgs(training, rows)
            else:
                # The data may be new, so earlier losses are no yardstick.
                self._lowest_loss, self._flat_epochs = np.inf, 0
                self._run_epochs(
                    training, *self._hold_out(training, rows, X_val, y_val), whole_fit=True
                )
        return self

    def _partial_fit(self, training: Training, X: Data, y: Data, sample_weight: Data) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        first_call = not self._is_fitted()
        rows = self._rows(training, X, y, sample_weight, first_call)
        self._prepare(rows, first_call)
        training.count_steps(1, "epoch")
        self._run_epochs(training, rows, None, whole_fit=False)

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
            return rows, validation
        kept, held = validation_split(
            self._strata(rows.take(rows.targets)), self.validation_fraction, self._seed
        )
        return rows._replace(used=rows.used[kept]), rows._replace(used=rows.used[held])

    def _run_lbfgs(self, training: Training, rows: Rows) -> None:
        network = self._network(rows.X, rows.X.dtype, len(rows.targets), *self._loss())
        self.n_iter_, data_loss, penalty = minimise(
            training,
            network,
            rows,
            alpha=self.alpha,
            tol=self.tol,
            max_iter=self.max_iter,
            max_fun=self.max_fun,
        )
        self.loss_ = self._reported(data_loss) + penalty
        self.coefs_, self.intercepts_ = network.read("parameters")

    def _rate(self) -> float:
        if self.solver == "sgd" and self.learning_rate == "invscaling":
            return self.learning_rate_init / (self.t_ + 1) ** self.power_t
        return self.learning_rate_init / (self._slowdown if self._adapts() else 1)

    def _adapts(self) -> bool:
        return self.solver == "sgd" and self.learning_rate == "adaptive"

    def _diverged(self) -> ValueError:
        return ValueError(
            f"Training diverged: the loss overflowed. learning_rate_init={self.learning_rate_init} "
            "is too large for the scale of the data; lower it, or scale X and y."
        )

    def _train_epoch(
        self, training: Training, network: _core.Network, rows: Rows, batch_size: int
    ) -> float | None:
        """The epoch's mean loss, or None if max_time cut it short."""
        if self.solver == "adam":
            step = ("adam", self._rate(), self.beta_1, self.beta_2, self.epsilon)
        else:
            step = (
                "nesterov" if self.nesterovs_momentum else "sgd",
                self._rate(),
                self.momentum,
                0,
                0,
            )
        epoch = _core.Epoch(
            network,
            rows.X,
            training.n_threads,
            targets=rows.targets,
            weights=rows.weights,
            order=rows.used.copy(),
            step=step,
            batch_size=batch_size,
            alpha=self.alpha,
            dropout=self.dropout,
            shuffle=self.shuffle,
            n_steps=self._n_steps,
            seed=(self._seed << 32) + self.t_ % 2**32,
        )
        finished = training.run(epoch)
        status, data_loss, penalty, n_rows, self._n_steps = epoch.result()
        if status == "diverged" or not np.isfinite(penalty):
            raise self._diverged()
        self.t_ += n_rows
        return (self._reported(data_loss) + penalty) / n_rows if finished else None

    def _validate(
        self, training: Training, network: _core.Network, rows: Rows
    ) -> tuple[float, float] | None:
        """The loss and the score, or None if max_time cut them short."""
        outputs = np.empty((len(rows.used), self.n_outputs_), network.dtype)
        epoch = _core.Epoch(
            network,
            rows.X,
            training.n_threads,
            targets=rows.targets,
            weights=rows.weights,
            order=rows.used,
            outputs=outputs,
        )
        if not training.run(epoch):
            return None
        status, data_loss, _, n_rows, _ = epoch.result()
        if status == "diverged":
            raise self._diverged()
        weights = None if rows.weights is None else rows.take(rows.weights)
        return self._reported(data_loss) / n_rows, self._validation_score(
            outputs, rows.take(rows.targets), weights
        )

    def _has_stalled(self, loss: float) -> bool:
        self._flat_epochs = self._flat_epochs + 1 if loss > self._lowest_loss - self.tol else 0
        self._lowest_loss = min(self._lowest_loss, loss)
        if self._flat_epochs <= self.n_iter_no_change:
            return False
        if self._adapts() and self._rate() > _MIN_ADAPTIVE_RATE:
            self._slowdown, self._flat_epochs = self._slowdown * 5, 0
            return False
        return True

    def _run_epochs(
        self, training: Training, rows: Rows, validation: Rows | None, whole_fit: bool
    ) -> None:
        batch_size = min(
            _AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size, len(rows.used)
        )
        network = self._network(rows.X, rows.X.dtype, batch_size, *self._loss())
        for name, moments in self._moments.items():
            network.write(name, *moments)
        losses: list[float] = []
        checks: list[tuple[float, float]] = []
        best = None
        for _ in range(self.max_iter if whole_fit else 1):
            training.begin_epoch()
            loss = self._train_epoch(training, network, rows, batch_size)
            check = (
                None
                if loss is None or validation is None
                else self._validate(training, network, validation)
            )
            if loss is None or training.timed_out:
                break
            losses.append(loss)
            training.report(loss=loss)
            if check is not None:
                checks.append(check)
                if check[0] < self._lowest_loss:
                    best = network.read("parameters")
            is_stopped = training.end_epoch(
                lambda: dict(zip(("coefs_", "intercepts_"), network.read("parameters")))
            )
            if (
                self._has_stalled(check[0] if check else loss)
                or is_stopped
                or not whole_fit
                or not training.has_time()
            ):
                break
        else:
            training.complain(
                f"was still making progress at max_iter={self.max_iter} epochs. Raise max_iter."
            )
        self._publish(
            network, best or network.read("parameters"), losses, checks if validation else None
        )

    def _publish(
        self,
        network: _core.Network,
        layers: Layers,
        losses: list[float],
        checks: list[tuple[float, float]] | None,
    ) -> None:
        self._moments = {name: network.read(name) for name in _MOMENTS[self.solver]}
        # A second moment that overflows freezes its weight without a trace.
        for array in layers[0] + layers[1] + self._moments[_MOMENTS[self.solver][-1]][0]:
            if not _core.all_finite(array, 1):
                raise self._diverged()
        self.coefs_, self.intercepts_ = layers
        self.n_iter_ = len(losses)
        self.loss_curve_.extend(losses)
        self.loss_ = self.loss_curve_[-1] if self.loss_curve_ else np.nan
        self.best_loss_ = self._lowest_loss if checks is None else None
        self.validation_losses_ = None if checks is None else [loss for loss, _ in checks]
        self.validation_scores_ = None if checks is None else [score for _, score in checks]
        self.best_validation_score_ = max(self.validation_scores_ or [], default=None)
