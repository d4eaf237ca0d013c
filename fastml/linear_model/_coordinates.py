"""Standardised coordinates, in which one learning rate suits every column."""

import numpy as np
from scipy import sparse

from fastml import _core
from fastml._statistics import column_mean_and_variance, shifted_sparse, sparing_shift
from fastml._typing import Array
from fastml.linear_model._online import Examples

#: Rows seen, their total weight, and the columns' means and variances.
Statistics = tuple[int, float, Array, Array]

_POWER_ITERATIONS = 8


def updated_statistics(
    earlier: Statistics | None, examples: Examples, n_threads: int
) -> Statistics:
    n_rows, weight = len(examples.targets), float(examples.total_weight())
    mean, variance = column_mean_and_variance(examples.X, examples.weights, n_threads)
    if earlier is None:
        return n_rows, weight, mean, variance
    old_rows, old_weight, old_mean, old_variance = earlier
    share, move = weight / (weight + old_weight), mean - old_mean
    variance = share * variance + (1 - share) * (old_variance + share * move**2)
    return n_rows + old_rows, weight + old_weight, old_mean + share * move, variance


class Standardised:
    """The examples as z = (x - mean) / scale, with sample weights that average 1.

    Sparse rows stay sparse: they hold x / scale, and `centre` is what remains to be subtracted.
    """

    def __init__(
        self, raw: Examples, statistics: Statistics, fit_intercept: bool, n_threads: int
    ) -> None:
        n_rows, total_weight, mean, variance = statistics
        if not fit_intercept:
            mean, variance = np.zeros_like(mean), variance + mean**2
        self.fit_intercept, self.n_threads = fit_intercept, n_threads
        self.scale = np.sqrt(np.where(variance > 0, variance, 1))
        self.mean_squared_norm = max(1, int(np.count_nonzero(variance)) + fit_intercept)
        self.mean_weight = total_weight / n_rows
        centre_dots = None
        if sparse.issparse(raw.X):
            self.shift = sparing_shift(mean, variance)
            X = shifted_sparse(raw.X, self.shift)
            X.data /= self.scale[X.indices]
            self.centre = (mean - self.shift) / self.scale
            centre_dots = _core.linear_scores(X, self.centre[None], np.zeros(1), n_threads)[:, 0]
        else:
            self.shift, self.centre = mean, np.zeros_like(mean)
            X = raw.X - mean
            X /= self.scale
        centre_norm = float(np.square(self.centre).sum())
        norms = _core.squared_row_norms(X, n_threads) + (centre_norm + fit_intercept)
        if centre_dots is not None:
            norms -= 2 * centre_dots
        weights = None if raw.weights is None else raw.weights / self.mean_weight
        self.examples = Examples(
            X, raw.targets, weights, 1 / np.maximum(norms, 1e-12), centre_dots, centre_norm
        )

    def inwards(self, raw: Array) -> Array:
        vectors = raw.copy()
        vectors[..., -2] += (raw[..., :-2] * self.shift).sum(-1)
        vectors[..., :-2] *= self.scale
        return vectors

    def outwards(self, vectors: Array) -> Array:
        raw = np.zeros_like(vectors)
        raw[..., :-2] = (vectors[..., :-2] - vectors[..., -1:] * self.centre) / self.scale
        raw[..., -2] = vectors[..., -2] - (raw[..., :-2] * self.shift).sum(-1)
        return raw

    def outputs(self, vector: Array) -> Array:
        """Of one unit whose centre weight is zero."""
        return _core.linear_scores(
            self.examples.X, vector[None, :-2], vector[-2:-1], self.n_threads
        )[:, 0]

    def descent(self, errors: Array) -> tuple[Array, float]:
        """The change to a vector for a step along Z' W errors, and that gradient's squared norm."""
        weighted = errors if self.examples.weights is None else errors * self.examples.weights
        total = weighted.sum() * self.fit_intercept
        slopes = _core.combine_rows(self.examples.X, weighted, self.n_threads) - total * self.centre
        change = np.append(slopes, [total - (slopes * self.centre).sum(), 0])
        return change, np.square(slopes).sum() + total**2

    def largest_curvature(self) -> float:
        """The top eigenvalue of the mean of z z', from below, by power iteration."""
        n_rows = len(self.examples.targets)
        outputs, curvature = np.random.default_rng(0).normal(size=n_rows), 1.0
        for _ in range(_POWER_ITERATIONS):
            change, squared_norm = self.descent(outputs)
            if squared_norm == 0:
                break
            outputs = self.outputs(change / np.sqrt(squared_norm))
            curvature = np.sqrt(squared_norm) / n_rows
        return max(curvature, 1.0)
