"""Training a multilayer perceptron by epochs of minibatches, until it stops improving."""

from math import inf, isnan, nan
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Array
from fastml.neural_network._data import Layers, Rows
from fastml.neural_network._scaling import ScaledNetwork

MOMENTS = {"sgd": ["first_moments"], "adam": ["first_moments", "second_moments"]}
_AUTO_BATCH_SIZE = 200
_MIN_ADAPTIVE_RATE = 1e-6


class Loss(NamedTuple):
    objective: float  # whose gradient is followed; infinite if it overflowed
    working: float  # which progress is judged by
    reported: float  # in the user's units


class EpochLearner(ScaledNetwork):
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
    best_loss_: float | None
    validation_losses_: list[float] | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None
    _seed: int
    _moments: dict[str, Layers]
    _n_steps: int  # of Adam
    _slowdown: float  # what "adaptive" has divided the rate by
    _lowest_loss: float
    _flat_epochs: int

    def _validation_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _loss_divisor(self) -> int:
        return 1

    def _pass(
        self, training: Training, network: _core.Network, rows: Rows, **options: Any
    ) -> tuple[Loss, int, int]:
        """The mean loss, the rows done and Adam's steps. max_time may cut the pass short."""
        factors = self._units().loss_factors(self._loss()[1])
        parts = np.zeros(len(factors)) if len(factors) > 1 else None
        epoch = rows.epoch(network, training.n_threads, output_losses=parts, **options)
        training.run(epoch)
        status, data_loss, penalty, n_rows, n_steps = epoch.result()
        if status == "diverged" or not penalty < inf:
            return Loss(inf, inf, inf), n_rows, n_steps
        user_loss = sum(map(mul, factors, [data_loss] if parts is None else parts.tolist()))
        divisor = self._loss_divisor()
        working = data_loss / divisor + penalty
        reported = user_loss / divisor + penalty * (sum(factors) / len(factors))
        count = n_rows or nan
        return (
            Loss((data_loss + penalty) / count, working / count, reported / count),
            n_rows,
            n_steps,
        )

    def _rate(self) -> float:
        if self.solver == "sgd" and self.learning_rate == "invscaling":
            return self.learning_rate_init / (self.t_ + 1) ** self.power_t
        return self.learning_rate_init / (self._slowdown if self._adapts() else 1)

    def _adapts(self) -> bool:
        return self.solver == "sgd" and self.learning_rate == "adaptive"

    def _diverged(self) -> ValueError:
        return ValueError(
            f"Training diverged: the loss overflowed. learning_rate_init={self.learning_rate_init} "
            "is too large for these data; lower it."
        )

    def _train_epoch(
        self, training: Training, network: _core.Network, rows: Rows, batch_size: int
    ) -> Loss:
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
        loss, n_rows, self._n_steps = self._pass(
            training,
            network,
            rows,
            order=rows.used.copy(),
            step=step,
            batch_size=batch_size,
            alpha=self.alpha,
            dropout=self.dropout,
            shuffle=self.shuffle,
            n_steps=self._n_steps,
            seed=(self._seed << 32) + self.t_ % 2**32,
        )
        if loss.objective == inf:
            raise self._diverged()
        self.t_ += n_rows
        return loss

    def _validate(
        self, training: Training, network: _core.Network, rows: Rows
    ) -> tuple[Loss, float] | None:
        """The loss and the score, or None if max_time cut them short."""
        outputs = np.empty((len(rows.used), self.n_outputs_), network.dtype)
        loss = self._pass(training, network, rows, order=rows.used, outputs=outputs)[0]
        if loss.objective == inf:
            raise self._diverged()
        if training.timed_out:
            return None
        weights = None if rows.weights is None else rows.take(rows.weights)
        predictions = self._units().working_predictions(outputs)
        return loss, self._validation_score(predictions, rows.take(rows.targets), weights)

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
        self,
        training: Training,
        layers: Layers,
        rows: Rows,
        validation: Rows | None,
        whole_fit: bool,
    ) -> None:
        batch_size = min(
            _AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size, len(rows.used)
        )
        network = self._network(
            layers, rows.X, rows.X.dtype, batch_size, *self._loss(), learns=True
        )
        for name, moments in self._moments.items():
            network.write(name, *moments)
        losses: list[float] = []
        checks: list[tuple[float, float]] = []
        best = None
        for _ in range(self.max_iter if whole_fit else 1):
            training.begin_epoch()
            judged = loss = self._train_epoch(training, network, rows, batch_size)
            check = None
            if validation is not None and not training.timed_out:
                check = self._validate(training, network, validation)
            if training.timed_out:
                break
            losses.append(loss.reported)
            training.report(loss=loss.reported)
            if check is not None:
                judged = check[0]
                checks.append((judged.reported, check[1]))
                if judged.working < self._lowest_loss:
                    best = network.read("parameters")
            is_stopped = training.end_epoch(
                lambda: dict(
                    zip(("coefs_", "intercepts_"), self._user_layers(network.read("parameters")))
                )
            )
            if (
                self._has_stalled(judged.working)
                or is_stopped
                or not whole_fit
                or not training.has_time()
            ):
                break
        else:
            training.complain(
                f"was still making progress at max_iter={self.max_iter} epochs. Raise max_iter."
            )
        self._keep_weights(network, best or network.read("parameters"))
        self._record(losses, None if validation is None else checks)
        self.loss_ = losses[-1] if losses else loss.reported
        if validation is not None:
            # A loss on held-out rows is no yardstick for a later call to partial_fit.
            self._reset_progress()

    def _reset_progress(self) -> None:
        self._lowest_loss, self._flat_epochs = inf, 0

    def _keep_weights(self, network: _core.Network, layers: Layers) -> None:
        self._moments = {name: network.read(name) for name in MOMENTS[self.solver]}
        # A second moment that overflows freezes its weight without a trace.
        for array in layers[0] + layers[1] + self._moments[MOMENTS[self.solver][-1]][0]:
            if not _core.all_finite(array, 1):
                raise self._diverged()
        self._publish_layers(layers)

    def _record(self, losses: list[float], checks: list[tuple[float, float]] | None) -> None:
        """Adds epochs to the histories. Those not validated have NaN, to keep them in step."""
        if checks is not None or self.validation_scores_ is not None:
            gap, added = [nan] * len(self.loss_curve_), checks or [(nan, nan)] * len(losses)
            self.validation_losses_ = (self.validation_losses_ or gap) + [c[0] for c in added]
            self.validation_scores_ = (self.validation_scores_ or gap) + [c[1] for c in added]
            scores = [score for score in self.validation_scores_ if not isnan(score)]
            self.best_validation_score_ = max(scores, default=None)
        earlier = self.loss_curve_ if self.best_loss_ is None else [self.best_loss_]
        self.best_loss_ = min(earlier + losses, default=None) if checks is None else None
        self.n_iter_ = len(losses)
        self.loss_curve_.extend(losses)
