"""Prediction for every model that is a `coef_` and an `intercept_`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy import asarray, ascontiguousarray, ndarray  # one row's call feels each look-up in np
from scipy import sparse
from scipy.special import log_expit, log_softmax
from sklearn import get_config
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from fastml import _core
from fastml._base import Estimator
from fastml._classifier import Classifier
from fastml._statistics import dense, in_row_blocks, narrowed, stored_per_row
from fastml._threads import thread_count
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_matrix, check_samples

# Multiply-adds between two chances for Ctrl-C.
_BLOCK_COST = 1e8
# So few weights are quicker to copy whole than to pick from.
_SMALL = 100_000
# Picking the weights for one stored value of X takes as long as copying this many.
_GATHER_COST = 50
# From this many scores on, the core finds the best classes sooner than NumPy.
_MANY_SCORES = 1000
# The labels that the core can copy as bytes.
_PLAIN_KINDS = "biufSU"

_FLOAT64 = np.dtype(np.float64)

#: What becomes of a block of scores, given the number of threads.
Then = Callable[[Array, int], Array]


def unchanged(scores: Array, n_threads: int) -> Array:
    return scores


def _refuse_scores(X: Matrix, owner: Estimator | None) -> NoReturn:
    """A value of X that is not finite shows in its scores, so X is only checked now."""
    check_matrix(X, estimator=owner)
    raise ValueError("The scores overflow: X has values too large for this model.")


def linear_scores(
    X: Matrix,
    coef: Matrix,
    intercepts: Array,
    n_threads: int,
    then: Then = unchanged,
    owner: Estimator | None = None,
) -> Array:
    """`then` of X @ coef.T + intercepts, a block of rows at a time."""

    def scores_of(block: Matrix) -> Array:
        if isinstance(coef, ndarray):
            scores = _core.linear_scores(block, coef, intercepts, n_threads)
        else:  # whose product skips some of the values
            block = check_matrix(block, n_threads=n_threads, estimator=owner)
            scores = np.add(dense(block @ coef.T), intercepts, order="C")
        if not _core.all_finite(scores, n_threads):
            _refuse_scores(block, owner)
        return then(scores, n_threads)

    return in_row_blocks(scores_of, X, _BLOCK_COST / (len(intercepts) * (stored_per_row(X) + 8)))


def best_classes(scores: Array, classes: Array, threshold: float, n_threads: int) -> Array:
    """The class of each row's highest score. A lone score above `threshold` is for the second."""
    if (scores.size >= _MANY_SCORES or scores.shape[1] == 1) and classes.dtype.kind in _PLAIN_KINDS:
        return _core.best_classes(scores, classes, threshold, n_threads)
    return classes.take(scores[:, 0] > threshold if scores.shape[1] == 1 else scores.argmax(1))


def _labels(classes: Array, scores: Array, n_threads: int) -> Array:
    return best_classes(scores, classes, 0, n_threads)


def log_probabilities(log_odds: Array) -> Array:
    """From each class's log-odds against the rest. A lone column is the second class's."""
    if log_odds.shape[1] == 1:
        return log_expit(log_odds * [-1, 1])
    return log_softmax(log_expit(log_odds), axis=1)


