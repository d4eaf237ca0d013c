"""Writes ONNX nodes as expressions."""

from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype


class Graph:
    """Adds nodes that compute in float64, so that exported models keep our labels and scores."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope, self.container = scope, container

    def constant(self, values: Any, dtype: Any = np.float64) -> str:
        values, name = np.asarray(values, dtype), self.scope.get_unique_variable_name("constant")
        if values.dtype.kind in "UO":
            self.container.add_initializer(
                name, 8, values.shape, [str(value).encode() for value in values]
            )
        else:
            self.container.add_initializer(
                name, np_dtype_to_tensor_dtype(values.dtype), values.shape, values.ravel()
            )
        return name

    def __call__(
        self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any
    ) -> str:
        """A node. Inputs that are not names become float64 constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = output or self.scope.get_unique_variable_name(kind.lower())
        self.container.add_node(
            kind,
            names,
            output,
            name=self.scope.get_unique_operator_name(kind),
            op_version=13,
            **attributes,
        )
        return output

    def cast(self, name: str, dtype: Any, output: str | None = None) -> str:
        return self("Cast", name, to=np_dtype_to_tensor_dtype(np.dtype(dtype)), output=output)

    def affine(self, name: str, weights: Any, biases: Any) -> str:
        return self("Add", self("MatMul", name, weights), biases)

    def reshape(self, name: str, *shape: int) -> str:
        return self("Reshape", name, self.constant(shape, np.int64))
