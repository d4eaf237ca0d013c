"""Splits the rows, with their metadata, into folds."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils import _safe_indexing, indexable  # the first is public, despite its name

from fastml import _core
from fastml._labels import find_classes
from fastml._parameters import INTEGERS
from fastml._typing import Array, Data
from fastml._validation import seed_from
from fastml.svm._search.metadata import Arguments, Metadata

_DEFAULT_FOLDS = 5
# Folds that train on less of the rows than this have too few kernel values in common.
_MIN_SHARE = 0.6
# Folds that train together are all in memory at once.
_MAX_SHARED_VARIABLES = 1 << 21


class Rows(NamedTuple):
    """The data as the user's own splitter, scorers and preprocessor see it, and as checked."""

    X: Data
    y: Data
    checked_X: Data
    checked_y: Array


class Fold(NamedTuple):
    """Row numbers, and the parts of `Metadata` that belong to those rows."""

    number: int
    train: Array
    test: Array
    fit: Arguments
    transform: Arguments
    scorers: dict[str, Arguments]

    def training_weights(self, weights: Array | None, n_rows: int) -> Array:
        """The weight that each of all the rows has in training."""
        return np.bincount(self.train, minlength=n_rows) * (1.0 if weights is None else weights)


def count_rows(values: Any) -> int | None:
    """None for what has no rows, such as a number or a str."""
    if hasattr(values, "shape"):
        return values.shape[0] if values.shape else None
    return len(values) if isinstance(values, (list, tuple, range)) else None


def rows_at(values: Data, rows: Array) -> Data:
    """Spares plain arrays the tests for every kind of frame, which take longer than the copy."""
    return values[rows] if type(values) is np.ndarray else _safe_indexing(values, rows)


def make_folds(search: Any, data: Rows, metadata: Metadata) -> list[Fold]:
    X, y, _, checked_y = data
    classifies, rows = is_classifier(search), np.arange(len(checked_y))
    if search.cv is None or isinstance(search.cv, INTEGERS):
        y = find_classes(checked_y)[1] if classifies else checked_y
    if search.cv is None:
        splitter = _default_splitter(
            classifies, y, metadata.splitter["groups"], search.random_state
        )
    else:
        splitter = check_cv(search.cv, y, classifier=classifies)

    def part(arguments: Arguments, chosen: Array) -> Arguments:
        return {
            name: rows_at(indexable(value)[0], chosen) if count_rows(value) == len(rows) else value
            for name, value in arguments.items()
        }

    folds = []
    for number, split in enumerate(splitter.split(X, y, **metadata.splitter)):
        train, test = (rows[np.asarray(chosen)] if len(chosen) else rows[:0] for chosen in split)
        scorers = {metric: part(each, test) for metric, each in metadata.scorers.items()}
        fit, transform = part(metadata.fit, train), part(metadata.transform, test)
        folds.append(Fold(number, train, test, fit, transform, scorers))
    if not folds:
        raise ValueError("cv gave no splits. If it is a generator, an earlier fit has used it up.")
    return folds


def _default_splitter(classifies: bool, y: Array, groups: Data, random_state: Any) -> Any:
    n_folds = min(_DEFAULT_FOLDS, np.bincount(y).min() if classifies else len(y) // 2)
    if groups is None:
        kind = StratifiedKFold if classifies else KFold
    else:
        kind = StratifiedGroupKFold if classifies else GroupKFold
        n_folds = min(n_folds, len(np.unique(groups)))
    return kind(max(2, n_folds), shuffle=True, random_state=seed_from(random_state))


def batches_that_share(folds: list[Fold], labels: Array, weights: Array | None) -> list[list[Fold]]:
    """Folds of the same X, in batches that train together and share their kernel values."""
    is_present = np.bincount(labels, weights) > 0

    def can_share(fold: Fold) -> bool:
        own = fold.training_weights(weights, len(labels))
        has_every_class = np.array_equal(np.bincount(labels, own) > 0, is_present)
        return bool(has_every_class and np.count_nonzero(own) >= _MIN_SHARE * len(labels))

    if len(labels) * len(is_present) > _MAX_SHARED_VARIABLES or not all(map(can_share, folds)):
        return [[fold] for fold in folds]
    n_batches = -(-len(folds) // _core.MAX_FOLDS)
    return [folds[first::n_batches] for first in range(n_batches)]
