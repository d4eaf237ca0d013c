"""Margins, and the bounds that they give.

Most functions take `intercept_scaling`, which says how the halfspace ``w @ x + b`` is measured:

- None: the intercept is free. Distances are between the rows and the hyperplane in their own space.
- A number s > 0: the homogeneous form. Each row gains a feature of value s, whose weight is b / s
  and counts in the length of w. Both bounds are stated for this form.
- 0: there is no intercept, and the hyperplane passes through the origin.

y must have two classes. The second in sorted order lies on the positive side.
"""

from math import ceil, log, sqrt

import numpy as np

from fastml import _core
from fastml._labels import encode_labels
from fastml._linear import linear_scores
from fastml._parameters import NON_NEGATIVE, NONE, POSITIVE, Rule, integer, number
from fastml._statistics import column_mean_and_variance, shifted, sparing_shift
from fastml._threads import thread_count
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_matrix
from fastml.svm._duals import Duals, classification
from fastml.svm._hard_margin import HardMarginSVC
from fastml.svm._proving import UNBOUNDED, ProvingSolver, is_separable_when_scaled

__all__ = [
    "distance",
    "hard_svm_error_bound",
    "hard_svm_sample_complexity",
    "is_separable",
    "margin",
    "perceptron_mistake_bound",
    "radius",
    "slack",
]

_PROBABILITY = number("()", 0, 1)
_RULES: dict[str, Rule] = {
    "intercept_scaling": NONE | NON_NEGATIVE,
    "radius": POSITIVE,
    "margin": POSITIVE,
    "n_samples": integer(1),
    "error": _PROBABILITY,
    "delta": _PROBABILITY,
}


def _check(**arguments: float | None) -> None:
    for name, value in arguments.items():
        _RULES[name].check(name, value, "fastml.theory")


def _signs(y: Data, n_rows: int) -> tuple[Array, Array]:
    classes, labels = encode_labels(y, n_rows)
    if len(classes) != 2:
        raise ValueError(f"A margin lies between two classes, but y has {len(classes)}.")
    return classes, 2.0 * labels - 1


def _separation_problem(X: Data, y: Data) -> tuple[Training, Matrix, Array, Duals]:
    X = check_matrix(X)
    classes, signs = _signs(y, X.shape[0])
    rows = np.arange(len(signs), dtype=np.int32)
    dual = classification(rows, signs, np.full(len(rows), UNBOUNDED), 1e-6)
    return Training(HardMarginSVC()), X, classes, dual


def _outputs(X: Data, coef: Data, intercept: Data) -> tuple[Array, Array, float]:
    X, weights = check_matrix(X), check_matrix(np.reshape(coef, (1, -1)), "coef").astype(np.float64)
    if weights.shape[1] != X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but coef has {weights.shape[1]} values.")
    b = np.asarray(intercept, np.float64).reshape(1)
    return linear_scores(X, weights, b, thread_count(None))[:, 0], weights[0], float(b[0])


def is_separable(X: Data, y: Data, *, intercept_scaling: float | None = None) -> bool:
    """Whether a hyperplane has the two classes strictly on its two sides.

    The columns' scales do not matter. Classes within about 1e-7 of their spread touch.
    """
    _check(intercept_scaling=intercept_scaling)
    training, X, _, dual = _separation_problem(X, y)
    return is_separable_when_scaled(training, X, dual, intercept_scaling)


def margin(X: Data, y: Data, *, intercept_scaling: float | None = None) -> float:
    """The largest distance that a separating hyperplane can keep from every row.

    Assumes separable classes, and raises `NotSeparableError` otherwise.
    """
    _check(intercept_scaling=intercept_scaling)
    training, X, classes, dual = _separation_problem(X, y)
    with training:
        ProvingSolver(training, X, classes, intercept_scaling=intercept_scaling).solve(dual)
    return 1 / sqrt(dual.squared_norm[0])