def _checked_sparse(coef: Any) -> Matrix:
    """Sparse weights as float64 CSR rows. SciPy itself follows indices without checking them."""
    try:
        if coef.format == "coo":
            coef = sparse.coo_array((coef.data, coef.coords), shape=coef.shape)
        elif hasattr(coef, "indptr"):
            shape = (1, *coef.shape)[-2:]  # SciPy 1.13 has no compressed vectors
            coef = type(coef)((coef.data, coef.indices, coef.indptr), shape=shape)
            coef.check_format(full_check=True)
            if (np.diff(coef.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
    except (ValueError, TypeError) as error:
        raise ValueError(f"coef_ is not a valid sparse matrix: {error}") from error
    return sparse.csr_array(coef.reshape(-1, coef.shape[-1]), dtype=np.float64)


class LinearModel(Estimator):
    """`coef_` and `intercept_` are the whole model, whether they were fitted or assigned."""

    coef_: Any
    intercept_: Any
    fit_intercept: bool

    def _coef_rows(self) -> Matrix:
        """A row for each unit, without a copy of dense weights."""
        coef = self.coef_
        if type(coef) is not ndarray:
            if sparse.issparse(coef):
                return _checked_sparse(coef)
            coef = asarray(coef, np.float64)
        ndim = coef.ndim
        if ndim not in (1, 2) or coef.size == 0:
            raise ValueError(f"coef_ has shape {coef.shape}; expected a vector or a row per unit.")
        return coef if ndim == 2 else coef[None]

    def _intercepts(self, n_units: int) -> Array:
        if "intercept_" not in self.__dict__:
            if not self.fit_intercept:
                return np.zeros(n_units)
            check_is_fitted(self, "intercept_")
        try:
            intercepts = ascontiguousarray(self.intercept_, _FLOAT64)
            return intercepts if intercepts.shape == (n_units,) else np.full(n_units, intercepts)
        except (ValueError, TypeError) as error:
            raise ValueError(f"intercept_ does not suit {n_units} units: {error}") from error

    def _weights(self) -> tuple[Array, Array]:
        """The coefficients, a row for each unit, and the intercepts, both float64."""
        coef = ascontiguousarray(dense(self._coef_rows()), np.float64)
        return coef, self._intercepts(len(coef)).copy()

    def _check_width(self, n_weights: int, n_features: int) -> None:
        if n_weights != n_features:
            raise ValueError(
                f"X has {n_features} features, but the coef_ of this {type(self).__name__} has "
                f"{n_weights}; they are expected to be equal."
            )

    def _operands(self, X: Data) -> tuple[Matrix, Matrix, Array, int]:
        """X, which may not be finite, the coefficients, the intercepts and the threads to use."""
        n_threads, state = thread_count(self.n_jobs), self.__dict__
        if "coef_" not in state:
            check_is_fitted(self, "coef_")
        if "n_features_in_" in state:
            X = check_samples(self, X, n_threads, checks_values=False)
        else:
            X = check_matrix(X, n_threads=n_threads)
        coef = self._coef_rows()
        n_units, n_weights = coef.shape
        self._check_width(n_weights, X.shape[1])
        if type(coef) is not ndarray:
            coef = coef.toarray() if n_units * n_weights <= _SMALL else coef
        elif type(X) is ndarray:
            coef = ascontiguousarray(coef, _FLOAT64)
        elif coef.dtype != _FLOAT64 or not coef.flags.forc:  # sparse rows can use either order
            if 0 < _GATHER_COST * X.nnz < coef.size - _SMALL:
                X, columns = narrowed(X)
                coef = coef[:, columns]
            coef = ascontiguousarray(coef, _FLOAT64)
        return X, coef, self._intercepts(n_units), n_threads

    def _scores(self, X: Data, then: Then = unchanged) -> Array:
        return linear_scores(*self._operands(X), then, owner=self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._check_state()

    def _check_state(self) -> None:
        """Raises a ValueError if the attributes that are set do not fit together."""
        state = vars(self)
        if "coef_" in state:
            n_units, n_weights = self._coef_rows().shape
            self._check_width(n_weights, state.get("n_features_in_", n_weights))
            if "intercept_" in state:
                self._intercepts(n_units)
            if "classes_" in state:
                _check_classes(asarray(state["classes_"]), n_units)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which is smaller if most of it is zero."""
        check_is_fitted(self, "coef_")
        as_array = get_config().get("sparse_interface") == "sparray"
        coef = self.coef_ if sparse.issparse(self.coef_) else asarray(self.coef_)
        self._has_flat_coef = self._is_flat()
        self.coef_ = (sparse.csr_array if as_array else sparse.csr_matrix)(
            coef.reshape(-1, coef.shape[-1])
        )
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self, "coef_")
        if sparse.issparse(self.coef_):
            coef = self.coef_.toarray()
            self.coef_ = coef.ravel() if self._is_flat() else coef
        return self

    def _is_flat(self) -> bool:
        """Whether `coef_` is a vector, or was one before `sparsify` made it a row."""
        coef = self.coef_
        if type(coef) is ndarray:
            return coef.ndim == 1
        was_flat = sparse.issparse(coef) and vars(self).get("_has_flat_coef", False)
        return np.ndim(coef) == 1 or (was_flat and coef.shape[0] == 1)


def _check_classes(classes: Array, n_units: int) -> None:
    if classes.shape != (n_units if n_units > 1 else 2,):
        raise ValueError(
            f"classes_ has shape {classes.shape}, but {max(2, n_units)} classes are expected for "
            f"the {n_units} rows of coef_."
        )


class LinearClassifier(Classifier, LinearModel):
    classes_: Array

    def decision_function(self, X: Data) -> Array:
        """Scores (n_samples, n_classes); for two classes (n_samples,), positive for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Data) -> Array:
        """For X (n_samples, n_features), the classes (n_samples,) with the highest scores."""
        X, coef, intercepts, n_threads = self._operands(X)
        if "classes_" not in self.__dict__:
            check_is_fitted(self, "classes_")
        classes = asarray(self.classes_)
        _check_classes(classes, len(intercepts))
        if type(coef) is not ndarray:
            return linear_scores(X, coef, intercepts, n_threads, partial(_labels, classes), self)
        is_plain = classes.dtype.kind in _PLAIN_KINDS
        labels = classes if is_plain else np.arange(len(classes))
        found = _core.linear_labels(X, coef, intercepts, labels, n_threads)
        if found is None:
            _refuse_scores(X, self)
        return found if is_plain else classes[found]


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: Data) -> Array:
        """X @ coef_.T + intercept_: (n_samples,), or (n_samples, n_outputs) if `coef_` has rows."""
        scores = self._scores(X)
        return scores[:, 0] if self._is_flat() else scores
