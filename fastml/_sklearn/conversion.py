"""Converts estimators to their twins, wherever they lie within a model."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastml._base import Estimator
from fastml._sklearn.incoming import our_twin
from fastml._sklearn.outgoing import their_twin
from fastml._sklearn.twins import twins


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype == object else []
    # Some of scikit-learn's holders, such as a calibrated classifier, are no estimators.
    is_holder = isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn.")
    return list(getattr(value, "__dict__", {}).values()) if is_holder else []


def _learners_in(model: Any) -> Iterator[Any]:
    """Each of our estimators, and of scikit-learn's that have a twin, once."""
    theirs, seen, pending = {twin.theirs for twin in twins()}, set(), [model]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Estimator) or type(value) in theirs:
            yield value
        else:
            pending += _parts(value)


def _converted(model: Any, convert: Callable[[Any], Any]) -> Any:
    if not (learners := list(_learners_in(model))):
        raise ValueError(
            f"{type(model).__name__} has no twin, and holds no estimator that has one. These do: "
            f"{', '.join(twin.name for twin in twins())}."
        )
    # deepcopy takes these for copies that it has already made.
    return deepcopy(model, {id(learner): convert(learner) for learner in learners})


def from_sklearn(model: Any) -> Any:
    """A copy of a model in which scikit-learn's estimators have become fastml's, with no refit.

    Parameters
    ----------
    model : estimator
        An SVM, an MLP, an SGD learner or a perceptron, or a pipeline, search or ensemble of them.

    Examples
    --------
    >>> import fastml, sklearn.svm
    >>> theirs = sklearn.svm.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> ours = fastml.from_sklearn(theirs)
    >>> type(ours) is fastml.SVC, ours.predict([[2], [3]]).tolist()
    (True, [0, 1])
    """
    ours = {twin.theirs: twin.ours for twin in twins()}

    def convert(learner: Any) -> Any:
        kind = ours.get(type(learner))
        return deepcopy(learner) if kind is None else our_twin(learner, kind)

    return _converted(model, convert)


def to_sklearn(model: Any) -> Any:
    """A copy of a model in which fastml's estimators have become scikit-learn's, with no refit.

    Parameters
    ----------
    model : estimator
        An SVM, an MLP, an SGD learner or a perceptron, or a pipeline, search or ensemble of them.

    Raises
    ------
    ValueError
        If scikit-learn lacks one of the estimators, or its kernel or activation.

    Examples
    --------
    >>> import fastml, sklearn.svm
    >>> theirs = fastml.to_sklearn(fastml.SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1]))
    >>> type(theirs) is sklearn.svm.SVC, theirs.predict([[2], [3]]).tolist()
    (True, [0, 1])
    """
    theirs = {twin.ours: twin.theirs for twin in twins()}

    def convert(learner: Any) -> Any:
        if not isinstance(learner, Estimator):
            return deepcopy(learner)
        if type(learner) not in theirs:
            advice = " Convert its best_estimator_." * hasattr(learner, "best_estimator_")
            raise ValueError(f"scikit-learn has no twin of {type(learner).__name__}.{advice}")
        return their_twin(learner, theirs[type(learner)])

    return _converted(model, convert)
