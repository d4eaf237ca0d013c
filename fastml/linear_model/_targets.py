"""The delta rule's targets in units of their own, and the errors on them."""

import numpy as np

from fastml._typing import Array
from fastml.linear_model._coordinates import EPSILON
from fastml.linear_model._epochs import Examples

TINY = float(np.finfo(np.float64).tiny)
TOO_LARGE = "y has values too large to square in float64; scale it first."


def errors_of(examples: Examples, vectors: Array, n_threads: int) -> Array:
    return examples.targets - examples.scores(vectors, n_threads)


def _sums_of_squares(errors: Array, weights: Array | None) -> Array:
    return np.einsum("ij,ij->j", errors if weights is None else errors * weights[:, None], errors)


def losses_of(examples: Examples, vectors: Array, n_threads: int) -> Array:
    return _sums_of_squares(errors_of(examples, vectors, n_threads), examples.weights)


class Levelled:
    """The examples with targets (t - level) / size, which neither underflow nor cancel.

    A unit's level is its targets' mean, or its intercept if that is not to be fitted.
    """

    def __init__(self, raw: Examples, fit_intercept: bool, intercepts: Array) -> None:
        weights = raw.weights
        targets = np.ascontiguousarray(raw.targets.T)
        self.levels = intercepts.copy()
        if fit_intercept:
            # Summing about one of the targets gives a constant's level exactly.
            first = targets[:, :1] if weights is None else targets[:, weights.argmax(), None]
            self.levels = first[:, 0] + np.average(targets - first, axis=1, weights=weights)
        targets = targets - self.levels[:, None]
        if weights is not None:
            targets[:, weights == 0] = 0
        largest = np.abs(targets).max(axis=1)
        self.sizes = np.ldexp(1.0, np.frexp(np.where(largest > 0, largest, self.levels))[1] - 1)
        self.examples = raw._replace(targets=np.ascontiguousarray(targets.T / self.sizes))
        spreads = _sums_of_squares(self.examples.targets, weights)
        #: Each unit's loss with no weights, or 1 if that is zero.
        self.spreads = np.where(spreads > 0, spreads, 1)
        with np.errstate(over="ignore"):
            if not np.isfinite(self.spreads * self.sizes**2).all():
                raise ValueError(TOO_LARGE)

    def inwards(self, raw: Array) -> Array:
        vectors = raw.copy()
        vectors[:, -2] -= self.levels
        vectors /= self.sizes[:, None]
        return vectors

    def outwards(self, vectors: Array, units: int | slice = slice(None)) -> Array:
        raw = vectors * self.sizes[units, None]
        raw[:, -2] += self.levels[units]
        return raw

    def exceed(self, errors: Array, share: float) -> bool:
        """Whether any unit's squared errors pass this share of its spread, beyond rounding."""
        rounding = self.examples.total_weight() * (4 * EPSILON * self.levels / self.sizes) ** 2
        losses = _sums_of_squares(errors, self.examples.weights)
        return not (losses <= share * self.spreads + rounding).all()
