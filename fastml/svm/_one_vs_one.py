"""Kernel classification with a machine for each pair of classes."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from fastml import _core
from fastml._labels import weigh_classes
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_weights, seed_from
from fastml.svm._duals import Duals, classification
from fastml.svm._feature_weights import feature_weights, joined_weights
from fastml.svm._machine import KernelMachine
from fastml.svm._pairs import Pairing, Pairs
from fastml.svm._probability import fit_sigmoids
from fastml.svm._proving import UNBOUNDED, ProvingSolver


class OneVsOneMachine(ClassifierMixin, KernelMachine):
    probability: Any
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    classes_: Array
    probA_: Array
    probB_: Array
    intercept_scaling: float | None = None  # only a hard margin offers it

    def _is_hard(self) -> bool:
        return self._cost() == np.inf

    def _bounds(self, weights: Array | None, n_rows: int) -> Array:
        return np.full(n_rows, UNBOUNDED) if self._is_hard() else super()._bounds(weights, n_rows)

    def _solver(self, training: Training, X: Matrix, rows: Array) -> Any:
        if not self._is_hard():
            return super()._solver(training, X, rows)
        return ProvingSolver(
            training,
            X,
            self.classes_,
            self._form(),
            intercept_scaling=self.intercept_scaling,
            max_iter=self.max_iter,
            cache_size=self.cache_size,
        )

    def _pose_pairs(self, pairs: Pairs, bounds: Array) -> Duals:
        duals = classification(pairs.rows, pairs.signs, bounds[pairs.rows], self.tol, pairs.starts)
        duals.classes = pairs.classes
        return duals

    def _solve_pairs(
        self, solver: Any, pairs: Pairs, bounds: Array, earlier: Array | None
    ) -> Duals:
        """The solved duals, in the form of a soft-margin classifier's."""
        duals = self._pose_pairs(pairs, bounds)
        if earlier is not None:
            duals.start_from(earlier[pairs.lines, pairs.rows])
        solver.solve(duals)
        return duals

    def _weigh_rows(self, y: Data, n_rows: int, weights: Array | None) -> tuple[Array, Array]:
        """Finds the classes. Returns each row's, or -1, and its weight times its class's."""
        self.classes_, self.class_weight_, labels = weigh_classes(
            y, n_rows, weights, self.class_weight
        )
        return labels, self.class_weight_[labels] * (1 if weights is None else weights)

    def _fit(self, training: Training, X: Data, y: Data, sample_weight: Data) -> None:
        X = self._training_samples(training, X)
        n_rows = X.shape[0]
        weights, earlier = check_weights(sample_weight, n_rows), self._earlier_coef(n_rows)
        labels, row_weights = self._weigh_rows(y, n_rows, weights)
        n_classes = len(self.classes_)
        if earlier is not None:
            earlier = earlier * self._orientation() if len(earlier) == n_classes - 1 else None
        self._choose_kernel(training, X, weights)
        pairing, bounds = Pairing(labels, n_classes), self._bounds(row_weights, n_rows)
        solver = self._solver(training, X, pairing.rows)
        seed = seed_from(self.random_state) if self._calibrates() else 0
        sigmoids = np.zeros((2, len(pairing) * self._calibrates()))
        sigmoids[0] = -1

        def solved_batches() -> Iterator[tuple[Pairs, Duals]]:
            for pairs in pairing:
                duals = self._solve_pairs(solver, pairs, bounds, earlier)
                if self._calibrates():
                    fit_sigmoids(
                        solver, duals, n_classes, weights, seed, sigmoids[:, pairs.numbers]
                    )
                yield pairs, duals
                if training.timed_out:
                    return

        self._keep_pairs(X, pairing, solved_batches())
        self.probA_, self.probB_ = sigmoids

    def _keep_pairs(
        self, X: Matrix, pairing: Pairing, solved: Iterable[tuple[Pairs, Duals]]
    ) -> None:
        """Pairs that are not among the solved have no support vectors."""
        n_pairs, is_linear = len(pairing), self._fitted_kernel[0] == "linear"
        sign = -1.0 if n_pairs == 1 else 1.0
        coef, is_used = np.zeros((len(self.classes_) - 1, X.shape[0])), np.zeros(X.shape[0], bool)
        linear_parts = []
        intercepts, n_iter, squared_norms, has_converged, objectives, gaps = np.zeros((6, n_pairs))
        objectives[:] = gaps[:] = np.nan
        for pairs, duals in solved:
            at, used = pairs.numbers, duals.beta.nonzero()[0]
            coef[pairs.lines[used], pairs.rows[used]] = sign * duals.beta[used]
            is_used[pairs.rows[used]] = True
            intercepts[at], n_iter[at] = sign * duals.intercept, duals.n_iter
            objectives[at], gaps[at] = duals.objective, duals.duality_gap
            squared_norms[at], has_converged[at] = duals.squared_norm, duals.status == "converged"
            if is_linear:
                weights = feature_weights(X, duals)
                linear_parts.append(weights if sign > 0 else -weights)
        with np.errstate(divide="ignore"):
            self.margin_ = 1 / np.sqrt(np.maximum(squared_norms, 0))
        self.objective_, self.duality_gap_ = objectives, gaps
        self.n_iter_, self.fit_status_ = n_iter.astype(np.int64), int(not has_converged.all())
        is_used = is_used[pairing.rows]
        support = pairing.rows[is_used]
        n_support = np.add.reduceat(is_used, pairing.starts, dtype=np.int32)
        self._keep_model(
            X,
            support,
            n_support,
            coef.take(support, axis=1),
            intercepts,
            joined_weights(X, linear_parts, n_pairs) if is_linear else None,
        )

    def _calibrates(self) -> bool:
        return self.probability != "deprecated" and bool(self.probability)

    def _has_probabilities(self) -> bool:
        if not self._calibrates():
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    def decision_function(self, X: Data) -> Array:
        """As `decision_function_shape` says; for two classes 1-D, and positive for the second."""
        X, n_threads = self._new_samples(X)
        n_classes = len(self.classes_)
        if n_classes == 2:
            return -self._expansion.values(X, n_threads)[:, 0]
        if self.decision_function_shape == "ovo":
            return self._expansion.values(X, n_threads)
        return self._expansion.values(X, n_threads, lambda values: _core.vote(values, n_classes)[0])

    def predict(self, X: Data) -> Array:
        """The class with the highest 'ovr' score."""
        X, n_threads = self._new_samples(X)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self.classes_.take(self._expansion.labels(X, n_threads))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Calibrated probabilities (n_samples, n_classes). The likeliest need not be the label."""
        X, n_threads = self._new_samples(X)
        if len(self.probA_) == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        n_classes = len(self.classes_)

        def probabilities(values: Array) -> Array:
            return _core.couple(values, n_classes, self.probA_, self.probB_, n_threads)

        return self._expansion.values(X, n_threads, probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
