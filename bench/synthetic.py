"""Seeded data for benchmarks that need no outside files."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier


def problem_for(
    model: Any, n_rows: int, n_columns: int, n_classes: int = 2, density: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Noisy linear targets, or classes of equal size cut from them; separable for a hard margin."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    if density < 1:
        X *= rng.random(X.shape) < density
    signal = X @ rng.normal(size=n_columns)
    y = signal / signal.std() + (type(model).__name__ != "HardMarginSVC") * rng.normal(
        0, 0.3, n_rows
    )
    return X, y.argsort().argsort() * n_classes // n_rows if is_classifier(model) else y
