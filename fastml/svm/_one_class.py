"""The support vector machine for novelty detection."""

from typing import Self

import numpy as np
from sklearn.base import OutlierMixin

from fastml._typing import Array, Data
from fastml.svm._machine import Gamma, KernelChoice, KernelMachine, Precision


class OneClassSVM(OutlierMixin, KernelMachine):
    """Learns a region that holds all but a share `nu` of the rows.

    {parameters}

    Attributes
    ----------
    {attributes}
    offset_ : ndarray of shape (1,)
        ``-intercept_``.

    Examples
    --------
    >>> from fastml.svm import OneClassSVM
    >>> model = OneClassSVM(nu=0.2, gamma=0.5).fit([[0.0], [0.4], [0.5], [0.6], [1.0]])
    >>> model.predict([[0.5], [4.0]]).tolist()
    [1, -1]
    """

    nu: float

    def __init__(
        self,
        *,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: Gamma = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        precision: Precision = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the region to X (n_samples, n_features). y is not used.

        In `sample_weight` (n_samples,), a row of weight k counts as k rows.
        """
        return super().fit(X, y, sample_weight)

    @property
    def offset_(self) -> Array:
        """``-intercept_``. To move the boundary, assign either."""
        offset = -np.ravel(self.intercept_)
        offset.flags.writeable = False
        return offset

    @offset_.setter
    def offset_(self, offset: Data) -> None:
        self.intercept_ = -np.ravel(offset).astype(np.float64)

    def _migrate(self, saved_format: int) -> None:
        self.__dict__.pop("offset_", None)

    def decision_function(self, X: Data) -> Array:
        """Scores (n_samples,), positive inside the region and negative outside."""
        decision, X, n_threads = self._prepared(X)
        return decision.values(X, n_threads)[:, 0]

    def score_samples(self, X: Data) -> Array:
        """`decision_function` plus `offset_`."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Data) -> Array:
        """For X (n_samples, n_features), 1 inside the region and -1 outside, (n_samples,)."""
        decision, X, n_threads = self._prepared(X)
        return np.where(decision.labels(X, n_threads) == 0, 1, -1)
