"""A call that trains a multilayer perceptron: its rows, its start and its choice of solver."""

from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks

from fastml._statistics import validation_split
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_samples, check_weights, seed_from
from fastml.neural_network._data import Rows
from fastml.neural_network._epochs import MOMENTS, EpochLearner
from fastml.neural_network._lbfgs import minimise
from fastml.neural_network._rules import MLP_RULES


class MultilayerPerceptron(EpochLearner):
    _rules = MLP_RULES

    random_state: Any
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    max_fun: int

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
        if list(self._moments) != MOMENTS.get(self.solver) or first_call:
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
        with Training(self, (X, y, sample_weight), max_epochs) as training:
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
