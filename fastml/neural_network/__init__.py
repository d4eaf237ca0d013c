"""Multilayer perceptrons."""

from fastml.neural_network._classifier import MLPClassifier
from fastml.neural_network._regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