def radius(X: Data, *, intercept_scaling: float | None = None) -> float:
    """The radius of a ball that holds every row.

    With a free intercept any centre will do, and the rows' mean is taken. Otherwise the ball is
    about the origin, and the rows include their extra feature.
    """
    _check(intercept_scaling=intercept_scaling)
    X, n_threads = check_matrix(X), thread_count(None)
    if intercept_scaling is not None:
        return sqrt(_core.squared_row_norms(X, n_threads).max() + intercept_scaling**2)
    mean, variance = column_mean_and_variance(X, None, n_threads)
    shift = mean if isinstance(X, np.ndarray) else sparing_shift(mean, variance)
    X, rest = shifted(X, shift), mean - shift
    cross = linear_scores(X, -2 * rest[None], np.square(rest).sum(keepdims=True), n_threads)[:, 0]
    return sqrt(max(0, (_core.squared_row_norms(X, n_threads) + cross).max()))


def distance(
    X: Data, coef: Data, intercept: Data = 0.0, *, intercept_scaling: float | None = None
) -> Array:
    """Each row's signed distance from the hyperplane, ``(coef @ x + intercept) / |w|``.

    Assumes one hyperplane, such as a two-class model's `coef_` and `intercept_`, with w not zero.
    """
    _check(intercept_scaling=intercept_scaling)
    outputs, weights, b = _outputs(X, coef, intercept)
    length = sqrt(
        np.square(weights).sum() + ((b / intercept_scaling) ** 2 if intercept_scaling else 0)
    )
    if length == 0:
        raise ValueError("coef is all zeros, which is no hyperplane.")
    return outputs / length


def slack(X: Data, y: Data, coef: Data, intercept: Data = 0.0) -> Array:
    """Each row's slack, ``max(0, 1 - y * (coef @ x + intercept))``, with y as -1 or 1.

    Assumes weights scaled as an SVM's are, so that the margin lies at a score of 1. A slack above
    1 is a misclassified row.
    """
    outputs = _outputs(X, coef, intercept)[0]
    return np.maximum(0, 1 - _signs(y, len(outputs))[1] * outputs)


def perceptron_mistake_bound(X: Data, y: Data, *, intercept_scaling: float = 1.0) -> float:
    """The most updates that the perceptron can make on these rows: ``(radius / margin) ** 2``.

    Assumes separable classes, and a perceptron that starts from zero, with no penalty or weights;
    the order of the rows and the learning rate do not matter. The default suits `Perceptron`, whose
    intercept is the weight of a feature of value 1. Pass 0 for ``fit_intercept=False``.
    """
    NON_NEGATIVE.check("intercept_scaling", intercept_scaling, "perceptron_mistake_bound")
    return (
        radius(X, intercept_scaling=intercept_scaling)
        / margin(X, y, intercept_scaling=intercept_scaling)
    ) ** 2


def _error_times_root_samples(radius: float, margin: float, delta: float) -> float:
    _check(radius=radius, margin=margin, delta=delta)
    if margin > radius:
        raise ValueError(
            f"A margin cannot exceed the radius, got margin={margin} and radius={radius}."
        )
    return 2 * radius / margin + sqrt(2 * log(2 / delta))


def hard_svm_error_bound(
    radius: float, margin: float, n_samples: int, delta: float = 0.05
) -> float:
    """With probability ``1 - delta``, the hard SVM's error on new rows is at most this.

    It is ``sqrt(4 * (radius / margin)**2 / n_samples) + sqrt(2 * log(2 / delta) / n_samples)``,
    whatever the dimension. A value above 1 says nothing.

    Assumes independent samples from a *distribution* that lies within `radius` of the origin and
    that a homogeneous halfspace separates with `margin`, and an SVM in the homogeneous form. A
    sample's own margin is wider than the distribution's, and a margin with a free intercept may be
    far wider: neither gives a valid bound.
    """
    _check(n_samples=n_samples)
    return _error_times_root_samples(radius, margin, delta) / sqrt(n_samples)


def hard_svm_sample_complexity(
    radius: float, margin: float, error: float, delta: float = 0.05
) -> int:
    """The fewest samples that bring `hard_svm_error_bound` down to `error`, on its assumptions."""
    _check(error=error)
    return ceil((_error_times_root_samples(radius, margin, delta) / error) ** 2)
