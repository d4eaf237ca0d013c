"""The perceptron, the delta rule and stochastic gradient descent."""

from fastml._base import publish
from fastml.linear_model._delta_rule import DeltaRuleClassifier, DeltaRuleRegressor
from fastml.linear_model._perceptron import Perceptron
from fastml.linear_model._sgd import SGDClassifier, SGDRegressor

__all__ = [
    "DeltaRuleClassifier",
    "DeltaRuleRegressor",
    "Perceptron",
    "SGDClassifier",
    "SGDRegressor",
]

publish(__name__, *map(globals().__getitem__, __all__))
