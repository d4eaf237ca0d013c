"""What all the judges share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bench.audit.cases import Case

EPSILON = np.finfo(np.float64).eps
#: A stopped fit may lose this share of the constant model's loss to a poor intercept.
_INTERCEPT_ALLOWANCE = 0.1


class Wrong(Exception):
    """The model is not what the estimator promises."""


class Unproven(Exception):
    """No better model was found, but nor could the judge show that there is none."""


def require_at_most(what: str, value: float, limit: float) -> None:
    if not value <= limit:
        raise Wrong(f"{what} is {value:.6g}, above {limit:.6g}")


def dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if sparse.issparse(values) else values, np.float64)


def class_factors(case: Case) -> np.ndarray:
    """What `class_weight` makes of each class."""
    totals = np.bincount(case.y, case.weights)
    is_balanced = case.params.get("class_weight") == "balanced"
    return totals.mean() / totals if is_balanced else np.ones(len(totals))


def least_over_intercepts(loss: Callable[[float], float], low: float, high: float) -> float:
    """The minimum of a convex function, by golden sections, which hold at any scale."""
    ratio = (np.sqrt(5) - 1) / 2
    left, right = high - ratio * (high - low), low + ratio * (high - low)
    at_left, at_right = loss(left), loss(right)
    for _ in range(80):
        if at_left <= at_right:
            high, right, at_right = right, left, at_left
            at_left = loss(left := high - ratio * (high - low))
        else:
            low, left, at_left = left, right, at_right
            at_right = loss(right := low + ratio * (high - low))
    return min(at_left, at_right)


def slack(errors: np.ndarray, signs: np.ndarray | None, epsilon: float) -> np.ndarray:
    """Of errors, target less score: the hinge if there are signs, else the tube."""
    return np.maximum(0, np.abs(errors) - epsilon if signs is None else signs * errors)


def constant_loss(loss: Callable[[np.ndarray], float], targets: np.ndarray) -> float:
    return least_over_intercepts(lambda b: loss(targets - b), targets.min(), targets.max())


def require_suitable_intercept(
    loss: Callable[[np.ndarray], float], targets: np.ndarray, errors: np.ndarray, rounding: float
) -> None:
    best = least_over_intercepts(lambda b: loss(errors - b), errors.min(), errors.max())
    allowance = _INTERCEPT_ALLOWANCE * max(best, constant_loss(loss, targets)) + rounding
    require_at_most("the loss at the stopped fit's intercept", loss(errors), best + allowance)


def scores_of(model: Any, X: Any) -> np.ndarray:
    """A column for each pair of classes, class or output."""
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"
    method = model.decision_function if hasattr(model, "decision_function") else model.predict
    scores = method(X).reshape(X.shape[0], -1)
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovr"
    return scores


def require_labels_follow_scores(model: Any, X: Any) -> None:
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X)
    elif hasattr(model, "predict_proba"):
        scores = model.predict_proba(X)
    else:
        scores = model.predict(X)
    if not np.isfinite(scores).all():
        raise Wrong("some scores are not finite")
    if hasattr(model, "classes_"):
        expected = model.classes_[1 * (scores > 0) if scores.ndim == 1 else scores.argmax(1)]
    elif hasattr(model, "offset_"):
        expected = np.where(scores >= 0, 1, -1)
    else:
        return
    require_at_most(
        "the count of labels against the scores", (model.predict(X) != expected).sum(), 0
    )
