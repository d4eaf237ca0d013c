"""What a classifier makes of a value for each pair of its classes."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from fastml import _core
from fastml._classifier import Classifier
from fastml._models.decision import Decision
from fastml._typing import Array, Data, Matrix
from fastml.svm._kernel_fitting import calibrates

ScoreShape: TypeAlias = Literal["ovr", "ovo"]


class OneAgainstOne(Classifier):
    decision_function_shape: ScoreShape
    break_ties: bool
    classes_: Array
    class_weight_: Array
    probA_: Array
    probB_: Array
    #: LIBSVM fitted it, so it keeps that one's way with tied votes and with probabilities.
    _is_from_libsvm = False
    #: Gives the decision function, the checked samples, and the threads to use.
    _prepared: Callable[[Data], tuple[Decision, Matrix, int]]

    def _has_probabilities(self) -> bool:
        if not calibrates(self):
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    def decision_function(self, X: Data) -> Array:
        """Scores (n_samples, n_classes), or (n_samples, n_pairs) with the shape 'ovo'.

        For two classes they are (n_samples,), and positive for the second.
        """
        decision, X, n_threads = self._prepared(X)
        n_classes = len(self.classes_)
        if n_classes == 2:
            return decision.values(X, n_threads)[:, 0]
        if self.decision_function_shape == "ovo":
            return decision.values(X, n_threads)
        return decision.values(
            X, n_threads, lambda values, n: _core.vote(values, n_classes, None, n)[0]
        )

    def predict(self, X: Data) -> Array:
        """For X (n_samples, n_features), the classes (n_samples,) with the highest 'ovr' score."""
        decision, X, n_threads = self._prepared(X)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self._is_from_libsvm and not self.break_ties and len(self.classes_) > 2:
            return self.classes_.take(decision.values(X, n_threads, self._first_with_most_votes))
        return self.classes_.take(decision.labels(X, n_threads))

    def _first_with_most_votes(self, values: Array, n_threads: int) -> Array:
        """An 'ovr' score is within a third of its votes."""
        return _core.vote(values, len(self.classes_), None, n_threads)[0].round().argmax(1)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Calibrated probabilities (n_samples, n_classes). The likeliest need not be the label."""
        decision, X, n_threads = self._prepared(X)
        if len(self.probA_) == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        n_classes, sigmoids = len(self.classes_), np.array([self.probA_, self.probB_], np.float64)

        def probabilities(values: Array, n_threads: int) -> Array:
            values = -values if n_classes == 2 else values
            return _core.couple(
                values, n_classes, sigmoids[0], sigmoids[1], n_threads, self._is_from_libsvm
            )

        return decision.values(X, n_threads, probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
