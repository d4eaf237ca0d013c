"""A multilayer perceptron's forward pass and loss, in plain NumPy."""

import numpy as np
from scipy.special import expit, log_softmax, xlogy

ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "logistic": expit,
    "tanh": np.tanh,
    "gelu": lambda z: z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
}
LOSSES = {
    "softmax": lambda z, t: -log_softmax(z, axis=1)[np.arange(len(t)), t],
    "logistic": lambda z, t: (np.logaddexp(0, z) - t * z).sum(1),
    "poisson": lambda z, t: (xlogy(t, t) - t * z - t + np.exp(z)).sum(1),
    "squared_error": lambda z, t: ((z - t) ** 2 / 2).sum(1),
    "absolute_error": lambda z, t: np.abs(z - t).sum(1),
    "huber": lambda z, t: np.where(abs(z - t) < 0.5, (z - t) ** 2 / 2, (abs(z - t) - 0.25) / 2).sum(
        1
    ),
}


def raw_scores(weights, biases, X, activation):
    for layer_weights, layer_biases in zip(weights[:-1], biases[:-1]):
        X = ACTIVATIONS[activation](X @ layer_weights + layer_biases)
    return X @ weights[-1] + biases[-1]


def batch_loss(weights, biases, X, targets, row_weights, activation, loss, alpha):
    losses = LOSSES[loss](raw_scores(weights, biases, X, activation), targets)
    return (
        row_weights @ losses + alpha / 2 * sum((w**2).sum() for w in weights)
    ) / row_weights.sum()


def relu_squared_error_gradient(weights, biases, X, y, alpha):
    """By backpropagation, in the order of `weights + biases`."""
    inputs = [X]
    for w, b in zip(weights[:-1], biases[:-1]):
        inputs.append(np.maximum(inputs[-1] @ w + b, 0))
    delta = (inputs[-1] @ weights[-1] + biases[-1] - y) / len(X)
    of_weights, of_biases = [], []
    for w, layer_inputs in zip(weights[::-1], inputs[::-1]):
        of_weights.insert(0, layer_inputs.T @ delta + alpha / len(X) * w)
        of_biases.insert(0, delta.sum(0))
        delta = delta @ w.T * (layer_inputs > 0)
    return of_weights + of_biases
