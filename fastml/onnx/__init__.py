"""Importing this module lets skl2onnx export fastml's estimators. Needs the `onnx` extra."""

from typing import Any

import numpy as np
from skl2onnx import update_registered_converter
from skl2onnx._parse import _parse_sklearn
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn.base import ClassifierMixin

import fastml
from fastml._base import Estimator
from fastml._linear import LinearModel
from fastml.neural_network._model import NetworkModel
from fastml.onnx import _models
from fastml.onnx._graph import Graph
from fastml.svm._search import Search

_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "raw_scores": [False, True],
    "nocl": [False],
    "output_class_labels": [False, True],
}


def _is_multilabel(model: Any) -> bool:
    return getattr(model, "_is_multilabel", False)


def _has_text_labels(model: Any) -> bool:
    return model.classes_.dtype.kind in "UO"


def _declare_shapes(operator: Any) -> None:
    model, n_rows = operator.raw_operator, operator.inputs[0].get_first_dimension()
    real = (
        DoubleTensorType
        if isinstance(operator.inputs[0].type, DoubleTensorType)
        else FloatTensorType
    )
    if isinstance(model, ClassifierMixin):
        label = StringTensorType if _has_text_labels(model) else Int64TensorType
        n_classes = len(model.classes_)
        types = [
            label([n_rows, n_classes] if _is_multilabel(model) else [n_rows]),
            real([n_rows, n_classes]),
        ]
    elif isinstance(model, fastml.OneClassSVM):
        types = [Int64TensorType([n_rows, 1]), real([n_rows, 1])]
    else:
        types = [
            real(
                [
                    n_rows,
                    model.n_outputs_
                    if isinstance(model, NetworkModel)
                    else np.size(model.intercept_),
                ]
            )
        ]
    for output, kind in zip(operator.outputs, types):
        output.type = kind


def _write_labels(g: Graph, model: Any, scores: str, output: str) -> None:
    if isinstance(model, fastml.OneClassSVM):
        g(
            "Where",
            g("Less", scores, 0),
            g.constant(-1, np.int64),
            g.constant(1, np.int64),
            output=output,
        )
    elif _is_multilabel(model):
        g.cast(g("Greater", scores, 0.5), np.int64, output)
    else:
        classes = g.constant(model.classes_, object if _has_text_labels(model) else np.int64)
        g("Gather", classes, g("ArgMax", scores, axis=1, keepdims=0), output=output)


def _convert(scope: Any, operator: Any, container: Any) -> None:
    model, g = operator.raw_operator, Graph(scope, container)
    if isinstance(model, ClassifierMixin):
        wants_raw = container.get_options(model, {"raw_scores": False})["raw_scores"]
        if wants_raw and isinstance(model, NetworkModel):
            raise NotImplementedError(
                "An MLPClassifier has probabilities only, so raw_scores must be False."
            )
        if len(getattr(model, "probA_", ())) and not wants_raw:
            raise NotImplementedError(
                "ONNX cannot express the probabilities of probability=True, which solve a linear "
                "system for each row. Pass options={'raw_scores': True} for the labels and scores."
            )
    family = (
        _models.linear
        if isinstance(model, LinearModel)
        else _models.network
        if isinstance(model, NetworkModel)
        else _models.kernel_machine
    )
    scores = family(g, g.cast(operator.inputs[0].full_name, np.float64), model)
    last = operator.outputs[-1]
    g.cast(
        scores,
        np.float64 if isinstance(last.type, DoubleTensorType) else np.float32,
        last.full_name,
    )
    if len(operator.outputs) == 2:
        _write_labels(g, model, scores, operator.outputs[0].full_name)


def _parse_one_class(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    operator = scope.declare_local_operator("FastmlOneClassSVM", model)
    operator.inputs = inputs
    operator.outputs.append(scope.declare_local_variable("label", Int64TensorType()))
    operator.outputs.append(scope.declare_local_variable("scores", FloatTensorType()))
    return operator.outputs


def _parse_search(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """A search is its best estimator, with the search's options."""
    best = model.best_estimator_
    if options := scope.get_options(model, fail=False):
        scope.add_options(id(best[-1] if hasattr(best, "steps") else best), options)
    return _parse_sklearn(scope, best, inputs, custom_parsers=custom_parsers)


def _register(kind: type) -> None:
    parser = (
        _parse_search
        if issubclass(kind, Search)
        else _parse_one_class
        if kind is fastml.OneClassSVM
        else None
    )
    options = _CLASSIFIER_OPTIONS if issubclass(kind, ClassifierMixin) else None
    update_registered_converter(
        kind, f"Fastml{kind.__name__}", _declare_shapes, _convert, parser=parser, options=options
    )


for _kind in vars(fastml).values():
    if isinstance(_kind, type) and issubclass(_kind, Estimator):
        _register(_kind)
