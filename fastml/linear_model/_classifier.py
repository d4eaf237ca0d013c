"""`fit` and `partial_fit` for the classifiers that learn a row at a time."""

from typing import Any, Self

from sklearn.callback import with_callbacks

from fastml._labels import classes_for_partial_fit, encode_labels, refuse_balanced
from fastml._linear import LinearClassifier
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_samples, check_weights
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
        with Training(self, (X, y)) as training:
            resumes = self.warm_start and self._is_fitted()
            classes = self.classes_ if resumes else None
            examples = self._examples(training, X, y, sample_weight, resumes, classes)
            self._learn_labels(training, examples, resumes, True, Start(coef_init, intercept_init))
        return self

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn from one epoch over these rows. The first call must list all the `classes`."""
        with Training(self) as training:
            refuse_balanced(self.class_weight)
            resumes = self._is_fitted()
            classes = classes_for_partial_fit(self.classes_ if resumes else None, classes)
            examples = self._examples(training, X, y, sample_weight, resumes, classes)
            self._learn_labels(training, examples, resumes, False, NO_START)
        return self

    def _examples(
        self,
        training: Training,
        X: Data,
        y: Data,
        sample_weight: Data,
        resumes: bool,
        classes: Array | None,
    ) -> Examples:
        X = check_samples(self, X, training.n_threads, reset=not resumes)
        self.classes_, labels = encode_labels(y, X.shape[0], classes)
        return Examples(X, labels, check_weights(sample_weight, X.shape[0]))
