"""Turns labels of any type into class numbers, and weighs the classes."""

from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fastml._typing import Array, Data
from fastml._validation import check_length, require_targets

# Counting beats sorting while the table of counts stays in the cache.
_MAX_COUNTED_RANGE = 1 << 16


def check_labels(y: Data, n_rows: int) -> Array:
    require_targets(y)
    if type(y) is not np.ndarray or y.ndim != 1:
        y = column_or_1d(y, warn=True)
    check_length(y, n_rows, "y")
    if y.dtype.kind == "f":
        assert_all_finite(y, input_name="y")
        if (y == np.rint(y)).all():
            return y
    if y.dtype.kind == "O":
        assert_all_finite(y, input_name="y")
    if y.dtype.kind not in "iubU":
        check_classification_targets(y)
    return y


def find_classes(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each label's place among them."""
    if y.dtype.kind in "iu" and len(y) > 256:
        lowest, highest = int(y.min()), int(y.max())
        if highest - lowest < _MAX_COUNTED_RANGE and highest < 2**62:
            offsets = y.astype(np.intp, copy=False) - lowest
            present = np.bincount(offsets) > 0
            places = np.cumsum(present, dtype=np.int32) - 1
            return (np.flatnonzero(present) + lowest).astype(y.dtype), places.take(offsets)
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y).astype(np.int32)


def require_two_classes(classes: Array, qualifier: str = "") -> None:
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least two classes{qualifier}, but got {len(classes)} class: "
            f"{classes.tolist()}."
        )


def encode_labels(y: Data, n_rows: int, classes: Array | None = None) -> tuple[Array, Array]:
    """The classes, found in y unless they are given, and each label's place among them."""
    y = check_labels(y, n_rows)
    if classes is None:
        classes, labels = find_classes(y)
    else:
        labels = np.asarray(classes.searchsorted(y), np.int32)
        unknown = classes.take(labels, mode="clip") != y
        if unknown.any():
            raise ValueError(
                f"y has labels {np.unique(y[unknown]).tolist()} that are not among the model's "
                f"classes {classes.tolist()}."
            )
    require_two_classes(classes)
    return classes, labels


def classes_for_partial_fit(known: Array | None, classes: Data) -> Array:
    if classes is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return known
    classes = np.unique(classes)
    if known is not None and not np.array_equal(classes, known):
        raise ValueError(
            f"classes={classes.tolist()} is not the same as on the last call to partial_fit, "
            f"which had {known.tolist()}."
        )
    return classes


def class_factors(class_weight: Any, classes: Array, labels: Array, weights: Array | None) -> Array:
    """One factor for each class. 'balanced' counts with the sample weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(labels, weights, len(classes))
        present = totals > 0
        return totals.sum() / (present.sum() * np.where(present, totals, np.inf))
    names = classes.tolist()
    unknown = [label for label in class_weight if label not in names]
    if unknown and any(name not in class_weight for name in names):
        raise ValueError(
            f"class_weight has labels {unknown} that are not among the classes {names}."
        )
    factors = np.array([class_weight.get(name, 1) for name in names], dtype=np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all() or not factors.any():
        raise ValueError(f"class_weight must be finite, >= 0 and not all zero, got {class_weight}.")
    return factors


def weigh_classes(
    y: Data, n_rows: int, weights: Array | None, class_weight: Any
) -> tuple[Array, Array, Array]:
    """The classes with any weight, their factors, and each row's class, or -1 for no weight."""
    classes, labels = encode_labels(y, n_rows)
    factors = class_factors(class_weight, classes, labels, weights)
    if weights is None and factors.all():
        return classes, factors, labels
    is_present = (factors > 0) & (np.bincount(labels, weights, len(classes)) > 0)
    require_two_classes(classes[is_present], " whose weight is not zero")
    labels = np.where(is_present, is_present.cumsum() - 1, -1)[labels]
    return (
        classes[is_present],
        factors[is_present],
        labels if weights is None else np.where(weights > 0, labels, -1),
    )


def weigh_by_class(
    class_weight: Any, classes: Array, labels: Array, weights: Array | None
) -> Array | None:
    """The sample weights times their classes' factors."""
    if class_weight is None:
        return weights
    factors = class_factors(class_weight, classes, labels, weights)[labels]
    return factors if weights is None else factors * weights


def refuse_balanced(class_weight: Any) -> None:
    if class_weight == "balanced":
        raise ValueError(
            "class_weight 'balanced' is not supported for partial_fit, which sees only a part of "
            "the data. Pass a dict, for instance from sklearn.utils.compute_class_weight."
        )
