"""The multilayer perceptron for numbers."""

from typing import Self

from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, Data, Seed
from fastml._validation import check_targets
from fastml.neural_network._model import NetworkModel, derived, is_stochastic
from fastml.neural_network._network import OUTPUT_ACTIVATIONS
from fastml.neural_network._rules import (
    Activation,
    BatchSize,
    LayerSizes,
    Precision,
    RateSchedule,
    RegressionLoss,
    Solver,
)


class MLPRegressor(RegressorMixin, NetworkModel):
    """A multilayer perceptron for one or several outputs.

    Weights and losses are in the units of X and y, which may be any.

    {parameters}

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        Each layer's weights (fan_in, fan_out) and biases, in the floating type of X if that
        can hold them.
    loss_, best_loss_ : float
        The last and the lowest epoch's training loss. `best_loss_` is None with `early_stopping`.
    loss_curve_ : list of float
        The training loss of every epoch so far.
    validation_losses_, validation_scores_, best_validation_score_
        With `early_stopping`: each epoch's loss and R² on the held-out rows, and the best
        R². NaN for an epoch that was trained without it, and None if all were.
    n_iter_ : int
        Epochs in the last call.
    t_ : int
        Rows seen so far.
    n_layers_, n_outputs_ : int
    out_activation_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        If X had string column names.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import MLPRegressor
    >>> X = np.linspace(-3, 3, 100)[:, None]
    >>> model = MLPRegressor(solver="lbfgs", tol=1e-3, random_state=0).fit(X, X[:, 0] ** 2)
    >>> model.predict([[-2], [1]]).round()
    array([4., 1.])
    """

    loss: RegressionLoss
    huber_delta: float

    def __init__(
        self,
        loss: RegressionLoss = "squared_error",
        hidden_layer_sizes: LayerSizes = (100,),
        activation: Activation = "relu",
        *,
        solver: Solver = "adam",
        alpha: float = 0.0001,
        batch_size: BatchSize = "auto",
        learning_rate: RateSchedule = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Seed = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        huber_delta: float = 1.0,
        precision: Precision = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(is_stochastic)
    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Train for one epoch over X (n_samples, n_features) and y (n_samples[, n_outputs])."""
        with Training(self) as training:
            self._partial_fit(training, X, y, sample_weight)
        return self

    def predict(self, X: Data) -> Array:
        """The outputs: (n_samples,) if there is one, else (n_samples, n_outputs)."""
        return self._predict(X, lambda y, _: y[:, 0] if y.shape[1] == 1 else y)

    def _loss(self) -> tuple[str, float]:
        return self.loss, self.huber_delta

    @derived
    def out_activation_(self) -> str:
        loss = self._scaling.units_loss if "_scaling" in vars(self) else self.loss
        return OUTPUT_ACTIVATIONS.get(loss, "identity")

    def _encode(self, n_rows: int, y: Data, weights: Array | None) -> tuple[Array, Array | None]:
        y = check_targets(dense(y), n_rows, multi_output=True)
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError("loss='poisson' needs y >= 0, but y has negative values.")
        return y.reshape(len(y), -1), weights

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
