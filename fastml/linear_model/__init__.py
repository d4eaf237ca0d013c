"""The perceptron and the delta rule."""

from fastml._base import publish
from fastml.linear_model._delta_rule import DeltaRuleClassifier, DeltaRuleRegressor
from fastml.linear_model._perceptron import Perceptron

__all__ = ["DeltaRuleClassifier", "DeltaRuleRegressor", "Perceptron"]

publish(__name__, *map(globals().__getitem__, __all__))
