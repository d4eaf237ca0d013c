"""The error that says that there is no hard margin."""

import numpy as np

from fastml._typing import Array


class NotSeparableError(ValueError):
    """No hyperplane separates two of the classes.

    Attributes
    ----------
    weights : ndarray of shape (n_samples,)
        The proof. The weights of each of the two classes are non-negative and add up to 1, and
        give the same point in the kernel's feature space, to within rounding. (With no intercept
        at all, the weights of both add up to 2, and the two weighted sums are equal.)
    classes : ndarray of shape (2,)
        The two classes.

    Examples
    --------
    >>> from fastml.svm import HardMarginSVC, NotSeparableError
    >>> try:
    ...     HardMarginSVC().fit([[0], [1], [2]], ["a", "b", "a"])
    ... except NotSeparableError as error:
    ...     print(error.weights.round(2))
    [0.5 1.  0.5]
    """

    def __init__(
        self, message: str, weights: Array | None = None, classes: Array | None = None
    ) -> None:
        super().__init__(message)
        self.weights, self.classes = weights, classes


def not_separable(
    n_rows: int, rows: Array, weights: Array | None, classes: Array
) -> NotSeparableError:
    """The error for a proof that weighs some of the rows."""
    proof = np.zeros(n_rows)
    proof[rows] = weights
    return NotSeparableError(
        f"The classes {' and '.join(map(repr, classes.tolist()))} are not separable: their convex "
        "hulls meet, at the point that this error's `weights` give. Use SVC with a finite C, or "
        "another kernel.",
        proof,
        classes,
    )
