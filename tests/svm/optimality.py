"""The optimality conditions of the kernel machines, in float64 from public attributes."""

import numpy as np

from tests.support import gram


def model_gram(model, X, Z):
    return gram(X, Z, model.kernel, model._gamma, model.coef0, model.degree)


def coefficients(model, n_rows):
    coef = np.zeros(n_rows)
    values = model.dual_coef_
    coef[model.support_] = (values.toarray() if hasattr(values, "toarray") else values)[0]
    return coef


def violation(gradient, coef, lower, upper):
    slack = 1e-9 * (upper - lower)
    assert (coef >= lower - slack).all()
    assert (coef <= upper + slack).all()
    return gradient[coef > lower + slack].max(initial=-np.inf) - gradient[coef < upper - slack].min(
        initial=np.inf
    )


def kkt_violation(model, X, y, weights=None):
    """Also asserts that the equality constraints hold."""
    kind, weights = type(model).__name__, np.ones(len(X)) if weights is None else weights
    coef = coefficients(model, len(X))
    scores = model_gram(model, X, X[model.support_]) @ coef[model.support_]
    total = model.nu * weights.sum() if kind == "OneClassSVM" else 0
    assert abs(coef.sum() - total) <= 1e-9 * (1 + np.abs(coef).sum())
    if kind == "OneClassSVM":
        return violation(scores, coef, 0 * weights, weights)
    if kind in ("SVC", "NuSVC"):
        signs = np.where(y == model.classes_[1], 1, -1)
        cost = model.C if kind == "SVC" else np.abs(coef).sum() / (model.nu * weights.sum())
        bounds = signs * cost * weights
        lower, upper = np.minimum(bounds, 0), np.maximum(bounds, 0)
        if kind == "SVC":
            return violation(scores - signs, coef, lower, upper)
        return max(
            violation(*(a[signs == s] for a in (scores, coef, lower, upper))) for s in (1, -1)
        )
    above, below, bounds = np.maximum(coef, 0), np.minimum(coef, 0), model.C * weights
    if kind == "NuSVR":
        return max(
            violation(scores - y, above, 0 * bounds, bounds),
            violation(scores - y, below, -bounds, 0 * bounds),
        )
    gradient = np.concatenate([scores - y + model.epsilon, scores - y - model.epsilon])
    return violation(
        gradient, np.r_[above, below], np.r_[0 * bounds, -bounds], np.r_[bounds, 0 * bounds]
    )
