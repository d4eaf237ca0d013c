"""Each family's outputs as a graph: a column for each class, label or target."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import numpy as np
from scipy import sparse

from fastml._models.attributes import kernel_of
from fastml._solvers.kernels import FUNCTIONS
from fastml._statistics import column_medians, dense, sample_rows, shifted
from fastml.onnx import _pairs, _rows
from fastml.onnx._graph import Graph


def _gelu(g: Graph, z: str) -> str:
    inner = g("Mul", z, g("Add", g("Mul", g("Mul", z, z), 0.044715), 1))
    return g("Mul", z, g("Sigmoid", g("Mul", inner, 2 * sqrt(2 / pi))))


_ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
    "identity": lambda g, z: z,
    "relu": lambda g, z: g("Max", z, 0),
    "leaky_relu": lambda g, z: g("Max", z, g("Mul", z, 0.01)),
    "logistic": lambda g, z: g("Sigmoid", z),
    "tanh": lambda g, z: g("Tanh", z),
    "gelu": _gelu,
    "softmax": lambda g, z: g("Softmax", z, axis=1),
    "exp": lambda g, z: g("Exp", z),
}


def _both_signs(g: Graph, scores: str) -> str:
    return g("MatMul", scores, [[-1, 1]])


def _weighted_sums(g: Graph, X: str, model: Any) -> str:
    coef = model.coef_ if sparse.issparse(model.coef_) else np.asarray(model.coef_)
    return g("Add", _rows.products(g, X, coef.reshape(-1, coef.shape[-1])), model.intercept_)


def linear(g: Graph, X: str, model: Any) -> str:
    scores = _weighted_sums(g, X, model)
    return _both_signs(g, scores) if len(getattr(model, "classes_", ())) == 2 else scores


def linear_probabilities(g: Graph, scores: str, model: Any) -> str:
    """Of two classes, the first has the second's score and log-odds negated."""
    if model.loss == "modified_huber":  # the least share gives equal ones where all would be 0
        shares = g("Max", g("Add", g("Min", scores, 1), 1), 1e-300)
        return g("Div", shares, g.sum(shares, 1, keepdims=True))
    if model.loss == "log_loss":
        odds_against = g("Neg", scores)
    else:
        offsets = model.probB_ * ([-1, 1] if len(model.classes_) == 2 else 1)
        odds_against = g("Add", g("Mul", scores, model.probA_), offsets)
    # -log(1 + exp(z)), in a form that cannot overflow.
    excess = g("Log", g("Add", g("Exp", g("Neg", g("Abs", odds_against))), 1))
    return g("Softmax", g("Neg", g("Add", g("Max", odds_against, 0), excess)), axis=1)


def network(g: Graph, X: str, model: Any) -> str:
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, biases, activation in zip(model.coefs_, model.intercepts_, activations):
        X = _ACTIVATIONS[activation](g, g.affine(X, weights, biases))
    if len(model.intercepts_[-1]) > 1 or not hasattr(model, "classes_"):
        return X
    # One unit serves two classes, or a single one.
    return g.columns(g.affine(X, [[-1, 1]], [1, 0]), 0, len(model.classes_))


def _kernel_values(g: Graph, X: str, model: Any) -> str:
    form, vectors = kernel_of(model.__dict__), model.support_vectors_
    if form.metric == "squared":
        # Expanding the square cancels badly far from the origin.
        shift = column_medians(sample_rows(vectors))
        X = g("Sub", X, sparse.csr_array(shift[None]) if sparse.issparse(vectors) else shift)
        distances = _rows.squared_distances(g, X, shifted(vectors, shift))
        argument = g("Mul", distances, -(form.scale**2))
    elif form.metric == "l1":
        argument = g("Mul", _rows.l1_distances(g, X, vectors), -form.scale)
    else:
        argument = g("Add", g("Mul", _rows.products(g, X, vectors), form.scale**2), form.coef0)
    return FUNCTIONS[form.function].node(g, argument, form.degree)


def machine_values(g: Graph, X: str, model: Any) -> str:
    """A column for each pair of classes, signed as `dual_coef_` is."""
    kernel = model._fitted_kernel[0]
    if kernel == "precomputed":
        raise NotImplementedError(
            f"ONNX cannot express the precomputed or callable kernel of {type(model).__name__}."
        )
    if kernel == "linear":
        return _weighted_sums(g, X, model)
    coef = dense(model.dual_coef_)
    if coef.size == 0:
        sums = g("Mul", g.columns(X, 0, 1), 0)
    elif len(coef) == 1:
        sums = g("MatMul", _kernel_values(g, X, model), coef.T)
    else:
        sums = _pairs.pair_sums(g, _kernel_values(g, X, model), coef, model.n_support_)
    return g("Add", sums, model.intercept_)


def machine_scores(g: Graph, values: str, model: Any) -> str:
    k = len(model.n_support_)
    return values if k == 1 else _both_signs(g, values) if k == 2 else _pairs.votes(g, values, k)


def machine_probabilities(g: Graph, values: str, model: Any) -> str:
    k = len(model.classes_)
    values = g("Neg", values) if k == 2 else values
    return _pairs.probabilities(g, values, k, model.probA_, model.probB_)
