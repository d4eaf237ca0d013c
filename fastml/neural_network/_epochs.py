"""Training a multilayer perceptron by epochs of minibatches, until it stops improving."""

from typing import Any

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Array
from fastml.neural_network._data import Layers, Rows
from fastml.neural_network._model import NetworkModel

MOMENTS = {"sgd": ["first_moments"], "adam": ["first_moments", "second_moments"]}
_AUTO_BATCH_SIZE = 200
_MIN_ADAPTIVE_RATE = 1e-6


class EpochLearner(NetworkModel):
    solver: str
    alpha: float
    batch_size: Any
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    tol: float
    momentum: float
    nesterovs_momentum: bool
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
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

    def _validation_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _reported(self, data_loss: float) -> float:
        return data_loss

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
        epoch = rows.epoch(
            network,
            training.n_threads,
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
        epoch = rows.epoch(network, training.n_threads, order=rows.used, outputs=outputs)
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
        self._moments = {name: network.read(name) for name in MOMENTS[self.solver]}
        # A second moment that overflows freezes its weight without a trace.
        for array in layers[0] + layers[1] + self._moments[MOMENTS[self.solver][-1]][0]:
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
