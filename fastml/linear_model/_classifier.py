"""`fit` and `partial_fit` for the classifiers that learn a row at a time."""

from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks

from fastml._labels import check_labels, classes_for_partial_fit, encode_labels, refuse_balanced
from fastml._linear import LinearClassifier
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_weights
from fastml.linear_model._online import NO_START, Examples, OnlineModel, Start


class OnlineClassifier(LinearClassifier, OnlineModel):
    class_weight: Any

    def _learn_labels(
        self, training: Training, examples: Examples, resumes: bool, whole_fit: bool, given: Start
    ) -> None:
        raise NotImplementedError

    @with_callbacks
    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Learn from the rows of X, starting from `coef_init` and `intercept_init` if given."""
        with Training(self, (X, y, sample_weight)) as training:
            resumes = self.warm_start and self._is_fitted()
            X = self._training_samples(training, X, resumes)
            labels = self._labels_of_fit(y, X.shape[0], self._known_classes(resumes))
            examples = Examples(X, labels, check_weights(sample_weight, len(labels)))
            self._learn_labels(training, examples, resumes, True, Start(coef_init, intercept_init))
        return self

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn from one epoch over these rows. The first call must list all the `classes`."""
        with Training(self) as training:
            refuse_balanced(self.class_weight)
            resumes = self._is_fitted()
            known = self._known_classes(resumes)
            if known is None or classes is not None:
                classes = classes_for_partial_fit(
                    known if known is None else np.sort(known), classes
                )
            X = self._training_samples(training, X, resumes)
            labels = self._labels_among(y, X.shape[0], classes if known is None else known)
            examples = Examples(X, labels, check_weights(sample_weight, len(labels)))
            self._learn_labels(training, examples, resumes, False, NO_START)
        return self

    def _known_classes(self, resumes: bool) -> Array | None:
        return np.asarray(self.classes_) if resumes and "classes_" in vars(self) else None

    def _labels_among(self, y: Data, n_rows: int, classes: Array) -> Array:
        """Each label's place among the classes, which may have been assigned in any order."""
        self.classes_, names = classes, classes.tolist()
        if names == sorted(names):
            return encode_labels(y, n_rows, classes)[1]
        order = classes.argsort().astype(np.int32)
        return order[encode_labels(y, n_rows, classes[order])[1]]

    def _labels_of_fit(self, y: Data, n_rows: int, known: Array | None) -> Array:
        """A warm start keeps its classes, unless y has as many by other names."""
        if known is not None:
            found = set(np.unique(check_labels(y, n_rows)))
            if len(found) != len(known) or found == set(known):
                return self._labels_among(y, n_rows, known)
        self.classes_, labels = encode_labels(y, n_rows)
        return labels
