"""What the delta rule's estimators share: the choice of descent, and its record."""

import numpy as np

from fastml._parameters import CLASS_WEIGHT, NON_NEGATIVE, NONE, POSITIVE, integer, one_of
from fastml._training import Training
from fastml._typing import Array
from fastml.linear_model._automatic_rate import STOCHASTIC_EPOCHS
from fastml.linear_model._fixed_rate import FixedRate
from fastml.linear_model._online import ONLINE_RULES, Examples, Start
from fastml.linear_model._stream import Stream


class DeltaRule(FixedRate, Stream):
    _rules = ONLINE_RULES | {
        "learning_rate": (one_of("auto") | POSITIVE).means(
            "A float is the textbook rule, ``w += learning_rate * sum((t - o) * x)`` over each "
            "batch. 'auto' descends in standardised coordinates with rates of its own, and reaches "
            "the least-squares fit on data of any scale."
        ),
        "batch_size": (integer(1) | NONE).means("Rows for each step. None takes all of them."),
        "tol": (NONE | NON_NEGATIVE).means(
            "A share of the targets' own squared error: with 'auto' the most by which the fit's "
            "may exceed the least, and with a float rate the fall that counts as progress. None "
            "runs `max_iter` epochs."
        ),
        "n_iter_no_change": ONLINE_RULES["n_iter_no_change"].means(
            "Epochs without progress after which a float rate stops, and learning_rate='auto' "
            "turns to full batches. With 'auto' the first waits for 5, or more on small data, and "
            f"the second turns after {STOCHASTIC_EPOCHS} epochs at most."
        ),
        "class_weight": CLASS_WEIGHT,
    }
    _PATIENCE_ROWS = 2_000

    loss_curve_: list[float]

    def _learn(
        self,
        training: Training,
        examples: Examples,
        resumes: bool,
        whole_fit: bool,
        given: Start,
        flat: bool = False,
    ) -> None:
        vectors = self._starting_vectors(examples.targets.shape[1], resumes, given)
        if not resumes:
            self._statistics, self._target_size = None, 0.0
        if not resumes or "loss_curve_" not in vars(self):
            self.loss_curve_ = []
        if examples.weights is not None and not examples.weights.any():
            raise ValueError("Every row has weight zero, so there is nothing to learn from.")
        start, iterates = vectors.copy() if self.record_path else None, None
        is_cold = not resumes and given.coef is None and given.intercept is None
        if self.learning_rate != "auto":
            history = self._descend_raw(training, examples, vectors, whole_fit)
        elif whole_fit:
            if not self.fit_intercept and given.intercept is None:
                vectors[:, -2] = 0
            history = self._descend_standardised(training, examples, vectors, is_cold)
        else:
            history, iterates = self._follow_stream(training, examples, vectors, is_cold)
        path = None if start is None else self._continued(history.path(start), resumes)
        n_rows = len(examples.targets)
        self._publish(training, history, n_rows, vectors, iterates, path, whole_fit, flat)
        self.loss_curve_.extend(history.total(0).tolist())

    def _continued(self, path: Array, resumes: bool) -> Array:
        """The path so far and then this one, if this one starts where that one ended."""
        if not resumes or "coef_path_" not in vars(self):
            return path
        intercepts = self.intercept_path_[:, :, None]
        coef = self.coef_path_.reshape(*intercepts.shape[:2], -1)
        earlier = np.concatenate([coef, intercepts, np.zeros_like(intercepts)], axis=2)
        return np.concatenate([earlier, path[1:]]) if np.array_equal(earlier[-1], path[0]) else path
