"""Turns labels of any type into class numbers, and weighs the classes."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fastml._statistics import largest, smallest
from fastml._typing import Array, Data
from fastml._validation import check_length, require_targets

# Counting beats sorting while the table of counts stays in the cache.
_MAX_COUNTED_RANGE = 1 << 16
# Up to this many rows, a class for every other row is no sign of a regression problem.
_MAX_FEW_ROWS = 20


def _is_missing(label: Any) -> bool:
    """NaN and NaT differ from themselves, and pandas' NA will not say."""
    try:
        return label is None or bool(label != label)
    except TypeError:
        return True


def _refuse_missing(is_missing: Array, name: str) -> None:
    if is_missing.any():
        raise ValueError(
            f"Input {name} contains NaN or another missing label (None, NA, NaT) in "
            f"{is_missing.sum()} of {len(is_missing)} rows, first in row {is_missing.argmax()}. "
            "Drop those rows, or give them a label."
        )


def _unboxed(labels: Array, name: str) -> Array:
    """Python objects as numbers, if they all are. Strings stay as they are."""
    items = labels.tolist()
    types = set(map(type, items))
    if all(issubclass(kind, str) for kind in types):
        return labels
    if any(issubclass(kind, (list, tuple, set, np.ndarray)) for kind in types):
        raise ValueError(f"Unknown label type: {name} has a sequence where a label should be.")
    _refuse_missing(np.array(list(map(_is_missing, items))), name)
    if all(issubclass(kind, (Real, np.bool_)) for kind in types):
        return np.array(items)
    raise ValueError(
        f"Unknown label type: {name} has {'mixed types' if len(types) > 1 else 'the type'} "
        f"{sorted(kind.__name__ for kind in types)}. Labels must be all numbers or all strings."
    )


def unboxed_labels(y: Data) -> Data:
    """y as scikit-learn's metrics take it: they refuse numbers of dtype object."""
    values = np.asarray(y)
    is_boxed = values.dtype == object and values.ndim > 0
    return _unboxed(values.ravel(), "y").reshape(values.shape) if is_boxed else y


def _label_array(values: Data, name: str) -> Array:
    """One dimension of whole numbers, strings or dates, with none missing."""
    labels = values if type(values) is np.ndarray else np.asarray(values)
    if labels.dtype.kind == "U" and isinstance(values, (list, tuple)):
        # NumPy has made a string of any number or NaN among the strings.
        _unboxed(np.array(values, object).ravel(), name)
    if labels.ndim != 1:
        labels = column_or_1d(labels if labels.ndim else values, warn=True)
    if isinstance(values, np.ma.MaskedArray):
        _refuse_missing(np.ma.getmaskarray(values).ravel(), name)
    if labels.dtype.kind in "OT":
        labels = _unboxed(labels.astype(object, copy=False), name)
    if labels.dtype.kind in "fmM":
        _refuse_missing(np.isnan(labels), name)
    if labels.dtype.kind == "f":
        assert_all_finite(labels, input_name=name)
        if (labels == np.rint(labels)).all():
            return labels
    if labels.dtype.kind not in "iubUOmM":
        check_classification_targets(labels)
    return labels


def check_labels(y: Data, n_rows: int) -> Array:
    require_targets(y)
    y = _label_array(y, "y")
    check_length(y, n_rows, "y")
    return y


def find_classes(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each label's place among them."""
    if y.dtype.kind in "iu" and len(y):
        lowest, highest = int(smallest(y)), int(largest(y))
        if highest - lowest == 1:
            return np.array([lowest, highest], y.dtype), (y == highest).astype(np.int32)
        if highest - lowest < min(len(y), _MAX_COUNTED_RANGE) and highest < 2**62:
            offsets = y.astype(np.intp, copy=False) - lowest
            present = np.bincount(offsets) > 0
            places = np.cumsum(present, dtype=np.int32) - 1
            return (np.flatnonzero(present) + lowest).astype(y.dtype), places.take(offsets)
    classes = np.unique(y)
    return classes, classes.searchsorted(y).astype(np.int32)


def require_two_classes(classes: Array, qualifier: str = "") -> None:
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least two classes{qualifier}, but got {len(classes)} class: "
            f"{classes.tolist()}."
        )


def _places_among(classes: Array, y: Array) -> Array:
    if (classes.dtype.kind in "OU") == (y.dtype.kind in "OU"):
        places = np.asarray(classes.searchsorted(y), np.int32)
        if (classes.take(places, mode="clip") == y).all():
            return places
    # Classes that were assigned by hand may be in any order.
    place_of = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in np.unique(y).tolist() if label not in place_of]:
        raise ValueError(
            f"y has labels {unknown} that are not among the model's classes {classes.tolist()}."
        )
    return np.array([place_of[label] for label in y.tolist()], np.int32)


def number_labels(y: Data, n_rows: int, classes: Data = None) -> tuple[Array, Array]:
    """The classes, found in y unless they are given, and each label's place among them."""
    y = check_labels(y, n_rows)
    if classes is not None:
        classes = np.asarray(classes)
        return classes, _places_among(classes, y)
    classes, labels = find_classes(y)
    if n_rows > _MAX_FEW_ROWS and len(classes) > round(n_rows / 2):
        warnings.warn(
            "The number of unique classes is greater than 50% of the number of samples: "
            f"{len(classes)} in {n_rows}. y looks continuous, and could represent a regression "
            "problem.",
            UserWarning,
            stacklevel=2,
        )
    return classes, labels


def encode_labels(y: Data, n_rows: int, classes: Data = None) -> tuple[Array, Array]:
    """`number_labels`, for a classifier that needs two classes or more."""
    classes, labels = number_labels(y, n_rows, classes)
    require_two_classes(classes)
    return classes, labels


def classes_for_partial_fit(known: Data, classes: Data) -> Array:
    if classes is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return np.asarray(known)
    flat = np.ravel(classes) if np.ndim(classes) > 1 else classes
    classes = np.unique(_label_array(flat, "classes"))
    if known is None:
        return classes
    known = np.asarray(known)
    if not np.array_equal(classes, np.sort(known)):
        raise ValueError(
            f"classes={classes.tolist()} is not the same as on the last call to partial_fit, "
            f"which had {known.tolist()}."
        )
    return known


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
    return weigh_numbered(*encode_labels(y, n_rows), weights, class_weight)


def weigh_numbered(
    classes: Array, labels: Array, weights: Array | None, class_weight: Any
) -> tuple[Array, Array, Array]:
    """`weigh_classes`, for labels that are places among the classes."""
    factors = class_factors(class_weight, classes, labels, weights)
    if weights is None and (class_weight is None or factors.all()):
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
