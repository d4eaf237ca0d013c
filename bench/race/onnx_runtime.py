"""The serving peer: scikit-learn's model, run by ONNX Runtime."""

from typing import Any

import numpy as np
from onnxruntime import InferenceSession
from skl2onnx import to_onnx


class Served:
    def __init__(self, model: Any) -> None:
        self.model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Served":
        self.model.fit(X, y)
        options = {"zipmap": False} if hasattr(self.model, "predict_proba") else None
        graph = to_onnx(self.model, X[:1], options=options)
        self.session = InferenceSession(graph.SerializeToString())
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.session.run(["label"], {"X": X})[0]
