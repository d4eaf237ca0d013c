"""The multilayer perceptron for classes and for sets of labels."""

import warnings
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastml._classifier import Classifier
from fastml._labels import classes_for_partial_fit, number_labels, refuse_balanced, weigh_by_class
from fastml._linear import best_classes
from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, ClassWeight, Data, Seed
from fastml._validation import check_targets
from fastml.neural_network._model import NetworkModel, derived, is_stochastic
from fastml.neural_network._rules import (
    Activation,
    BatchSize,
    LayerSizes,
    Precision,
    RateSchedule,
    Solver,
)


def _has_label_columns(y: Data) -> bool:
    shape = y.shape if sparse.issparse(y) or type(y) is np.ndarray else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


class MLPClassifier(Classifier, NetworkModel):
    """A multilayer perceptron trained on the log loss. y may be a 0/1 matrix of several labels.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coefs_, intercepts_ : list of ndarray
        Each layer's weights (fan_in, fan_out) and biases, in the floating type of X if that
        can hold them.
    loss_, best_loss_ : float
        The last and the lowest epoch's training loss. `best_loss_` is None with `early_stopping`.
    loss_curve_ : list of float
        The training loss of every epoch so far.
    validation_losses_, validation_scores_, best_validation_score_
        With `early_stopping`: each epoch's loss and accuracy on the held-out rows, and the best
        accuracy. NaN for an epoch that was trained without it, and None if all were.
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
    >>> from fastml import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> MLPClassifier(solver="lbfgs", random_state=0).fit(X, y).predict(X)
    array([0, 1, 1, 0])
    """

    class_weight: ClassWeight
    classes_: Array

    def __init__(
        self,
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
        class_weight: ClassWeight = None,
        precision: Precision = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(is_stochastic)
    def partial_fit(
        self, X: Data, y: Data, sample_weight: Data = None, classes: Data = None
    ) -> Self:
        """Train for one epoch over X (n_samples, n_features) and y (n_samples[, n_labels]).

        The first call must list all the `classes`.
        """
        with Training(self) as training:
            refuse_balanced(self.class_weight)
            self.classes_ = classes_for_partial_fit(self.__dict__.get("classes_"), classes)
            self._partial_fit(training, X, y, sample_weight)
        return self

    def predict(self, X: Data) -> Array:
        """The likeliest classes (n_samples,), or a 0/1 matrix (n_samples, n_labels)."""
        return self._predict(X, self._labels_of)

    def predict_proba(self, X: Data) -> Array:
        """The probability (n_samples, n_classes) of each class or label."""
        return self._predict(
            X, lambda p, _: np.concatenate([1 - p, p], axis=1) if p.shape[1] == 1 else p
        )

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @derived
    def _is_multilabel(self) -> bool:
        return self.__dict__.get("out_activation_") == "logistic" and self.n_outputs_ > 1

    @derived
    def out_activation_(self) -> str:
        return "logistic" if self._is_multilabel or len(self.intercepts_[-1]) == 1 else "softmax"

    def _check_outputs(self) -> None:
        state = self.__dict__
        if "intercepts_" not in state:
            super()._check_outputs()
        n_outputs = len(state["intercepts_"][-1])
        n_classes = len(state["classes_"]) if "classes_" in state else n_outputs
        if n_classes != n_outputs and (n_classes, n_outputs) != (2, 1):
            raise ValueError(
                f"The last layer has {n_outputs} units, but classes_ has {n_classes} classes."
            )

    def _labels_of(self, outputs: Array, n_threads: int) -> Array:
        if self._is_multilabel:
            return (outputs > 0.5).astype(int)
        if "classes_" not in self.__dict__:
            raise NotFittedError("This MLPClassifier has weights but no classes_.")
        classes = np.asarray(self.classes_)
        if len(classes) == 1:  # it has a logistic unit too, as in scikit-learn
            return classes.repeat(len(outputs))
        return best_classes(outputs, classes, 0.5, n_threads)

    def _forget(self) -> None:
        super()._forget()
        self.__dict__.pop("_is_multilabel", None)

    def _loss(self) -> tuple[str, float]:
        return "logistic" if self._is_multilabel or self.n_outputs_ == 1 else "softmax", 0.0

    def _encode(self, n_rows: int, y: Data, weights: Array | None) -> tuple[Array, Array | None]:
        state = self.__dict__
        is_new = "_is_multilabel" not in state
        if is_new:
            state["_is_multilabel"] = _has_label_columns(y)
        if self._is_multilabel:
            return self._encode_label_columns(n_rows, y), weights
        self.classes_, labels = number_labels(y, n_rows, state.get("classes_"))
        if is_new and len(self.classes_) == 1:
            warnings.warn(
                f"y has only one class, {self.classes_.tolist()}, which will always be predicted.",
                UserWarning,
                stacklevel=2,
            )
        weights = weigh_by_class(self.class_weight, self.classes_, labels, weights)
        has_one_unit = len(self.classes_) <= 2 and getattr(self, "n_outputs_", 1) == 1
        return labels[:, None] if has_one_unit else labels, weights

    def _encode_label_columns(self, n_rows: int, y: Data) -> Array:
        if self.class_weight is not None:
            raise ValueError(
                "class_weight needs one label for each row; use sample_weight instead."
            )
        targets = check_targets(dense(y), n_rows, multi_output=True, dtype=np.float32)
        if targets.ndim != 2 or not ((targets == 0) | (targets == 1)).all():
            raise ValueError("Several labels for each row must be given as a matrix of 0 and 1.")
        self.classes_ = np.arange(targets.shape[1])
        return targets

    def _count_outputs(self, targets: Array) -> int:
        return len(self.classes_) if targets.ndim == 1 else targets.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
