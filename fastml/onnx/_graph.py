"""Writes ONNX nodes as expressions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from scipy import sparse

from fastml._typing import Array

Shape = list[int | None]


class Graph:
    """Adds nodes that compute in float64, so that exported models keep our labels and scores."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope, self.container = scope, container

    def __call__(
        self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any
    ) -> str:
        """A node. Inputs that are not names become float64 constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = output or self.scope.get_unique_variable_name(kind.lower())
        name = self.scope.get_unique_operator_name(kind)
        self.container.add_node(kind, names, [output], name=name, op_version=13, **attributes)
        return output

    def constant(self, values: Any, dtype: Any = np.float64) -> str:
        """A sparse matrix is saved as such, and filled in when the model is loaded."""
        if sparse.issparse(values):
            stored = values.tocoo()
            places = np.ravel_multi_index((stored.row, stored.col), stored.shape)
            zeros = self("Expand", 0, self.integers([np.prod(stored.shape)]))
            filled = self("ScatterElements", zeros, self.integers(places), stored.data)
            return self.reshape(filled, *stored.shape)
        values, name = np.asarray(values, dtype), self.scope.get_unique_variable_name("constant")
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.container.add_initializer(name, kind, values.shape, values.ravel())
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def cast(self, name: str, dtype: Any, output: str | None = None) -> str:
        return self(
            "Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), output=output
        )

    def affine(self, name: str, weights: Any, biases: Any) -> str:
        return self("Add", self("MatMul", name, weights), biases)

    def reshape(self, name: str, *shape: int) -> str:
        """A size of 0 keeps the input's."""
        return self("Reshape", name, self.integers(shape))

    def take(self, name: str, indices: Any, axis: int = 1) -> str:
        return self("Gather", name, self.constant(indices, np.int32), axis=axis)

    def columns(self, name: str, start: int, stop: int) -> str:
        return self("Slice", name, *(self.integers([each]) for each in (start, stop, 1)))

    def sum(self, name: str, axis: int, keepdims: bool = False) -> str:
        return self("ReduceSum", name, self.integers([axis]), keepdims=int(keepdims))

    def map_rows(self, function: Callable[["Graph", str], str], X: str, width: int) -> str:
        """(n, width): `function` of one row at a time, so that memory does not grow with n."""
        return self._scan(function, [X], [width])

    def fold(
        self, step: Callable[["Graph", str, str], str], state: str, rows: str, shape: Shape
    ) -> str:
        """The last of state = step(state, row), which has this shape, for each row in turn."""
        return self._scan(step, [state, rows], shape)

    def _scan(self, function: Callable[..., str], inputs: list[str], shape: Shape) -> str:
        names = [self.scope.get_unique_variable_name("scanned") for _ in inputs]
        body = _Body()
        result = function(Graph(self.scope, body), *names)
        return self("Scan", *inputs, body=body.graph(names, result, shape), num_scan_inputs=1)


class _Body:
    """Collects the nodes of a loop, in the place of skl2onnx's container."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, *arguments: Any, op_version: int, **attributes: Any) -> None:
        self.nodes.append(helper.make_node(*arguments, **attributes))

    def add_initializer(self, name: str, kind: int, shape: tuple[int, ...], values: Array) -> None:
        self.constants.append(numpy_helper.from_array(values.reshape(shape), name))

    def graph(self, inputs: list[str], output: str, shape: Shape) -> GraphProto:
        arguments = [
            helper.make_tensor_value_info(each, TensorProto.DOUBLE, None) for each in inputs
        ]
        result = helper.make_tensor_value_info(output, TensorProto.DOUBLE, shape)
        return helper.make_graph(self.nodes, output, arguments, [result], self.constants)
