"""Importing this module lets skl2onnx export fastml's estimators. Needs the `onnx` extra."""

from copy import copy
from typing import Any

import numpy as np
from skl2onnx import get_model_alias, update_registered_converter
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn.base import ClassifierMixin
from sklearn.pipeline import Pipeline

import fastml
from fastml._base import Estimator
from fastml._final_model import final_model
from fastml._linear import LinearModel
from fastml.neural_network._model import NetworkModel
from fastml.onnx import _models
from fastml.onnx._graph import Graph
from fastml.onnx._members import Needs, needs_of_ensemble
from fastml.svm._local import LocalMachine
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
    return isinstance(model.classes_[0], str)


def _count_columns(model: Any, needs: Needs) -> int:
    if not isinstance(model, ClassifierMixin):
        is_network = isinstance(model, NetworkModel)
        return np.size(model.intercepts_[-1] if is_network else model.intercept_)
    if _gives_pairs(model, needs):
        return len(model.intercept_)
    return 1 if needs.one_column and len(model.classes_) == 2 else len(model.classes_)


def _gives_pairs(model: Any, needs: Needs) -> bool:
    is_ovo = getattr(model, "decision_function_shape", None) == "ovo"
    return needs.scores and needs.own_shape and is_ovo and len(model.classes_) > 2


def _declare_shapes(operator: Any) -> None:
    model, n_rows = final_model(operator.raw_operator), operator.inputs[0].get_first_dimension()
    is_double = isinstance(operator.inputs[0].type, DoubleTensorType)
    n_columns = _count_columns(model, needs_of_ensemble(operator.scope_inst, model))
    real = DoubleTensorType if is_double else FloatTensorType
    operator.outputs[-1].type = real([n_rows, n_columns])
    if isinstance(model, ClassifierMixin):
        label = StringTensorType if _has_text_labels(model) else Int64TensorType
        operator.outputs[0].type = label([n_rows, n_columns] if _is_multilabel(model) else [n_rows])
    elif isinstance(model, fastml.OneClassSVM):
        operator.outputs[0].type = Int64TensorType([n_rows, 1])


def _write_labels(g: Graph, model: Any, scores: str, output: str) -> None:
    if isinstance(model, fastml.OneClassSVM):
        g("Where", g("Less", scores, 0), g.integers(-1), g.integers(1), output=output)
    elif _is_multilabel(model):
        g.cast(g("Greater", scores, 0.5), np.int64, output)
    else:
        classes = g.constant(model.classes_, object if _has_text_labels(model) else np.int64)
        g("Gather", classes, g("ArgMax", scores, axis=1, keepdims=0), output=output)


def _write_columns(g: Graph, columns: str, output: Any) -> None:
    is_double = isinstance(output.type, DoubleTensorType)
    g.cast(columns, np.float64 if is_double else np.float32, output.full_name)


def _scores_and_columns(g: Graph, X: str, model: Any, needs: Needs) -> tuple[str, str]:
    """What decides the label, and what is put out beside it."""
    if isinstance(model, NetworkModel):
        outputs = _models.network(g, X, model)
        return outputs, outputs
    if isinstance(model, LinearModel):
        scores = _models.linear(g, X, model)
        if hasattr(model, "predict_proba") and not needs.scores:
            return scores, _models.linear_probabilities(g, scores, model)
    else:
        values = _models.machine_values(g, X, model)
        scores = _models.machine_scores(g, values, model)
        if len(getattr(model, "probA_", ())) and not needs.scores:
            return scores, _models.machine_probabilities(g, values, model)
        if _gives_pairs(model, needs):
            return scores, values
    return scores, g("Sigmoid", scores) if needs.centred_on_half else scores


def _convert(scope: Any, operator: Any, container: Any) -> None:
    model, g = operator.raw_operator, Graph(scope, container)
    needs = needs_of_ensemble(scope, model)
    # A search's options reach its machine through the scope alone.
    options = container.get_options(model) | (scope.get_options(model, fail=False) or {})
    if options.get("raw_scores"):
        needs = needs._replace(scores=True)
    X = g.cast(operator.inputs[0].full_name, np.float64)
    scores, columns = _scores_and_columns(g, X, model, needs)
    if needs.one_column and len(getattr(model, "classes_", ())) == 2:
        columns = g.take(columns, [-1])
    _write_columns(g, columns, operator.outputs[-1])
    if len(operator.outputs) == 2:
        _write_labels(g, model, scores, operator.outputs[0].full_name)


def _convert_search(scope: Any, operator: Any, container: Any) -> None:
    """A search is its best estimator, with the search's options. Samplers act in training only."""
    search, g = operator.raw_operator, Graph(scope, container)
    best = search.best_estimator_
    if isinstance(best, Pipeline):
        best = Pipeline([step for step in best.steps if not hasattr(step[1], "fit_resample")])
    if isinstance(search, ClassifierMixin):
        options = container.get_options(search) | (scope.get_options(search, fail=False) or {})
        options |= {"zipmap": False, "output_class_labels": False}
        scope.add_options(id(final_model(search)), options)
        container.add_options(id(final_model(search)), options)
    inner = scope.declare_local_operator(get_model_alias(type(best)), best)
    inner.inputs = operator.inputs
    for output in operator.outputs:
        inner.outputs.append(scope.declare_local_variable(output.raw_name, copy(output.type)))
        g("Identity", inner.outputs[-1].full_name, output=output.full_name)


def _parse_one_class(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    operator = scope.declare_local_operator("FastmlOneClassSVM", model)
    operator.inputs = inputs
    operator.outputs.append(scope.declare_local_variable("label", Int64TensorType()))
    operator.outputs.append(scope.declare_local_variable("scores", FloatTensorType()))
    return operator.outputs


def _refuse_local(operator: Any) -> None:
    raise NotImplementedError(
        "LocalSVC and LocalSVR cannot be exported to ONNX, as each row takes a different machine. "
        "Save the model with skops or joblib, or export an SVC or an SVR."
    )


def _register(kind: type) -> None:
    parser = _parse_one_class if kind is fastml.OneClassSVM else None
    options = _CLASSIFIER_OPTIONS if issubclass(kind, ClassifierMixin) else None
    convert = _convert_search if issubclass(kind, Search) else _convert
    declare = _refuse_local if issubclass(kind, LocalMachine) else _declare_shapes
    update_registered_converter(
        kind, f"Fastml{kind.__name__}", declare, convert, parser=parser, options=options
    )


for _kind in vars(fastml).values():
    if isinstance(_kind, type) and issubclass(_kind, Estimator):
        _register(_kind)
