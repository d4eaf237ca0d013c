"""scikit-learn's callbacks, at no cost to an estimator that has none."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from sklearn import callback

Fit = TypeVar("Fit", bound=Callable[..., Any])


def has_callbacks(estimator: object) -> bool:
    """Its own, or those that a meta-estimator has handed down to it."""
    return hasattr(estimator, "_skl_callbacks")


def with_callbacks(fit: Fit) -> Fit:
    """scikit-learn's decorator, typed so that `fit` keeps its signature."""
    managed = callback.with_callbacks(fit)

    @wraps(fit)
    def either(estimator: object, *arguments: Any, **options: Any) -> Any:
        return (managed if has_callbacks(estimator) else fit)(estimator, *arguments, **options)

    return cast(Fit, either)
