"""Training a multilayer perceptron by epochs of minibatches, until it stops improving."""

from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

import numpy as np
from sklearn.metrics import r2_score

from fastml import _core
from fastml._budget import Budget
from fastml._training import Training
from fastml.neural_network._layers import Layers, are_finite
from fastml.neural_network._network import LOG_LOSSES, Architecture, Loss, Rows, run_pass
from fastml.neural_network._units import Units

MOMENTS = {"sgd": ["first_moments"], "adam": ["first_moments", "second_moments"]}
_AUTO_BATCH_SIZE = 200
_MIN_ADAPTIVE_RATE = 1e-6


class Settings(NamedTuple):
    """The estimator's parameters of these names."""

    solver: str
    alpha: float
    batch_size: int | Literal["auto"]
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

    def diverged(self) -> ValueError:
        return ValueError(
            f"Training diverged: the loss overflowed. learning_rate_init={self.learning_rate_init} "
            "is too large for these data; lower it."
        )


@dataclass
class Optimiser:
    """What SGD and Adam carry from one epoch, and from one call, to the next."""

    seed: int
    moments: dict[str, Layers] = field(default_factory=dict)
    n_steps: int = 0  # of Adam
    slowdown: float = 1.0  # what "adaptive" has divided the rate by
    lowest_loss: float = inf
    flat_epochs: int = 0

    def forget_progress(self) -> None:
        self.lowest_loss, self.flat_epochs = inf, 0

    def step(self, settings: Settings, n_seen: int) -> tuple[str, float, float, float, float]:
        rate = settings.learning_rate_init
        if settings.solver == "adam":
            return "adam", rate, settings.beta_1, settings.beta_2, settings.epsilon
        if settings.learning_rate == "invscaling":
            rate /= (n_seen + 1) ** settings.power_t
        elif settings.learning_rate == "adaptive":
            rate /= self.slowdown
        return "nesterov" if settings.nesterovs_momentum else "sgd", rate, settings.momentum, 0, 0

    def has_stalled(self, settings: Settings, loss: float) -> bool:
        """Takes note of an epoch's loss. 'adaptive' lowers the rate for as long as it can."""
        self.flat_epochs = self.flat_epochs + 1 if loss > self.lowest_loss - settings.tol else 0
        self.lowest_loss = min(self.lowest_loss, loss)
        if self.flat_epochs <= settings.n_iter_no_change:
            return False
        adapts = settings.solver == "sgd" and settings.learning_rate == "adaptive"
        if adapts and settings.learning_rate_init / self.slowdown > _MIN_ADAPTIVE_RATE:
            self.slowdown, self.flat_epochs = self.slowdown * 5, 0
            return False
        return True


class Run(NamedTuple):
    layers: Layers  # the last, or the best on held-out rows
    losses: list[float]  # of each whole epoch
    checks: list[tuple[float, float]]  # each one's loss and score on the held-out rows
    last_loss: float
    n_seen: int
    is_unfinished: bool  # it was still making progress at the last epoch


def run_epochs(
    training: Training,
    settings: Settings,
    optimiser: Optimiser,
    architecture: Architecture,
    units: Units,
    layers: Layers,
    rows: Rows,
    validation: Rows | None,
    is_whole_fit: bool,
    n_seen: int,
) -> Run:
    """Trains from `layers`, which have seen `n_seen` rows, and brings `optimiser` up to date."""
    batch_size = _AUTO_BATCH_SIZE if settings.batch_size == "auto" else settings.batch_size
    batch_size = min(batch_size, len(rows.used))
    network = architecture.network(layers, rows.X, batch_size)
    for name, moments in optimiser.moments.items():
        network.write(name, *moments)

    def user_weights() -> dict:
        return dict(zip(("coefs_", "intercepts_"), units.published(network.read("parameters"))))

    losses, checks, best, is_unfinished = [], [], None, False
    for _ in range(settings.max_iter if is_whole_fit else 1):
        training.begin_epoch()
        loss, n_rows, optimiser.n_steps = run_pass(
            training,
            network,
            rows,
            order=rows.used.copy(),
            step=optimiser.step(settings, n_seen),
            batch_size=batch_size,
            alpha=settings.alpha,
            dropout=settings.dropout,
            shuffle=settings.shuffle,
            n_steps=optimiser.n_steps,
            seed=(optimiser.seed << 32) + n_seen % 2**32,
        )
        n_seen, judged = n_seen + n_rows, loss
        if validation is not None and loss.objective < inf and not training.timed_out:
            judged, score = _validate(training, network, units, validation)
        if judged.objective == inf:
            raise settings.diverged()
        if training.timed_out:
            break
        losses.append(loss.reported)
        training.report(loss=loss.reported)
        if validation is not None:
            checks.append((judged.reported, score))
            if judged.working < optimiser.lowest_loss:
                best = network.read("parameters")
        is_stopped = training.end_epoch(user_weights)
        if optimiser.has_stalled(settings, judged.working) or is_stopped:
            break
        if is_whole_fit and not training.has_time():
            break
    else:
        is_unfinished = is_whole_fit
    layers, names = best or network.read("parameters"), MOMENTS[settings.solver]
    optimiser.moments = {name: network.read(name) for name in names}
    # A second moment that overflows freezes its weight without a trace.
    if not are_finite(layers[0] + layers[1] + optimiser.moments[names[-1]][0]):
        raise settings.diverged()
    if validation is not None:
        # A loss on held-out rows is no yardstick for a later call to partial_fit.
        optimiser.forget_progress()
    return Run(
        layers, losses, checks, losses[-1] if losses else loss.reported, n_seen, is_unfinished
    )


def _validate(
    budget: Budget, network: _core.Network, units: Units, rows: Rows
) -> tuple[Loss, float]:
    """The loss, and the accuracy or R² unless the pass overflowed or was cut short."""
    outputs = np.empty((len(rows.used), network.sizes[-1]), network.dtype)
    loss = run_pass(budget, network, rows, order=rows.used, outputs=outputs)[0]
    if loss.objective == inf or budget.timed_out:
        return loss, np.nan
    targets, weights = rows.take(rows.targets), rows.used_weights()
    if units.loss not in LOG_LOSSES:
        return loss, float(
            r2_score(targets, units.working_predictions(outputs), sample_weight=weights)
        )
    is_right = (
        outputs.argmax(1) == targets if targets.ndim == 1 else ((outputs > 0.5) == targets).all(1)
    )
    return loss, float(np.average(is_right, weights=weights))
