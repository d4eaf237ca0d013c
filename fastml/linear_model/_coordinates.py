"""Standardised coordinates, in which one learning rate suits every column."""

import numpy as np

from fastml import _core
from fastml._lazy import lazy
from fastml._statistics import column_mean_and_variance, shifted_sparse, sparing_shift
from fastml._typing import Array
from fastml.linear_model._epochs import Examples

#: Rows seen, their total weight, and the columns' means and variances.
Statistics = tuple[int, float, Array, Array]

EPSILON = float(np.finfo(np.float64).eps)
# Values that were computed, or are summed in a prediction, are unsure by this share of their size.
_ROUNDING = 4 * EPSILON
_POWER_ITERATIONS = 8
# What a column that is left out adds to the intercept's step. Text learns alike from 0.01 to 0.3.
_ABSENT_STEP = 0.1


def statistics_of(examples: Examples, n_threads: int) -> Statistics:
    X = examples.X
    if isinstance(X, np.ndarray) and len(X) == 1:  # as in a stream that comes a row at a time
        mean, variance = X[0].astype(np.float64), np.zeros(X.shape[1])
    else:
        mean, variance = column_mean_and_variance(X, examples.weights, n_threads)
    return len(examples.targets), float(examples.total_weight()), mean, variance


def pooled(earlier: Statistics, later: Statistics) -> Statistics:
    n_rows, weight, mean, variance = later
    old_rows, old_weight, old_mean, old_variance = earlier
    share, move = weight / (weight + old_weight), mean - old_mean
    variance = share * variance + (1 - share) * (old_variance + share * move**2)
    return n_rows + old_rows, weight + old_weight, old_mean + share * move, variance


class Standardised:
    """The examples as z = (x - mean) / scale, with sample weights that average 1.

    A column that is constant up to rounding is all zero. Sparse rows stay sparse: they hold
    x / scale for the `columns` that have been seen, and `centre` remains to be subtracted.
    """

    def __init__(
        self, raw: Examples, statistics: Statistics, fit_intercept: bool, n_threads: int
    ) -> None:
        n_rows, total_weight, mean, variance = statistics
        self.fit_intercept, self.n_threads = fit_intercept, n_threads
        self.mean_weight = total_weight / n_rows
        self.columns: Array | slice = slice(0, len(mean))
        X, self.is_sparse = raw.X, not isinstance(raw.X, np.ndarray)
        if self.is_sparse:
            is_seen = (mean != 0) | (variance > 0)
            if 0 < 2 * np.count_nonzero(is_seen) < len(mean):
                self.columns = np.flatnonzero(is_seen)
                X, mean, variance = X[:, self.columns], mean[self.columns], variance[self.columns]
        if not fit_intercept:
            mean, variance = np.zeros(len(mean)), variance + mean**2
        deviation, noise = np.sqrt(variance), _ROUNDING * np.abs(mean)
        varies = deviation > noise
        self.scale = np.where(varies, deviation, 1)
        self._noise = noise
        self.mean_squared_norm = max(1, int(np.count_nonzero(varies)) + fit_intercept)
        factors, centre_dots, centre_norm = varies / self.scale, None, 0.0
        if self.is_sparse:
            self.shift = sparing_shift(mean, variance)
            X = shifted_sparse(X, self.shift)
            X.data *= factors[X.indices]
            self.centre = (mean - self.shift) * factors
            centre_dots = _core.linear_scores(X, self.centre[None], np.zeros(1), n_threads)[:, 0]
            centre_norm = float(np.square(self.centre).sum())
        else:
            self.shift, self.centre = mean, np.zeros(len(mean))
            X = X - mean
            X *= factors
        norms = _core.squared_row_norms(X, n_threads) + (centre_norm + fit_intercept)
        if centre_dots is not None:
            norms -= 2 * centre_dots
        weights = None if raw.weights is None else raw.weights / self.mean_weight
        self.max_rates = 1 / np.maximum(norms, 1e-12)
        self.examples = Examples(X, raw.targets, weights, self.max_rates, centre_dots, centre_norm)

    def allow_for_absent_columns(self, count: int, batch_rows: int) -> None:
        """For sparse rows from which columns of zeros were left out.

        Centred, those would be constant, and would help the intercept to move. It takes their part.
        """
        self.mean_squared_norm += count
        extra = _ABSENT_STEP * count / batch_rows * self.fit_intercept
        self.max_rates = 1 / (1 / self.max_rates + extra)
        self.examples = self.examples._replace(
            max_rates=self.max_rates, centre_norm=self.examples.centre_norm + extra
        )

    @lazy
    def rounding(self) -> Array:
        """Of each column's values, in units of its scale."""
        return self._noise / self.scale + _ROUNDING

    def inwards(self, raw: Array) -> Array:
        coef = raw[:, self.columns]
        vectors = np.zeros((len(raw), len(self.scale) + 2))
        vectors[:, :-2] = coef * self.scale
        vectors[:, -2] = raw[:, -2] + (coef * self.shift).sum(-1)
        return vectors

    def outwards(self, vectors: Array, raw: Array) -> None:
        """Writes the vectors into `raw`, whose weights on unseen columns stay."""
        coef = self.slopes(vectors) / self.scale
        raw[..., self.columns] = coef
        raw[..., -2] = vectors[..., -2] - (coef * self.shift).sum(-1)

    def slopes(self, vectors: Array) -> Array:
        weights = vectors[..., :-2]
        return weights - vectors[..., -1:] * self.centre if self.is_sparse else weights

    def uncentred(self, vectors: Array) -> Array:
        """The same units with centre weights of zero."""
        return np.column_stack([self.slopes(vectors), vectors[:, -2], np.zeros(len(vectors))])

    def through_centre(self, slopes: Array) -> Array:
        """The vectors with these slopes whose output for the mean row is zero."""
        return np.column_stack([slopes, -(slopes @ self.centre), np.zeros(len(slopes))])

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
