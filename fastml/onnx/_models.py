"""Each family's outputs as a graph: a column for each class, label or target."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import numpy as np

from fastml._statistics import column_medians, dense, sample_rows
from fastml.onnx._graph import Graph
from fastml.svm._kernels import FUNCTIONS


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


def linear(g: Graph, X: str, model: Any) -> str:
    coef, intercepts = model._weights()
    scores = g.affine(X, coef.T, intercepts)
    return g("MatMul", scores, [[-1, 1]]) if len(getattr(model, "classes_", ())) == 2 else scores


def network(g: Graph, X: str, model: Any) -> str:
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, biases, activation in zip(model.coefs_, model.intercepts_, activations):
        X = _ACTIVATIONS[activation](g, g.affine(X, weights, biases))
    return (
        g.affine(X, [[-1, 1]], [1, 0])
        if model.n_outputs_ == 1 and hasattr(model, "classes_")
        else X
    )


def _kernel_values(g: Graph, X: str, model: Any) -> str:
    form, vectors = model._form(), dense(model.support_vectors_)
    shift = column_medians(sample_rows(vectors)) if form.is_distance else 0
    X, vectors = g("Mul", g("Sub", X, shift), form.scale), (vectors - shift) * form.scale
    if form.metric == "l1":
        differences = g("Abs", g("Sub", g.reshape(X, 0, 1, vectors.shape[1]), vectors))
        argument = g.reshape(
            g("MatMul", differences, -np.ones((vectors.shape[1], 1))), 0, len(vectors)
        )
    elif form.metric == "squared":
        norms = g("MatMul", g("Mul", X, X), np.ones((vectors.shape[1], 1)))
        argument = g("Sub", g.affine(X, 2 * vectors.T, -np.square(vectors).sum(1)), norms)
    else:
        argument = g.affine(X, vectors.T, form.coef0)
    return FUNCTIONS[form.function].node(g, argument, form.degree)


def kernel_machine(g: Graph, X: str, model: Any) -> str:
    if model._fitted_kernel[0] == "precomputed":
        raise NotImplementedError(
            f"ONNX cannot express the precomputed or callable kernel of {type(model).__name__}."
        )
    n_classes, coef = len(model.n_support_), dense(model.dual_coef_)
    first, second = np.triu_indices(n_classes, 1)
    if n_classes > 2:
        owners = np.repeat(np.arange(n_classes), model.n_support_)
        coef = coef[second - 1] * (owners == first[:, None]) + coef[first] * (
            owners == second[:, None]
        )
    if model._linear_coef is not None:
        values = g.affine(X, dense(model._linear_coef).T, model.intercept_)
    elif coef.size == 0:
        values = g.affine(X, np.zeros((model.n_features_in_, len(coef))), model.intercept_)
    else:
        values = g.affine(_kernel_values(g, X, model), coef.T, model.intercept_)
    if n_classes <= 2:
        return g("MatMul", values, [[-1, 1]]) if n_classes == 2 else values
    favours = np.eye(n_classes)[first] - np.eye(n_classes)[second]
    votes = g.affine(
        g.cast(g("Less", values, 0), np.float64), -favours, np.bincount(first, minlength=n_classes)
    )
    support = g("MatMul", values, favours)
    return g("Add", votes, g("Div", support, g("Mul", g("Add", g("Abs", support), 1), 3)))
