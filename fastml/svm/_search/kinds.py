"""What a search for a classifier has, and what one for a regressor has."""

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastml._statistics import column_mean_and_variance
from fastml._typing import Array, Data
from fastml.svm._search.base import Search, refits


class ClassifierSearch(ClassifierMixin, Search):
    score = Search.score
    probability: bool

    @property
    def classes_(self) -> Array:
        return self.best_estimator_.classes_

    @available_if(refits)
    def decision_function(self, X: Data) -> Array:
        """The scores of `best_estimator_`."""
        return self._apply("decision_function", X)

    @available_if(lambda self: self.probability and refits(self))
    def predict_proba(self, X: Data) -> Array:
        """The probabilities of `best_estimator_`."""
        return self._apply("predict_proba", X)

    @available_if(lambda self: self.probability and refits(self))
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        return self._apply("predict_log_proba", X)


class RegressorSearch(RegressorMixin, Search):
    score = Search.score

    def _target_scale(self, y: Array, weights: Array | None) -> float:
        return float(np.sqrt(column_mean_and_variance(y[:, None], weights, 1)[1][0])) or 1.0
