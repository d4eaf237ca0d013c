"""Margins, and the bounds that they give.

Most functions take `intercept_scaling`, which says how the halfspace ``w @ x + b`` is measured:

- None: the intercept is free. Distances are between the rows and the hyperplane in their own space.
- A number s > 0: the homogeneous form. Each row gains a feature of value s, whose weight is b / s
  and counts in the length of w. Both bounds are stated for this form.
- 0: there is no intercept, and the hyperplane passes through the origin.

y must have two classes. The second in sorted order lies on the positive side.
"""

import warnings
from math import ceil, log, sqrt

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml import _core
from fastml._budget import Budget
from fastml._labels import encode_labels
from fastml._linear import linear_scores
from fastml._parameters import NON_NEGATIVE, NONE, POSITIVE, Rule, integer, number
from fastml._solvers.hard_margin import separate_scaled
from fastml._solvers.problems import Loss, Status
from fastml._statistics import column_mean_and_variance, shifted, sparing_shift
from fastml._threads import thread_count
from fastml._typing import Array, Data
from fastml._validation import check_matrix
from fastml.linear_model._perceptron import intercept_step
from fastml.svm._kernel_task import KernelTask, Settings
from fastml.svm._separation import NotSeparableError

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


def _signs(y: Data, n_rows: int) -> Array:
    classes, labels = encode_labels(y, n_rows)
    if len(classes) != 2:
        raise ValueError(f"A margin lies between two classes, but y has {len(classes)}.")
    return 2.0 * labels - 1


def _separation(X: Data, y: Data, intercept_scaling: float | None) -> tuple[KernelTask, Budget]:
    _check(intercept_scaling=intercept_scaling)
    X, budget = check_matrix(X), Budget(thread_count(None))
    _signs(y, X.shape[0])
    settings = Settings(C=np.inf, tol=1e-6, intercept_scaling=intercept_scaling)
    return KernelTask(settings, Loss.HINGE, X, y, None, budget.n_threads), budget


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
    task, budget = _separation(X, y, intercept_scaling)
    pairs, problem = next(task.pose(np.inf, None))
    status = separate_scaled(task.rows, problem, budget)[0].status
    if status in (Status.CONVERGED, Status.INFEASIBLE):
        return bool(status == Status.CONVERGED)
    try:
        task.solve(pairs, problem, None, budget)
    except NotSeparableError:
        return False
    return True


def margin(X: Data, y: Data, *, intercept_scaling: float | None = None) -> float:
    """The largest distance that a separating hyperplane can keep from every row.

    Assumes separable classes, and raises `NotSeparableError` otherwise.
    """
    task, budget = _separation(X, y, intercept_scaling)
    solved = task.solve(*next(task.pose(np.inf, None)), None, budget)
    if complaint := task.shortfall(solved).complaint:
        warnings.warn(f"The search for the margin {complaint}", ConvergenceWarning, stacklevel=2)
    return 1 / sqrt(solved.solutions.squared_norm[0])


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
    return np.maximum(0, 1 - _signs(y, len(outputs)) * outputs)


def perceptron_mistake_bound(X: Data, y: Data, *, intercept_scaling: float | None = None) -> float:
    """The most updates that the perceptron can make on these rows: ``(radius / margin) ** 2``.

    Assumes separable classes, and a perceptron that starts from zero, with no penalty or weights;
    the order of the rows and the learning rate do not matter. None suits `Perceptron`, whose
    intercept is the weight of a feature of value 1, or of 0.1 among many rare features. Pass 0 for
    ``fit_intercept=False``.
    """
    if intercept_scaling is None:
        intercept_scaling = sqrt(intercept_step(check_matrix(X)))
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
