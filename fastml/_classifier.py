"""The mixin of every classifier."""

from sklearn.base import ClassifierMixin

from fastml._labels import unboxed_labels
from fastml._typing import Data


class Classifier(ClassifierMixin):
    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The accuracy of `predict(X)`, for any labels y that `fit` takes."""
        return super().score(X, unboxed_labels(y), sample_weight)
