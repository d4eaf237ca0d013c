"""scikit-learn's decorator for a `fit` with callbacks, typed so that `fit` keeps its signature."""

from collections.abc import Callable
from typing import Any, TypeVar

from sklearn import callback

Fit = TypeVar("Fit", bound=Callable[..., Any])


def with_callbacks(fit: Fit) -> Fit:
    return callback.with_callbacks(fit)
