"""scikit-learn's callbacks, at no cost to an estimator that has none."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from fastml._sklearn_private import has_callbacks

try:
    from sklearn.callback import CallbackSupportMixin
    from sklearn.callback import with_callbacks as _managed
except ImportError:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Has no `set_callbacks`, so no estimator ever has any."""

    def _managed(fit: Any) -> Any:
        return fit


Fit = TypeVar("Fit", bound=Callable[..., Any])


def with_callbacks(fit: Fit) -> Fit:
    """scikit-learn's decorator, typed so that `fit` keeps its signature."""
    managed = _managed(fit)

    @wraps(fit)
    def either(estimator: object, *arguments: Any, **options: Any) -> Any:
        return (managed if has_callbacks(estimator) else fit)(estimator, *arguments, **options)

    return cast(Fit, either)
