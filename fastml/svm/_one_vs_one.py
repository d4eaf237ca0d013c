"""Kernel classification with a machine for each pair of classes."""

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
from fastml.svm._duals import Dual, classification
from fastml.svm._machine import KernelMachine
from fastml.svm._pairs import Pair, batches_of_pairs, rows_by_class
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

    def _solve_pairs(
        self, solver: Any, pairs: list[Pair], bounds: Array, earlier: Array | None
    ) -> list[Dual]:
        """Each pair's solved dual, in the form of a soft-margin classifier's."""
        duals = [
            classification(pair.rows, pair.signs(), bounds[pair.rows], self.tol) for pair in pairs
        ]
        for pair, dual in zip(pairs, duals):
            dual.classes = pair.first, pair.second
            if earlier is not None:
                dual.start_from(pair.read(earlier))
        solver.solve(duals)
        return duals

    def _fit(self, training: Training, X: Data, y: Data, sample_weight: Data) -> None:
        X = self._training_samples(training, X)
        weights = check_weights(sample_weight, X.shape[0])
        earlier = self._earlier_coef(X.shape[0])
        self.classes_, self.class_weight_, labels = weigh_classes(
            y, X.shape[0], weights, self.class_weight
        )
        members = rows_by_class(labels, len(self.classes_))
        row_weights = self.class_weight_[labels] * (1 if weights is None else weights)
        if earlier is not None and len(earlier) == len(members) - 1:
            earlier *= self._orientation()
        else:
            earlier = None
        self._choose_kernel(training, X, weights)
        self._fit_pairs(
            training, X, members, self._bounds(row_weights, X.shape[0]), weights, earlier
        )

    def _fit_pairs(
        self,
        training: Training,
        X: Matrix,
        members: list[Array],
        bounds: Array,
        weights: Array | None,
        earlier: Array | None,
    ) -> None:
        ordered = np.concatenate(members)
        solver = self._solver(training, X, ordered)
        coef = np.zeros((len(members) - 1, X.shape[0]))
        seed = seed_from(self.random_state) if self._calibrates() else 0
        summaries, sigmoids, linear_coef = [], [], []
        sign = -1.0 if len(members) == 2 else 1.0
        for pairs in batches_of_pairs(members):
            duals = self._solve_pairs(solver, pairs, bounds, earlier)
            for pair, dual in zip(pairs, duals):
                pair.write(coef, dual.beta)
                linear_coef.append(self._feature_weights(X, dual, sign))
                summaries.append(
                    (
                        dual.intercept,
                        dual.n_iter,
                        dual.objective,
                        dual.duality_gap,
                        dual.squared_norm,
                        dual.status != "converged",
                    )
                )
            if self._calibrates():
                sigmoids += fit_sigmoids(solver, duals, weights, seed)
        intercepts, n_iter, self.objective_, self.duality_gap_, squared_norms, failed = np.array(
            summaries
        ).T.copy()
        with np.errstate(divide="ignore"):
            self.margin_ = 1 / np.sqrt(np.maximum(squared_norms, 0))
        self.n_iter_, self.fit_status_ = n_iter.astype(np.int64), int(failed.any())
        self.probA_, self.probB_ = np.reshape(sigmoids, (-1, 2)).T.copy()
        is_used = np.count_nonzero(coef, axis=0) > 0
        support = ordered[is_used[ordered]]
        n_support = np.array([np.count_nonzero(is_used[part]) for part in members])
        self._keep_model(
            X, support, n_support, sign * coef[:, support], sign * intercepts, linear_coef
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
        """Probabilities (n_samples, n_classes) whose argmax is always what `predict` gives."""
        X, n_threads = self._new_samples(X)
        if len(self.probA_) == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        n_classes = len(self.classes_)

        def probabilities(values: Array) -> Array:
            labels = _core.vote(values, n_classes)[1]
            return _core.couple(values, n_classes, self.probA_, self.probB_, labels, n_threads)

        return self._expansion.values(X, n_threads, probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
