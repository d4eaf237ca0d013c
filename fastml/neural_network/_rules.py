"""The parameters of the multilayer perceptrons."""

from collections.abc import Sequence
from math import inf
from typing import Any, Literal, get_args

import numpy as np

from fastml import _core
from fastml._parameters import (
    BOOLEAN,
    CLASS_WEIGHT,
    COMMON,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    Rule,
    integer,
    number,
    one_of,
)
from fastml._typing import Array

LayerSizes = int | Sequence[int] | Array
Activation = Literal["identity", "logistic", "tanh", "relu", "leaky_relu", "gelu"]
Solver = Literal["adam", "sgd", "lbfgs"]
Precision = Literal["auto", "bfloat16"]
BatchSize = int | Literal["auto"]
RateSchedule = Literal["constant", "invscaling", "adaptive"]
RegressionLoss = Literal["squared_error", "poisson", "absolute_error", "huber"]

_COUNT = integer(1)


def _are_layer_sizes(sizes: Any) -> bool:
    is_sequence = isinstance(sizes, (tuple, list, range)) or np.ndim(sizes) == 1
    return all(map(_COUNT.accepts, sizes)) if is_sequence else _COUNT.accepts(sizes)


MLP_RULES = COMMON | {
    "hidden_layer_sizes": Rule("an int >= 1 or a sequence of them", _are_layer_sizes).means(
        "The units in each hidden layer."
    ),
    "activation": one_of(*_core.ACTIVATIONS).means(
        "Of the hidden layers. 'leaky_relu' has slope 0.01 below zero; 'gelu' is the tanh form."
    ),
    "solver": one_of(*get_args(Solver)).means(
        "'lbfgs' works on the full batch, and suits small data sets."
    ),
    "alpha": NON_NEGATIVE.means(
        "The l2 penalty on the weights, which is divided by the batch's total sample weight."
    ),
    "batch_size": (one_of("auto") | _COUNT).means("Rows for each step; 'auto' is 200."),
    "learning_rate": one_of(*get_args(RateSchedule)).means(
        "The schedule of 'sgd'. 'invscaling' divides the rate by ``(t_ + 1) ** power_t``; "
        "'adaptive' divides it by 5 whenever training would otherwise stop."
    ),
    "learning_rate_init": POSITIVE.means("The learning rate, before any schedule."),
    "power_t": NON_NEGATIVE.means("The exponent of 'invscaling'."),
    "max_iter": _COUNT.means("The most epochs, or 'lbfgs' iterations, in a call to `fit`."),
    "shuffle": BOOLEAN.means("Visit the rows in a new order in each epoch."),
    "random_state": RANDOM_STATE.means("Seeds the weights, the order, dropout and the split."),
    "tol": NON_NEGATIVE.means(
        "The fall in the loss that counts as progress; for 'lbfgs', the gradient to stop at. "
        "A regressor measures it on standardised targets."
    ),
    "warm_start": BOOLEAN.means("Make `fit` go on from the current weights and optimiser state."),
    "momentum": number("[]", 0, 1).means("Of 'sgd'."),
    "nesterovs_momentum": BOOLEAN.means("Use Nesterov's form of momentum."),
    "early_stopping": BOOLEAN.means(
        "Measure progress by the loss on held-out rows, and keep the best epoch's weights."
    ),
    "validation_fraction": number("[)", 0, 1).means(
        "The share of rows to hold out, unless `fit` is given `X_val`."
    ),
    "beta_1": number("[)", 0, 1).means("The decay of Adam's first moment."),
    "beta_2": number("[)", 0, 1).means("The decay of Adam's second moment."),
    "epsilon": POSITIVE.means("Added to the denominator of Adam's step."),
    "n_iter_no_change": (_COUNT | Rule("inf", lambda v: v == inf)).means(
        "Training stops after more than this many epochs in a row without progress."
    ),
    "max_fun": _COUNT.means("The most evaluations of the loss by 'lbfgs'."),
    "dropout": number("[)", 0, 1).means(
        "The share of hidden units left out for each training row."
    ),
    "precision": one_of(*get_args(Precision)).means(
        "Of the products in training. 'auto' is the type of X. 'bfloat16' is up to twice as fast "
        "on wide layers, with weights and sums in float32; it needs dense X and 'sgd' or 'adam'."
    ),
    "class_weight": CLASS_WEIGHT,
    "loss": one_of(*get_args(RegressionLoss)).means(
        "'poisson' predicts through an exponential, and needs targets >= 0."
    ),
    "huber_delta": POSITIVE.means("The error at which 'huber' turns from squared to absolute."),
}
