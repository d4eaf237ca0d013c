"""The base of every estimator: its parameters and its saved state."""

import inspect
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from fastml._callbacks import CallbackSupportMixin
from fastml._parameters import Rule, parameters_section
from fastml._version import __version__

#: Raise this, and override `_migrate`, when fitted state changes its meaning or its layout.
FORMAT_VERSION = 2
PARAMETERS_PLACEHOLDER = "{parameters}"
_IMMUTABLE = {int, float, bool, str, type(None)}


def publish(module: str, *classes: type) -> None:
    """Makes saved models name these classes by a public module, which will never move."""
    for each in classes:
        each.__module__ = module


class Estimator(CallbackSupportMixin, BaseEstimator):
    _rules: ClassVar[dict[str, Rule]]
    #: The entries that estimators of one family have in common in their "Attributes" section.
    _attributes: ClassVar[str] = ""
    _passed: ClassVar[dict[str, Any]]

    max_time: float | None
    n_jobs: int | None
    verbose: int
    n_features_in_: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._passed = {}
        if PARAMETERS_PLACEHOLDER in (cls.__doc__ or ""):
            section = parameters_section(cls.__init__, cls._rules)
            text = inspect.cleandoc(str(cls.__doc__)).replace(PARAMETERS_PLACEHOLDER, section)
            cls.__doc__ = text.replace("{attributes}", inspect.cleandoc(cls._attributes))

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Stores a constructor's `locals()` untouched, as scikit-learn's protocol asks."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _check_parameters(self) -> None:
        """Skips the very objects that last passed: checks would be a fifth of a small call."""
        values, passed = vars(self), self._passed
        for name, rule in self._rules.items():
            if name in values and values[name] is not passed.get(name, passed):
                rule.check(name, values[name], type(self).__name__)
                if type(values[name]) in _IMMUTABLE:
                    passed[name] = values[name]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        stamp = {"_format_version": FORMAT_VERSION, "_fastml_version": __version__}
        return super().__getstate__() | stamp

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved_format, saved_by = state.pop("_format_version"), state.pop("_fastml_version")
        if saved_format > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved by fastml {saved_by} in format "
                f"{saved_format}, but fastml {__version__} reads formats up to {FORMAT_VERSION}. "
                "Upgrade fastml-core to open it."
            )
        super().__setstate__(state)
        if saved_format < FORMAT_VERSION:
            self._migrate(saved_format)

    def _migrate(self, saved_format: int) -> None:
        """Brings the attributes of a model that was saved in an earlier format up to date."""
