"""The estimators that scikit-learn has too."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

_NAMES = {
    "svm": ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"),
    "linear_model": ("Perceptron", "SGDClassifier", "SGDRegressor"),
    "neural_network": ("MLPClassifier", "MLPRegressor"),
}


class Twin(NamedTuple):
    name: str
    #: scikit-learn's public one.
    package: ModuleType
    theirs: type
    ours: type


@cache
def twins() -> list[Twin]:
    """Read once, before any patch."""
    found = []
    for package, names in _NAMES.items():
        theirs, ours = import_module(f"sklearn.{package}"), import_module(f"fastml.{package}")
        found += [Twin(name, theirs, getattr(theirs, name), getattr(ours, name)) for name in names]
    return found
