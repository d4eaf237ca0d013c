"""The multilayer perceptron for numbers."""

from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_targets
from fastml.neural_network._mlp import MultilayerPerceptron
from fastml.neural_network._model import OUTPUT_ACTIVATIONS, derived


class MLPRegressor(RegressorMixin, MultilayerPerceptron):
    """A multilayer perceptron for one or several outputs.

    Its attributes are those of `MLPClassifier`, less `classes_`, with R² in place of accuracy.
    Weights and losses are in the units of X and y, which may be any.

    {parameters}
    """

    loss: str
    huber_delta: float

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: Any = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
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
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(MultilayerPerceptron._is_stochastic)
    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Train for one epoch over these rows."""
        with Training(self) as training:
            self._partial_fit(training, X, y, sample_weight)
        return self

    def predict(self, X: Data) -> Array:
        """The outputs: (n_samples,) if there is one, else (n_samples, n_outputs)."""
        return self._predict(X, lambda outputs: outputs[:, 0] if outputs.shape[1] == 1 else outputs)

    def _loss(self) -> tuple[str, float]:
        return self.loss, self.huber_delta

    @derived
    def out_activation_(self) -> str:
        return OUTPUT_ACTIVATIONS.get(self.__dict__.get("_units_loss", self.loss), "identity")

    def _encode(self, n_rows: int, y: Data, weights: Array | None) -> tuple[Array, Array | None]:
        y = check_targets(dense(y), n_rows, multi_output=True)
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError("loss='poisson' needs y >= 0, but y has negative values.")
        return y.reshape(len(y), -1), weights

    def _validation_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        return float(r2_score(targets, outputs, sample_weight=weights))

    def _loss_divisor(self) -> int:
        """As in scikit-learn, the gradient is of the outputs' sum but their mean is reported."""
        return 1 if self.loss == "poisson" else self.n_outputs_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
